"""The daemon's protocol, and a client for it. See docs/protocol.md."""
