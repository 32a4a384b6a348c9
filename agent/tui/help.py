"""The commands and keys, as completion and /help show them."""

from collections.abc import Mapping

from textual.content import Content

from agent.tui.widgets.choices import Choice
from agent.tui.widgets.content import MUTED, plain


def _choices(descriptions: dict[str, str]) -> list[Choice]:
    return [Choice(name, name, text) for name, text in descriptions.items()]


COMMANDS = _choices(
    {
        "/help": "commands and keys",
        "/new": "start a new session; this one goes on if it has work",
        "/sessions": "switch to another session of this folder",
        "/fork": "go on in a copy of this conversation",
        "/undo": "take back the last turn, files and conversation; --git, its commits too",
        "/redo": "bring it back",
        "/rewind": "go back to before an earlier message",
        "/diff": "what the last turn changed",
        "/model": "change the model",
        "/effort": "how long the model thinks",
        "/mode": "what the agent may do unasked",
        "/setup": "install the project's dependencies; or give a command",
        "/ports": "the open ports and services, and those that you may want",
        "/publish": "put a port of the sandbox on your machine: PORT[:HOST_PORT]",
        "/connect": "let the sandbox reach a TCP service: [HOST:]PORT",
        "/terminal": "watch a program that the agent runs on a terminal, or type a password",
        "/add-dir": "let the agent work in another folder too",
        "/trust": "obey this folder's settings, MCP servers and dev container",
        "/cost": "tokens and dollars so far, and what caching saved",
        "/compact": "replace the conversation by a summary; add what it must keep",
        "/export": "save as FILE.md or FILE.html",
        "/init": "have the agent write an AGENTS.md for this project",
        "/copy": "copy the last reply",
        "/theme": "light or dark",
        "/login": "choose a key, a server or the local model",
        "/quit": "leave; a running turn goes on",
    }
)
ARGUMENTS = {
    "/model": _choices(
        {
            "kimi-k3.1-pro": "the default",
            "kimi-k3.1-pro-highspeed": "faster, at twice the price",
            "local": "on this machine; slow and weak",
        }
    ),
    "/effort": _choices({"low": "quickest", "high": "the default", "max": "for hard problems"}),
    "/mode": _choices(
        {
            "auto": "runs tools unasked",
            "ask": "asks before commands and changes",
            "plan": "only reads",
        }
    ),
    "/theme": _choices({"dark": "", "light": "", "auto": "by the terminal's COLORFGBG"}),
}
_KEYS = {
    "enter": "send; during a turn, queue",
    "ctrl-s": "steer: join the running turn at its next step",
    "ctrl-j": "break the line",
    "up, down": "take queued messages back; earlier messages",
    "esc": "interrupt; twice, rewind",
    "shift-tab": "plan mode on and off",
    "ctrl-o": "expand reasoning and output; or click one",
    "ctrl-t": "watch the agent's terminal, or type a password there",
    "ctrl-g": "write in your editor",
    "ctrl-v": "paste an image; pasting its path works too",
    "page up, down": "scroll; drag to copy",
    "ctrl-c": "clear the draft, or interrupt; twice, leave",
    "@name": "pick a file",
    "!command": "run it in the sandbox; the model sees the output",
}


def with_custom(custom: Mapping[str, str]) -> list[Choice]:
    """Lists the built-in commands and the custom ones, which cannot take a built-in's name."""
    own = {choice.value for choice in COMMANDS}
    return COMMANDS + _choices(
        {f"/{name}": text for name, text in custom.items() if f"/{name}" not in own}
    )


def help_text(custom: Mapping[str, str]) -> Content:
    def table(rows: dict[str, str]) -> list[Content]:
        return [plain(f"{name:<14} ", "bold") + plain(text, MUTED) for name, text in rows.items()]

    commands = {choice.value: choice.detail for choice in with_custom(custom)}
    return Content("\n").join([*table(_KEYS), Content(), *table(commands)])
