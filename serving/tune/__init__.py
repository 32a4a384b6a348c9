"""Checking and timing the kernels on this machine's GPU."""

MARK = "kimi-agent tune: "
