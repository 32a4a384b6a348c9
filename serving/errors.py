"""Failures that an operator can act on. Each message names the cause and the remedy."""


class ServingError(Exception):
    """Wrong options, or a machine that is not ready."""

    exit_code = 2


class ServerError(ServingError):
    """The server failed, or cannot be reached."""

    exit_code = 4
