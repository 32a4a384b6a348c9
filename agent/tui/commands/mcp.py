"""/mcp: the session's MCP servers, what each offers, and why one failed."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.widgets import Static

from agent.protocol.wire import Json
from agent.text.wording import count
from agent.tui.commands.command import Command, Surface
from agent.tui.widgets.choices import Choice
from agent.tui.widgets.content import MUTED, one_line, plain
from agent.tui.widgets.dialogs import Dialog, Picker

_STATES = {
    "idle": "○ starts when needed",
    "ready": "● ready",
    "needs_login": "! needs a login",
    "failed": "✗ failed",
}
_KINDS = ("tool", "prompt", "resource")
_HOW_TO_ADD = "Add one in a terminal: kimi-agent mcp add NAME URL, or NAME -- COMMAND."


class ServerPage(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [("q,enter", "close"), ("r", "dismiss('reconnect')")]
    DEFAULT_CSS = """
    ServerPage .dialog { height: auto; }
    ServerPage VerticalScroll { height: auto; max-height: 100h; }
    ServerPage .title { dock: top; }
    ServerPage .hint { dock: bottom; }
    ServerPage .rows { text-wrap: nowrap; text-overflow: ellipsis; margin-top: 1; }
    """

    def __init__(self, server: Json) -> None:
        super().__init__()
        self._server = server

    def compose(self) -> ComposeResult:
        server = self._server
        with Vertical(classes="dialog"):
            yield Static(plain(f"{server['name']}  {_summary(server)}"), classes="title")
            with VerticalScroll():
                yield Static(plain(f"{one_line(server['target'])} ({server['where']})"))
                yield Static(plain(server["origin"], MUTED))
                if server["problem"]:
                    yield Static(plain(f"\n{server['problem']}", "$text-error"))
                if server["left_out"]:
                    yield Static(plain("\n".join(["", *server["left_out"]]), "$text-warning"))
                for kind in _KINDS:
                    if not server["problem"] and server[f"{kind}s"]:
                        yield Static(self._rows(kind), classes="rows")
            yield Static("r reconnects · arrows scroll · esc goes back", classes="hint")

    def _rows(self, kind: str) -> Content:
        prefix = f"mcp__{self._server['name']}__"
        rows = {one_line(n.removeprefix(prefix)): t for n, t in self._server[f"{kind}s"].items()}
        column = min(max(map(len, rows)), 36)
        lines = [plain(f"  {n:<{column}}  ") + plain(one_line(t), MUTED) for n, t in rows.items()]
        return Content("\n").join([plain(f"{kind.title()}s", "bold"), *lines])


async def _mcp(ui: Surface, argument: str) -> None:
    if argument:
        name = argument.removeprefix("reconnect ").strip()
        await _show(ui, name, restart=name != argument)
        return
    while name := await _choose(ui):
        await _show(ui, name, restart=False)


async def _choose(ui: Surface) -> str:
    listed = await ui.link.call("session.mcp")
    notes = listed["problems"]
    if files := " and ".join(listed["untrusted"]):
        notes.append(f"The servers in {files} wait for /trust.")
    if not listed["servers"]:
        ui.say("\n".join([*notes, f"This session has no MCP servers. {_HOW_TO_ADD}"]))
        return ""
    if len(notes) > 3:  # They would push the list off the screen.
        ui.say("\n".join(notes), "notice")
        notes = [f"{count(len(notes), 'problem')} with the files: see the conversation."]
    choices = [Choice(each["name"], each["name"], _summary(each)) for each in listed["servers"]]
    return await ui.ask(Picker("MCP servers", choices, "\n".join(notes))) or ""


async def _show(ui: Surface, name: str, restart: bool) -> None:
    while True:
        servers = (await ui.link.call("session.mcp"))["servers"]
        server = next((each for each in servers if each["name"] == name), None)
        # A failure is shown as it was, until the user asks for another try.
        if restart or not server or server["state"] in ("idle", "needs_login"):
            if server:
                ui.say(f"Trying the MCP server {name}.")
            server = (await ui.link.call("session.mcp_connect", name=name, restart=restart))[
                "server"
            ]
        if not await ui.ask(ServerPage(server)):
            return
        restart = True


def _summary(server: Json) -> str:
    words = [_STATES[server["state"]]]
    if server["state"] == "ready":
        words += [count(len(server[f"{k}s"]), k) for k in _KINDS if server[f"{k}s"] or k == "tool"]
    if server["left_out"]:
        words.append(f"{len(server['left_out'])} left out")
    return " · ".join(words)


COMMANDS = (Command("mcp", "MCP servers: their state, tools and prompts", _mcp),)
