"""The environment variables that commands see."""

import os

from agent.sandbox.spec import SandboxSpec

_UNATTENDED = {
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "false",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    "PYTHONUNBUFFERED": "1",
    # Python trusts a .pyc whose source has the same size and second, as after a quick edit.
    "PYTHONDONTWRITEBYTECODE": "1",
}
_ISOLATED = {
    "LANG": "C.UTF-8",
    "USER": "agent",
    "LOGNAME": "agent",
    # Above a workspace that is a subfolder, the repository is another mount with another owner.
    "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1",
    "GIT_CONFIG_PARAMETERS": "'safe.directory=*'",
}
# With no sandbox, commands need these to find the user's tools. None holds a secret.
_FROM_HOST = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "LD_LIBRARY_PATH", "JAVA_HOME", "GOPATH"),
    *("CARGO_HOME", "RUSTUP_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR"),
)


def host_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _FROM_HOST if name in os.environ}


def command_environment(spec: SandboxSpec, isolated: bool) -> dict[str, str]:
    """Added to the helper's own environment. Sent over the channel, so never in an argv."""
    return {**_UNATTENDED, **(_ISOLATED if isolated else {}), **spec.env}
