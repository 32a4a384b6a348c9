"""What is in view while a session works, and /jobs, /status, /context and /title."""

import re
import threading

import pytest

from agent.protocol.events import ApprovalAsked, Result, Reviewed, SessionStatus
from agent.tui.state import SessionState
from agent.tui.terminal_signals import TerminalSignals
from rigs.daemon_client import until
from rigs.script import Reply, call, calling
from tests.harness import git, make_repository, running, tool_replies, unique_sleep
from tests.support.jobs import told
from tests.support.turns import UNTIL_GO

pytestmark = pytest.mark.anyio


async def test_the_branch_time_plan_subagents_and_jobs_fit_a_small_screen(ui, model, workspace):
    make_repository(workspace, {"a": "1"})
    release = threading.Event()

    def subagent(request):
        if request.body["messages"][-1]["role"] != "tool":
            return calling(call("read", path="a"))
        release.wait(30)
        return Reply("Finished")

    model.will(
        calling(
            call("plan", steps=[f"Step {n}" for n in range(9)], done=3),
            call("shell", command="until [ -e go ]; do sleep 0.05; done", background=True),
        ),
        calling(*(call("task", prompt=f"Look at [b]{n}") for n in range(3))),
    )
    model.improvise = subagent
    git(workspace, "branch", "-m", "trunk")
    async with ui() as user:
        await user.sees("trunk")
        git(workspace, "branch", "-m", "tax")
        await user.enter("Go")
        for number in range(3):
            await user.sees(f"◆ Look at [b]{number} · read a")
        await user.sees("● 1 job (/jobs) · until")
        await user.sees("▸ Step 3")
        await until(lambda: re.search(r"tax · worked \d+ s", user.screen), 10)
        await until(lambda: re.search(r"\d+ s · esc stops", user.screen), 10)
        release.set()
        await user.idle()
        await user.sees("◆", present=False)
        (workspace / "go").touch()
        await user.sees("1 job", present=False)
        worked, session = user.app.state.status.seconds, user.app.link.session
    async with ui(resume=session) as user:
        await user.sees(f"worked {worked} s")
        assert worked >= 1


async def test_a_job_is_watched_and_stopped_during_a_turn(ui, model, workspace):
    sleep = unique_sleep()
    command = f"echo early-$((1+1)); sleep 0.5; echo '[b]late'-$((2+2)); {sleep}"
    model.will(calling(call("shell", command=command, background=True)), calling(UNTIL_GO))
    model.will(calling(call("job", id=1)), "Done")
    async with ui() as user:
        await user.enter("Go")
        await user.sees("│ waiting")
        await user.enter("/jobs")
        await user.sees("[b]late-4")
        assert "early-2" in user.screen and "Job 1 has run for" in user.screen
        await until(lambda: running(sleep))
        await user.press("s")
        await user.sees("Press s again to stop job 1.")
        assert running(sleep)
        await user.press("s")
        await user.sees("Job 1 was stopped")
        assert not running(sleep)
        await user.press("escape")
        await user.enter("/jobs stop 1")
        await user.sees("No job 1 is running")
        (workspace / "go").touch()
        await user.sees("Done")
    read = tool_replies(model.requests[-1])[-1]
    assert "Job 1 was stopped by the user" in told(model.requests[-2])
    assert "late-4" in read and "was stopped" in read


async def test_status_shows_the_sandbox_and_its_doors(ui, workspace, tmp_path, bwrap):
    (workspace / ".env").write_text("A=1\n")
    (library := tmp_path / "library").mkdir()
    doors = {"allow_hosts": ["example.test"], "add_dir": [str(library)]}
    async with ui(sandbox="bwrap", secrets=[".env"], **doors) as user:
        await user.idle()
        await user.turn("!true", "you ran")
        await user.enter("/status")
        await user.sees("Sandbox     bwrap")
        await user.pilot.resize_terminal(100, 40)
        await user.sees("Hidden      .env")
        assert "HTTP and HTTPS to example.test" in user.screen
        assert str(library) in re.sub(r"[\s│]", "", user.screen)
    async with ui() as user:
        await user.enter("/status")
        await user.sees("none: commands run on your machine")


async def test_context_names_what_fills_the_window(ui, model, workspace):
    (workspace / "AGENTS.md").write_text("Be brief. " * 100)
    (workspace / "big").write_text("some words on a line\n" * 900)
    model.will(calling(call("read", path="big")), Reply("Read it", usage=(9000, 0, 5)))
    async with ui() as user:
        await user.turn("Go", "Read it")
        await user.enter("/context")
        await user.sees("The largest results")
        parts = dict(re.findall(r"│ ([A-Z][a-z ]+?) +([\d,]+) +\d+%", user.screen))
        assert next(iter(parts)) == "Tool results" and "Project instructions" in parts
        assert 8990 < sum(int(n.replace(",", "")) for n in parts.values()) < 9100
        assert "read big" in user.screen


async def test_a_title_can_be_given_before_the_first_message_and_taken_back(ui, model):
    model.will("Hello")
    async with ui() as user:
        await user.turn("/title [b]Tax\x1b[2J", "Renamed")
        await user.turn("Add a tax", "Hello")
        await user.sees(r"─ [b]Tax\x1b[2J ─")
        await user.enter("/sessions")
        await user.sees(r"this one  [b]Tax\x1b[2J")
        await user.press("escape")
        await user.enter("/title -")
        await until(lambda: user.app.state.status.title == "Add a tax")
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("environment", "notifications", "expected"),
    [
        ({"TERM": "xterm"}, True, "\x1b]9;kimi-agent: done: a\\x07,b\a"),
        ({"TERM": "xterm-kitty"}, True, "\x1b]99;;kimi-agent: done: a\\x07,b\a"),
        ({"TERM": "foot"}, True, "\x1b]777;notify;kimi-agent;done: a\\x07,b\a"),
        (
            {"TERM": "tmux", "TMUX": "1"},
            True,
            "\x1bPtmux;\x1b\x1b]9;kimi-agent: done: a\\x07,b\a\x1b\\",
        ),
        ({"TERM": "xterm"}, False, ""),
    ],
)
def test_the_terminal_is_notified_in_its_own_way(monkeypatch, environment, notifications, expected):
    monkeypatch.delenv("TMUX", raising=False)
    for name, value in {"SSH_CONNECTION": "1", **environment}.items():
        monkeypatch.setenv(name, value)
    written, state = [], SessionState(status=SessionStatus("a\a;b", notifications=notifications))
    TerminalSignals(written.append, "/shop").call(Result("done"), state)
    assert "".join(written) == f"\a{expected}"


def test_the_end_of_a_review_calls_the_user(monkeypatch):
    monkeypatch.setenv("SSH_CONNECTION", "1")
    written = []
    TerminalSignals(written.append, "/shop").call(Reviewed("done"), SessionState())
    assert written[0] == "\a" and "done: shop" in written[1]


def test_the_terminal_adds_no_notification_to_the_desktops(monkeypatch, tmp_path):
    (tmp_path / "notify-send").touch(0o755)
    monkeypatch.delenv("SSH_CONNECTION", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("DISPLAY", ":9")
    written, asked = [], ApprovalAsked("1", "call", "ls", "shell", "{}", "", None)
    TerminalSignals(written.append, "/shop").call(asked, SessionState())
    assert written == ["\a"]
