"""Trials of each limit in docs/limits.md, at ten times its figure."""
