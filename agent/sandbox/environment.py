"""Decides the environment variables that commands see."""

import logging
import os
import re
from pathlib import Path

from agent.config.hosts import Host
from agent.sandbox.mounts import STORAGE
from agent.sandbox.network.policy import NetworkPolicy
from agent.sandbox.spec import SandboxSpec
from agent.workspace.ignore.folders import VENV

logger = logging.getLogger(__name__)

_UNATTENDED = {
    # Test suites expect a real terminal's name. Output is a pipe, so programs still print plainly.
    "TERM": "xterm-256color",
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
# Somebody can answer there. Pagers stay off, since a screen at a time is a slow way to read.
_ON_A_TERMINAL = {"EDITOR": "vi", "VISUAL": "vi", "GIT_EDITOR": "vi", "GIT_TERMINAL_PROMPT": "1"}
_ISOLATED = {
    "LANG": "C.UTF-8",
    "SHELL": "/bin/bash",
    # Above a workspace that is a subfolder, the repository is another mount with another owner.
    "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1",
    "GIT_CONFIG_PARAMETERS": "'safe.directory=*'",
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
    # These would each be a refused connection that nobody asked for.
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "npm_config_update_notifier": "false",
    "PDM_CHECK_UPDATE": "false",
    "npm_config_audit": "false",
    "NODE_USE_ENV_PROXY": "1",
    # Caches and environments are separate mounts, so uv cannot link between them.
    "UV_LINK_MODE": "copy",
}
# These would otherwise fail at writing their caches into the workspace.
_READ_ONLY = {
    "PYTEST_ADDOPTS": "-o cache_dir=/tmp/pytest-cache",
    "RUFF_CACHE_DIR": "/tmp/ruff-cache",
    "MYPY_CACHE_DIR": "/tmp/mypy-cache",
    "COVERAGE_FILE": "/tmp/coverage",
}
HOME, _PACKAGES = STORAGE / "home", STORAGE / "packages"
PNPM_STORE = _PACKAGES / "pnpm-store"
WHEELS = HOME / ".local/share/wheels"
"""Holds the wheels for building the project, and tox's and nox's environments, offline."""
_STORED = {
    "HOME": HOME,
    "GOPATH": HOME / "go",
    "npm_config_prefix": HOME / ".local",
    "XDG_CACHE_HOME": _PACKAGES,
    "CARGO_HOME": _PACKAGES / "cargo",
    "GOMODCACHE": _PACKAGES / "go",
    "npm_config_cache": _PACKAGES / "npm",
    "pnpm_config_store_dir": PNPM_STORE,
    "BUN_INSTALL_CACHE_DIR": _PACKAGES / "bun",
}
OFFLINE = {
    "PIP_NO_INDEX": "1",
    "UV_OFFLINE": "1",
    "npm_config_offline": "true",
    "YARN_ENABLE_NETWORK": "0",
    "CARGO_NET_OFFLINE": "true",
    "GOPROXY": "off",
    "MAVEN_ARGS": "--offline",
}
"""With these, package managers make do with what set-up has downloaded."""
OFFLINE_ERRORS = (
    "No matching distribution|ENOTCACHED|NO_OFFLINE|(network|connectivity) (was|is) disabled"
    "|offline mode|GOPROXY=off|attempting to make an HTTP request"
)
"""A pattern for what they print when that is not enough."""
# With no sandbox, commands need these to find the user's tools. None holds a secret.
_FROM_HOST = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "LD_LIBRARY_PATH", "JAVA_HOME", "GOPATH"),
    *("CARGO_HOME", "RUSTUP_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR"),
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def host_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _FROM_HOST if name in os.environ}


def command_environment(
    spec: SandboxSpec, isolated: bool, policy: NetworkPolicy | None
) -> dict[str, str]:
    """Returns the variables that are added to the guest's own.

    They are sent over the channel, so they never appear in an argv.
    """
    env = dict(_UNATTENDED)
    if isolated:
        env |= _ISOLATED
    if isolated and spec.read_only:
        env |= _READ_ONLY
    if isolated and spec.storage:
        env |= {name: str(path) for name, path in _STORED.items()}
    if isolated and spec.storage and spec.storage.dependencies:
        env["PIP_FIND_LINKS"] = str(WHEELS)
    if policy:
        # The sandbox has a loopback of its own. The host's is meant only if the user listed it.
        listed = {entry.name for entry in policy.allowed}
        own = [name for name in ("localhost", "127.0.0.1", "::1") if Host(name).name not in listed]
        env |= dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(own))
    return {**env, **spec.settings_env, **spec.env}


def terminal_environment(spec: SandboxSpec) -> dict[str, str]:
    """Returns the variables that differ on a terminal. The user's own choices stay."""
    chosen = {*spec.settings_env, *spec.env}
    return {name: value for name, value in _ON_A_TERMINAL.items() if name not in chosen}


def program_folders(spec: SandboxSpec, isolated: bool) -> list[str]:
    """Returns the folders that go before the image's own PATH."""
    if not spec.storage:
        return []
    folders = [spec.workspace / VENV / "bin"] if spec.storage.dependencies else []
    if isolated:
        folders += [HOME / ".local/bin", HOME / "go/bin", _PACKAGES / "cargo/bin"]
    return [str(folder) for folder in folders]


def trusted_certificates() -> bytes:
    """Returns the host's certificate bundle, if it names one, since its network may need it.

    A private key in that file is left out.
    """
    path = os.environ.get("SSL_CERT_FILE") or os.environ.get("REQUESTS_CA_BUNDLE")
    if not path:
        return b""
    try:
        return b"\n".join([*_CERTIFICATE.findall(Path(path).read_bytes()), b""])
    except OSError as error:
        logger.warning("Cannot read the host's certificate bundle: %s", error.strerror)
        return b""
