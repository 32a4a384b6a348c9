"""The commands that take turns back."""

from agent.errors import UsageError
from agent.protocol.wire import RpcError
from agent.text.wording import count
from agent.tui.commands.command import Command, Surface
from agent.tui.widgets.choices import Choice
from agent.tui.widgets.dialogs import Picker


async def _undo(ui: Surface, argument: str) -> None:
    await _move(ui, "rewind", **_options(argument, "force", "skip-conflicts", "git"))


async def _redo(ui: Surface, argument: str) -> None:
    await _move(ui, "redo", **_options(argument, "force", "skip-conflicts"))


async def _rewind(ui: Surface, _: str) -> None:
    prompts = ui.state.transcript.live_prompts()
    if not prompts:
        raise UsageError("There is no message to go back to.")
    choices = [Choice(turn, block.text) for turn, block in reversed(prompts.items())]
    text = "Files and conversation go back to before the message. /redo returns."
    if turn := await ui.ask(Picker("Rewind", choices, text, searchable=True)):
        moved = await _move(ui, "rewind", turn=turn)
        if moved:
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
    lines = [f"{verb} {count(len(moved['turns']), 'turn')}. {back} reverses that."]
    lines += moved["files"]
    if method == "rewind" and moved.get("reach"):
        lines.append(moved["reach"])
    ui.say("\n".join(lines))
    for note in moved["notes"]:
        ui.say(note, "notice")
    return True


def _options(argument: str, *known: str) -> dict[str, bool]:
    given, spelled = argument.split(), [f"--{name}" for name in known]
    if set(given).difference(spelled):
        raise UsageError(f"This moves one turn, and takes only {', '.join(spelled)}. Try /rewind.")
    return {word[2:].replace("-", "_"): True for word in given}


COMMANDS = (
    Command(
        "undo", "take back the last turn, files and conversation; --git, its commits too", _undo
    ),
    Command("redo", "bring it back", _redo),
    Command("rewind", "go back to before an earlier message", _rewind),
)
