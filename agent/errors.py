"""Failures that a user can act on. Each message names the cause and the remedy."""


class AgentError(Exception):
    exit_code = 2


class UsageError(AgentError):
    """Wrong options or settings, or stored state that cannot be used."""


class ModelError(AgentError):
    exit_code = 4


class SandboxError(AgentError):
    exit_code = 5
