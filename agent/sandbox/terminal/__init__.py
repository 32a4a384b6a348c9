"""Programs that run on a pseudo-terminal in the sandbox, and their screens."""
