"""`kimi-agent scene`: from a prompt to a folder with a scene in it."""
