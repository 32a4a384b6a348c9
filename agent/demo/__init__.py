"""`kimi-agent demo`: a live model works on a small buggy project."""
