"""Failures that a user can act on. Each message names the cause and the remedy."""


class AgentError(Exception):
    exit_code = 2
    error_kind = "other"
    """For scripts, in a `result`. docs/running.md lists the values."""
    tag: str | None = None
    """Names a failure that front ends treat specially. The daemon sends it as `data.kind`."""


class UsageError(AgentError):
    """Wrong options or settings, or stored state that cannot be used."""

    error_kind = "usage"


class ModelError(AgentError):
    exit_code = 4
    error_kind = "model"


class SandboxError(AgentError):
    exit_code = 5
    error_kind = "sandbox"
