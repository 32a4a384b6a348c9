"""A client's environment across a restart of the daemon, with no key on the disk."""

import hashlib
import os
from collections.abc import Iterable, Mapping

from agent.config.settings import NAMES
from agent.storage.unfinished import Variables

# These say where programs and folders are, or are settings.
_PLAIN = {
    *("PATH", "HOME", "USER", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "DOCKER_HOST", "CONTAINER_HOST"),
    *("XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "SSL_CERT_FILE", "SSL_CERT_DIR", "KIMI_AGENT_HOME"),
    *(f"KIMI_AGENT_{name.upper()}" for name in NAMES),
}
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


def describe_variables(
    environment: Mapping[str, str], needed: Iterable[str], salt: str
) -> Variables:
    usable = {name: value for name, value in environment.items() if name.isprintable()}
    plain = {
        name: value for name, value in usable.items() if name in _PLAIN and value.isprintable()
    }
    others = {name: _fingerprint(usable[name], salt) for name in usable.keys() - plain.keys()}
    # Without its proxy, a session's traffic would take a way that the user did not choose.
    wanted = {*needed, *_PLAIN, *(name for name in others if name.lower() in _PROXIES)}
    return Variables(plain, others, tuple(sorted(wanted & others.keys())))


def rebuild_environment(kept: Variables, ours: Mapping[str, str], salt: str) -> dict[str, str]:
    """Takes a variable from `ours` only if the client had it too, with the same value."""
    same = {
        name: value
        for name, value in ours.items()
        if kept.fingerprints.get(name) == _fingerprint(value, salt)
    }
    return same | kept.plain


def _fingerprint(value: str, salt: str) -> str:
    """It has 16 bits: enough to notice another value, and too few to single out a password."""
    return hashlib.sha256(salt.encode() + os.fsencode(value)).hexdigest()[:4]
