"""Connections to servers. All of this needs the SDK, which is slow to load."""
