"""A sandboxed coding agent for Kimi K3.1 Pro."""

__version__ = "0.1.0"
