"""The daemon. It keeps each session's events, and runs the session itself in a worker process."""
