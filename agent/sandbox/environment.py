"""The environment variables that commands see."""

import os
import re
from pathlib import Path

from agent.network.hosts import Host
from agent.network.policy import Policy
from agent.sandbox.mounts import STORAGE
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
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
    # These would each be a refused connection that nobody asked for.
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "npm_config_update_notifier": "false",
    "NODE_USE_ENV_PROXY": "1",
}
_HOME, _PACKAGES = STORAGE / "home", STORAGE / "packages"
_STORED = {
    "HOME": _HOME,
    "GOPATH": _HOME / "go",
    "npm_config_prefix": _HOME / ".local",
    "XDG_CACHE_HOME": _PACKAGES,
    "CARGO_HOME": _PACKAGES / "cargo",
    "GOMODCACHE": _PACKAGES / "go",
    "npm_config_cache": _PACKAGES / "npm",
}
# With no sandbox, commands need these to find the user's tools. None holds a secret.
_FROM_HOST = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "LD_LIBRARY_PATH", "JAVA_HOME", "GOPATH"),
    *("CARGO_HOME", "RUSTUP_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR"),
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def host_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _FROM_HOST if name in os.environ}


def command_environment(spec: SandboxSpec, isolated: bool, policy: Policy | None) -> dict[str, str]:
    """Added to the helper's own environment. Sent over the channel, so never in an argv."""
    env = _UNATTENDED | (_ISOLATED if isolated else {})
    if isolated and spec.storage:
        env |= {name: str(path) for name, path in _STORED.items()}
    if isolated and spec.storage and spec.storage.frozen:
        env |= {"XDG_CACHE_HOME": str(_HOME / ".cache"), "npm_config_cache": str(_HOME / ".npm")}
    if policy:
        # The sandbox has a loopback of its own. The host's is meant only if the user listed it.
        listed = {entry.name for entry in policy.allowed}
        own = [name for name in ("localhost", "127.0.0.1", "::1") if Host(name).name not in listed]
        env |= dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(own))
    return env | dict(spec.env)


def program_folders(spec: SandboxSpec, isolated: bool) -> list[str]:
    """To go before the image's own PATH."""
    if not (isolated and spec.storage):
        return []
    folders = [_HOME / ".local/bin", _HOME / "go/bin", _PACKAGES / "cargo/bin"]
    own_venv = [spec.workspace / ".venv/bin"] if spec.storage.dependencies else []
    return [str(folder) for folder in [*own_venv, *folders]]


def trusted_certificates() -> bytes:
    """The host's own bundle, if it names one: its network may need it. Never a private key."""
    path = os.environ.get("SSL_CERT_FILE") or os.environ.get("REQUESTS_CA_BUNDLE")
    try:
        return b"\n".join([*_CERTIFICATE.findall(Path(path).read_bytes()), b""]) if path else b""
    except OSError:
        return b""
