"""Coming back to a session: what differs from when it last ran."""
