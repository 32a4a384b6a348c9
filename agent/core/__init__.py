"""The session and its loop."""
