"""The commands that take turns back."""

from typing import Any

from agent.errors import UsageError
from agent.protocol.wire import RpcError
from agent.text.wording import count
from agent.tui.commands.command import Command, Surface
from agent.tui.widgets.choices import Choice
from agent.tui.widgets.dialogs import Picker

_PARTS = {"files-only": "files", "conversation-only": "conversation"}
_GOES_BACK = {
    None: "Files and conversation go",
    "files": "Only the files go",
    "conversation": "Only the conversation goes",
}


async def _undo(ui: Surface, argument: str) -> None:
    await _move(ui, "rewind", **_options(argument, "force", "skip-conflicts", "git", *_PARTS))


async def _redo(ui: Surface, argument: str) -> None:
    await _move(ui, "redo", **_options(argument, "force", "skip-conflicts"))


async def _rewind(ui: Surface, argument: str) -> None:
    options = _options(argument, *_PARTS)
    prompts = ui.state.transcript.live_prompts()
    if not prompts:
        raise UsageError("There is no message to go back to.")
    choices = [Choice(turn, block.text) for turn, block in reversed(prompts.items())]
    text = f"{_GOES_BACK[options.get('only')]} back to before the message. /redo returns."
    if turn := await ui.ask(Picker("Rewind", choices, text, searchable=True)):
        moved = await _move(ui, "rewind", turn=turn, **options)
        if moved and options.get("only") != "files":
            ui.offer_again(prompts[turn])


async def _move(ui: Surface, method: str, **params: object) -> bool:
    try:
        moved = await ui.link.call(f"session.{method}", **params)
    except RpcError as error:
        if error.tag != "changed_by_others":
            raise
        choices = [
            Choice("", "Leave everything as it is"),
            Choice("force", "Overwrite; it is saved first"),
            Choice("skip_conflicts", "Leave those files, and do the rest"),
        ]
        picker = Picker("Not only the agent changed these", choices, str(error).split("\n")[0])
        if not (answer := await ui.ask(picker)):
            return False
        return await _move(ui, method, **params | {answer: True})
    verb, back = ("Redid", "/undo") if method == "redo" else ("Undid", "/redo")
    part = f"only the {params['only']} of " if "only" in params else ""
    lines = [f"{verb} {part}{count(len(moved['turns']), 'turn')}. {back} reverses that."]
    lines += moved["files"]
    if method == "rewind" and moved.get("reach"):
        lines.append(moved["reach"])
    ui.say("\n".join(lines))
    for note in moved["notes"]:
        ui.say(note, "notice")
    return True


def _options(argument: str, *known: str) -> dict[str, Any]:
    given, spelled = argument.split(), [f"--{name}" for name in known]
    if set(given).difference(spelled):
        raise UsageError(f"This takes only {', '.join(spelled)}. /rewind lets you pick a turn.")
    names = {word[2:] for word in given}
    if names >= _PARTS.keys():
        raise UsageError("To undo both the files and the conversation, give neither option.")
    options: dict[str, Any] = {name.replace("-", "_"): True for name in names - _PARTS.keys()}
    if parts := names & _PARTS.keys():
        options["only"] = _PARTS[parts.pop()]
    return options


COMMANDS = (
    Command("undo", "take back the last turn; --files-only, --conversation-only, --git", _undo),
    Command("redo", "bring it back", _redo),
    Command("rewind", "go back to before an earlier message", _rewind),
)
