"""What the user can look into while a session runs: its jobs, its sandbox and its context."""
