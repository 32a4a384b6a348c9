"""The command that sets a goal."""

import re
from typing import Any

import msgspec

from agent.errors import UsageError
from agent.protocol.methods import Goal
from agent.protocol.verdicts import describe_budget
from agent.text.wording import shorten
from agent.tui.commands.command import Command, Surface

_USAGE = (
    "Give the command that must pass: /goal pytest -q\n"
    "Before it: --max-cost USD, --minutes N, --rounds N, --test-timeout SECONDS, "
    "--allow-test-changes, --protect PATTERN, --unprotect PATTERN."
)
_OPTION = re.compile(r"--([\w-]+)")
_VALUE = re.compile(r"""(?:=|\s+)(?:"([^"]*)"|'([^']*)'|(\S+))""")
_STOP = ("stop", "cancel", "pause", "clear")
_NUMBERS = ("max_cost", "minutes", "rounds", "test_timeout")


def parse_goal(line: str) -> dict[str, Any]:
    """Takes the options off the front. The rest is for the shell, exactly as it was typed."""
    params: dict[str, Any] = {}
    while option := _OPTION.match(line):
        name, line = option[1].replace("-", "_"), line[option.end() :]
        if name == "allow_test_changes":
            params[name] = True
        elif name not in (*_NUMBERS, "protect", "unprotect"):
            raise UsageError(f"/goal has no option {shorten(option[0], 40)}. {_USAGE}")
        elif not (found := _VALUE.match(line)):
            raise UsageError(f"{option[0]} needs a value. {_USAGE}")
        else:
            value, line = "".join(found.groups("")), line[found.end() :]
            if name in _NUMBERS:
                params[name] = _number(option[0], name, value)
            else:
                params.setdefault(name, []).append(value)
        line = line.lstrip()
    # Quotes round the whole command, as `fix --test` needs them, would make it one word.
    command = re.sub(r"""\A(["'`])([^"'`]*)\1\Z""", r"\2", line.removeprefix("-- ").strip())
    if not command.strip():
        raise UsageError(_USAGE)
    return params | {"command": command}


def _number(option: str, name: str, value: str) -> Any:
    try:
        goal = msgspec.convert({"command": "-", name: value.lstrip("$")}, Goal, strict=False)
    except msgspec.ValidationError:
        kind = "a whole number" if name == "rounds" else "a number"
        raise UsageError(
            f"{option} takes {kind} above 0 and up to a million, not {shorten(value, 40)!r}."
        ) from None
    return getattr(goal, name)


async def _goal(ui: Surface, argument: str) -> None:
    goal = ui.state.goal
    if argument not in (*_STOP, "", "status", "resume"):
        await ui.link.call("session.goal", **parse_goal(argument))
    elif goal is None:
        ui.say(f"No goal is being pursued. {_USAGE}")
    elif argument in _STOP:
        await ui.link.call("session.interrupt")
    else:
        ui.say("\n".join([describe_budget(goal), f"This is round {goal.round}.", *goal.problems]))


COMMANDS = (Command("goal", "work until a command passes, within a budget", _goal),)
