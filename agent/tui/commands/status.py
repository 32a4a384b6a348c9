"""The commands about the session as a whole: /status and /title."""

import textwrap

from textual.content import Content

from agent.protocol.wire import Json
from agent.text.wording import count, duration, name_paths
from agent.tui.commands.command import Command, Surface
from agent.tui.widgets.content import MUTED, plain
from agent.tui.widgets.dialogs import Page

_LABEL_CELLS = 12
_TEXT_CELLS = 62  # On a screen of 80 by 24.


async def _status(ui: Surface, _: str) -> None:
    sandbox = await ui.link.call("session.sandbox")
    state, started, status = ui.state, ui.state.started, ui.state.status
    worked = duration(status.seconds + state.turn_seconds)
    session = {
        "Session": [ui.link.session or "", status.title],
        "Folder": [ui.workspace],
        "Branch": [status.branch or ""],
        "Model": [f"{started.model}, {started.effort} effort, {started.mode} mode"]
        if started
        else [],
        "Spent": [f"{worked}, {state.transcript.spending.cost}"],
        "Jobs": [f"{count(len(status.jobs), 'job')} running: see /jobs"] if status.jobs else [],
        "MCP": [", ".join(sandbox["servers"])],
    }
    lines = [*_table(session), Content(), *_table(_sandbox_rows(sandbox))]
    await ui.ask(Page("Status", Content("\n").join(lines), fits=True))


def _sandbox_rows(sandbox: Json) -> dict[str, list[str]]:
    def doors(*kinds: str) -> list[Json]:
        return [door for door in sandbox["doors"] if door["kind"] in kinds]

    undo = "checkpoints are taken" if sandbox["checkpoints"] else "off: no checkpoints are taken"
    folders = [door["target"] for door in doors("folder")]
    if not sandbox["isolated"]:
        return {
            "Sandbox": ["none: commands run on your machine, with your files and network"],
            "Added": folders,
            "Undo": [undo],
        }
    hosts = ", ".join(door["target"] for door in doors("host"))
    network = [f"HTTP and HTTPS to {hosts}" if hosts else "no host is allowed"]
    if sandbox["asks_for_hosts"]:
        network.append("you are asked when a command wants another")
    ports = [
        door["description"] + ("" if door["is_open"] else " (not open)")
        for door in doors("port", "service")
    ]
    writable = ["the workspace", *folders]
    return {
        "Sandbox": [", ".join(filter(None, [sandbox["name"], sandbox["image"]]))],
        "Network": ["open to every host"] if sandbox["full_network"] else network,
        "Ports": ports or ["none is published or connected"],
        "Writes": ["nothing of yours, in plan mode"] if sandbox["read_only"] else writable,
        "Also reads": [*(folders if sandbox["read_only"] else ()), *sandbox["mounts"]],
        "Variables": [", ".join(sandbox["variables"])],
        "Hidden": [name_paths(sandbox["hidden"])],
        "Undo": [undo],
    }


def _table(rows: dict[str, list[str]]) -> list[Content]:
    lines = []
    for label, texts in rows.items():
        parts = [
            part
            for text in texts
            for part in textwrap.wrap(text, _TEXT_CELLS, break_on_hyphens=False)
        ]
        for number, part in enumerate(parts):
            lines.append(plain(f"{'' if number else label:<{_LABEL_CELLS}}", MUTED) + plain(part))
    return lines


async def _title(ui: Surface, argument: str) -> None:
    if not argument:
        now = f"This session is called: {ui.state.status.title}\n" if ui.state.status.title else ""
        ui.say(f"{now}/title TEXT names it, and /title - goes back to its first message.")
        return
    await ui.link.call("session.title", title="" if argument == "-" else argument)
    ui.say("Renamed the session.")


COMMANDS = (
    Command("status", "the session, its sandbox, and the doors that are open", _status),
    Command("title", "name this session", _title, alias="rename"),
)
