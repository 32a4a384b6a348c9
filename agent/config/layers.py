"""Combining the sources of settings."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent.config.files import PROJECT_FILE, Entry, read_project_file, read_user_file
from agent.config.settings import NAMES, Settings, check_value
from agent.paths import Home

_LIMITS = ("max_steps", "max_cost", "timeout", "memory_mb", "max_processes")


@dataclass(frozen=True)
class Loaded:
    settings: Settings
    origins: dict[str, str]
    """Where each value that is not a default came from."""
    notices: list[str]


def load_settings(
    home: Home,
    workspace: Path,
    flags: Mapping[str, Any] | None = None,
    *,
    trust: bool = False,
    session: Mapping[str, Any] | None = None,
    session_has_replies: bool = True,
) -> Loaded:
    """`flags` holds None for options not given; `session`, what a resumed session ran with."""
    entries = read_user_file(home.settings_file)
    project = read_project_file(workspace)
    before = _build(entries)
    ignored = [
        name
        for name, entry in project.items()
        if not (trust or _cannot_widen(name, entry.value, getattr(before, name)))
    ]
    entries |= {name: entry for name, entry in project.items() if name not in ignored}
    explicit = _from_environment() | _from_flags(flags or {})
    kept = _from_session(session or {}, explicit)
    if not session_has_replies:  # Its endpoint never worked, so a corrected file should win.
        kept = {
            name: entry for name, entry in kept.items() if name == "mode" or name not in entries
        }
    entries |= kept | explicit
    notice = (
        f"Ignored in {PROJECT_FILE}: {', '.join(ignored)}. A project's settings can only tighten "
        "limits, unless you pass --trust."
    )
    origins = {name: entry.origin for name, entry in entries.items()}
    return Loaded(_build(entries), origins, [notice] if ignored else [])


def _build(entries: dict[str, Entry]) -> Settings:
    return Settings(**{name: entry.value for name, entry in entries.items()})


def _cannot_widen(name: str, value: Any, current: Any) -> bool:
    if name in _LIMITS:
        return current is None or bool(value <= current)
    return name == "effort" or (name, value) == ("mode", "plan") or value == current


def _from_environment() -> dict[str, Entry]:
    entries = {}
    for name in NAMES:
        variable = f"KIMI_AGENT_{name.upper()}"
        if value := os.environ.get(variable, "").strip():
            entries[name] = Entry(check_value(name, value, variable), variable)
    return entries


def _from_flags(flags: Mapping[str, Any]) -> dict[str, Entry]:
    entries = {}
    for name, value in flags.items():
        if value is not None:
            flag = "--" + name.replace("_", "-")
            entries[name] = Entry(check_value(name, value, flag), flag)
    return entries


def _from_session(session: Mapping[str, Any], explicit: dict[str, Entry]) -> dict[str, Entry]:
    """A session keeps its endpoint, so that its history never goes to another one unasked."""
    kept = dict(session)
    if "model" in explicit and explicit["model"].value != session.get("model"):
        kept.pop("context_window", None)
        if "/" in explicit["model"].value or "/" in session.get("model", ""):
            kept.pop("base_url", None)
            kept.pop("transport", None)
    return {name: Entry(value, "the session") for name, value in kept.items() if name in NAMES}
