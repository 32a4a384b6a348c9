"""The terminal UI. It knows only the daemon's protocol."""
