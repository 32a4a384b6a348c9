"""/away on the screen, and the calls that reach a terminal outside tmux."""

import contextlib
import os
import pty
import shutil
import subprocess
import sys

import pytest

from rigs.script import call, calling
from rigs.terminal import Tmux
from tests.harness import UNSANDBOXED, shell, wait_until
from tests.support.skipping import unavailable

AWAY = "Away: nothing is asked"


@pytest.mark.anyio
async def test_away_lasts_through_more_tasks_and_a_key_in_a_new_window_ends_it(ui, model):
    model.will(calling(shell("touch made")), "Left undone")
    async with ui(mode="ask") as user:
        await user.enter("/away")
        await user.sees(AWAY)
        await user.turn("Make it", "Left undone")
        await user.sees("Refused for now, since you were away: shell touch made")
        await user.enter("/back")
        await user.sees(AWAY, present=False)
        await user.enter("/away")
        await user.sees(AWAY)
        session = user.app.link.session
        await user.app.link.call("session.detach")
    async with ui(resume=session, mode="ask") as user:
        await user.sees(AWAY)
        await user.press("x")
        await user.sees("You are back")
        await user.sees(AWAY, present=False)


@contextlib.contextmanager
def outer_terminal(argv, term):
    """Runs a program on a terminal of that kind, and gives all that it has written there."""
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    received = bytearray()

    def read():
        with contextlib.suppress(BlockingIOError):
            received.extend(os.read(ours, 2**20))
        return bytes(received)

    environment = {**os.environ, "TERM": term, "SSH_CONNECTION": "a b c d"}
    environment.pop("TMUX", None)
    process = subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
    try:
        yield read
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("term", "code"),
    [
        ("xterm-256color", b"\x1b]9;kimi-agent: answer needed: Paint\a"),
        ("rxvt-unicode-256color", b"\x1b]777;notify;kimi-agent;answer needed: Paint\a"),
    ],
)
def test_a_hidden_window_of_an_unconfigured_tmux_rings_and_notifies(
    daemon, workspace, model, monkeypatch, term, code
):
    if not shutil.which("tmux"):
        unavailable("There is no tmux.")
    monkeypatch.setenv("KIMI_AGENT_NOTIFICATIONS", "true")
    model.will(calling(call("ask", question="Which colour?")))
    silent = "import agent.tui.terminal_signals as m; m._SILENT_SECONDS = 0; import agent.__main__"
    program = (sys.executable, "-P", "-c", silent)
    with Tmux(workspace, "--base-url", model.url, *UNSANDBOXED, program=program) as tmux:
        tmux.wait_for("Describe a task")
        tmux.command("new-window", "sleep 600")
        socket = tmux.command("display", "-p", "#{socket_path}").strip()
        with outer_terminal(["tmux", "-S", socket, "attach"], term) as read:
            wait_until(lambda: read() and tmux.command("list-clients"))
            tmux.command("send-keys", "-t", ":0", "Paint", "Enter")
            wait_until(lambda: code in read() and b"\a" in read().replace(code, b""))
