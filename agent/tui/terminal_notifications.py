"""Asks the user's terminal for a desktop notification, also through SSH and tmux."""

import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from agent.text.escaping import printable
from agent.text.wording import in_one_line
from agent.workspace.host_path import program_path

logger = logging.getLogger(__name__)

_CLIENT = "#{client_tty}\t#{client_termname} #{client_termtype}\t#{SSH_CONNECTION}"


class _TmuxClient(NamedTuple):
    tty: str
    term: str
    ssh_connection: str


def notify(text: str, workspace: Path) -> str:
    """Returns what is left to write to the UI's own terminal.

    In tmux it writes to the attached terminals themselves. By default tmux drops a passthrough, as
    it does one from a hidden window, and only tmux knows of which kind those terminals are.
    """
    is_in_tmux = "TMUX" in os.environ
    clients = _tmux_clients(workspace) if is_in_tmux else []
    is_remote = "SSH_CONNECTION" in os.environ or any(c.ssh_connection for c in clients)
    if _has_desktop() and not is_remote:  # The daemon tells it, and one notification is enough.
        return ""
    written = [_write_to(client.tty, _code(text, client.term)) for client in clients]
    return "" if any(written) else _code(text, "tmux" if is_in_tmux else os.environ.get("TERM", ""))


def inert(text: str) -> str:
    return printable(in_one_line(text, 200))


def _has_desktop() -> bool:
    has_display = "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    return sys.platform == "darwin" or bool(has_display and shutil.which("notify-send"))


def _code(text: str, term: str) -> str:
    text = inert(text).replace(";", ",")
    if "kitty" in term:
        return f"\x1b]99;;kimi-agent: {text}\a"
    if term.startswith(("foot", "rxvt")):
        return f"\x1b]777;notify;kimi-agent;{text}\a"
    # Text that began with a number would be a command to some terminals.
    code = f"\x1b]9;kimi-agent: {text}\a"
    # Over SSH, only the terminal's name says that it is a tmux on the user's own machine.
    return f"\x1bPtmux;\x1b{code}\x1b\\" if term.startswith("tmux") else code


def _tmux_clients(workspace: Path) -> list[_TmuxClient]:
    tmux = shutil.which("tmux", path=program_path([workspace]))
    if not tmux:
        return []
    argv = [tmux, "-u", "list-clients", "-t", os.environ.get("TMUX_PANE", ""), "-F", _CLIENT]
    try:
        listed = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=1)
    except (OSError, subprocess.TimeoutExpired) as error:
        logger.info("tmux did not list its clients: %s", error)
        return []
    rows = (line.split("\t") for line in os.fsdecode(listed.stdout).splitlines())
    return [_TmuxClient(*row) for row in rows if len(row) == len(_TmuxClient._fields)]


def _write_to(tty: str, code: str) -> bool:
    try:
        # A terminal behind a dead connection takes nothing, and must not hold the UI.
        with open(os.open(tty, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK), "wb", 0) as terminal:
            return terminal.isatty() and bool(terminal.write(code.encode()))
    except OSError as error:
        logger.info("Cannot write to a terminal of tmux: %s", error)
        return False
