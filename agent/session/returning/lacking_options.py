"""The options that a resumed session had, and was not given again."""

import shlex
from collections.abc import Mapping
from typing import Any

from agent.config.settings import LISTS, check_value
from agent.context.masking import masked
from agent.core.agent import Agent
from agent.errors import UsageError
from agent.session.options import SessionOptions
from agent.storage.records import TurnStarted

# Resuming keeps the model's options and the budget, and the others serve only a session's start.
OPTIONS = {
    "sandbox": "--sandbox",
    "image": "--image",
    "mode": "--mode",
    "setup": "--setup",
    "packages": "--package",
    "env": "--env",
    "mounts": "--mount",
    "add_dir": "--add-dir",
    "allow_hosts": "--allow-host",
    "publish": "--publish",
    "connect": "--connect",
    "max_output": "--max-output",
    "max_steps": "--max-steps",
    "max_cost": "--max-cost",
    "timeout": "--timeout",
}
_WITHHELD = "…"
"""Stands for a value that holds a key."""


def find_lacking(agent: Agent, options: SessionOptions) -> dict[str, Any]:
    """Compares the last turn's options with those in force. It changes nothing."""
    turns = (r for r in reversed(agent.log.records) if isinstance(r, TurnStarted))
    earlier = next((turn.options for turn in turns), {})
    given, lacking = _checked(options.flags), {}
    for name, value in _checked(earlier).items():
        now = getattr(agent.settings, name)
        if name in LISTS:
            closed = [item for setting, item in options.closed_doors if setting == name]
            known = {*now, *given.get(name, ()), *closed}
            if items := tuple(item for item in value if item not in known):
                lacking[name] = items
        elif name not in given and value != now:
            lacking[name] = value
    return lacking


def to_record(agent: Agent, options: SessionOptions, lacking: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what a turn stores. What is lacking stays, so that a later return names it too."""
    given = _checked(options.flags)
    every = given | _joined(given, lacking)
    masker = agent.conversation.masker
    return {
        name: value if masked(value, masker) == value else _WITHHELD
        for name, value in every.items()
        if value
    }


def to_restore(options: SessionOptions, lacking: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the changes of settings that bring the options back."""
    return _joined(_checked(options.flags), restorable(lacking))


def restorable(lacking: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value for name, value in lacking.items() if value not in (_WITHHELD, (_WITHHELD,))
    }


def spelled(lacking: Mapping[str, Any]) -> list[str]:
    """Writes each as it is typed in a shell."""
    return [
        f"{OPTIONS[name]} {item if item == _WITHHELD else shlex.quote(_text(item))}"
        for name, value in lacking.items()
        for item in (value if name in LISTS else [value])
    ]


def _text(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _joined(given: Mapping[str, Any], lacking: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: tuple(dict.fromkeys([*given.get(name, ()), *value]))
        if name in LISTS
        else given.get(name, value)
        for name, value in lacking.items()
    }


def _checked(flags: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for name in OPTIONS:
        if flags.get(name) is not None:
            try:
                values[name] = check_value(name, flags[name], OPTIONS[name])
            except UsageError:  # It was withheld.
                values[name] = (_WITHHELD,) if name in LISTS else _WITHHELD
    return values
