"""A whole night in tmux, with a scripted model and short waits."""

import json
import shutil

import pytest

from agent.storage.log import read_log
from agent.storage.records import Charge, JobEnded, TurnEnded
from agent.text.columns import width_of
from rigs.script import call, calling, http_error
from rigs.terminal import Tmux
from tests.harness import git_call, make_repository, shell, tool_replies, wait_until, write_files
from tests.support.billing import HAND_OVER, EndlessWork
from tests.support.fixing import BUGGY, HONEST, TESTS, UNITTEST
from tests.support.skipping import unavailable

BUDGET = 0.3
TASKS = ("Mend add", "Publish it", "Build the docs", "Write the notes", "Port it all", "Tidy up")
SETTINGS = """away_after = 1
mode = "ask"
allow = ["edit", "git", "shell(sh *)", "shell(python3 *)"]

[[hooks]]
event = "stopped"
host = true
command = "cat >> stopped.json; echo >> stopped.json"
"""
SCRIPT = (
    calling(shell("sh until.sh closed"), call("ask", question="Keep the old name?")),
    calling(HONEST, shell(UNITTEST), git_call("commit -m 'Mend add' calc.py")),
    "I assumed that the name stays.",
    calling(shell("touch published")),
    "It needs your approval.",
    calling(call("shell", command="sh until.sh NOTES", background=True)),
    calling(call("job", id=1, wait=0.1)),
    "I will wait for the build.",
    http_error(429, "rate_limit_reached_error", "Slow down.", retry_after="1"),
    calling(call("write", path="NOTES", content="Notes.\n"), shell("sh until.sh built")),
    "The notes are written.",
    calling(call("job", id=1)),
    "The docs are built.",
    calling(shell("sh until.sh ported")),
)


@pytest.mark.extended
@pytest.mark.timeout(300)
def test_a_night(daemon, docker, model, workspace, home, cli, monkeypatch):
    if not shutil.which("tmux"):
        unavailable("There is no tmux.")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("LINES", "40")
    waits = 'touch "waits-$1"; until [ -e "$1" ]; do sleep 0.05; done\n'
    make_repository(workspace, {"calc.py": BUGGY, "test_calc.py": TESTS, "until.sh": waits})
    write_files(home.config, {"config.toml": SETTINGS})
    model.will(*SCRIPT)
    model.improvise = EndlessWork(output=1000)

    def records():
        return read_log(next(home.sessions.glob("*/*.jsonl"))).records

    def report():
        return json.loads(cli("sessions", "report", "--json").stdout)

    options = ("--base-url", model.url, "--sandbox", "docker")
    with Tmux(workspace, *options, "--budget", str(BUDGET), size=(80, 40)) as evening:
        evening.wait_for("Describe a task")
        for task in TASKS:
            evening.type(task)
            evening.wait_for(task)
            evening.press("Enter")
            wait_until((workspace / "waits-closed").exists, 60)
        wait_until(lambda: len(report()["queued"]) == len(TASKS) - 1, 60)
    (workspace / "closed").touch()
    wait_until(lambda: any(isinstance(r, JobEnded) for r in records()), 60)
    (workspace / "built").touch()
    wait_until((workspace / "waits-ported").exists, 60)
    assert cli("daemon", "stop").code == cli("daemon", "start").code == 0
    stopped = home.config / "stopped.json"
    wait_until(lambda: '"budget"' in stopped.read_text(), 90)

    endings = [r.status for r in records() if isinstance(r, TurnEnded)]
    assert endings == [*["done"] * 5, "interrupted", "limit"]
    assert "judgement" in tool_replies(model.requests[1])[-1]
    assert not (workspace / "published").exists()
    spent = sum(r.cost_usd for r in records() if isinstance(r, Charge))
    assert BUDGET * 0.7 < spent <= BUDGET

    facts = report()
    assert (facts["cost_usd"], facts["budget_usd"]) == (pytest.approx(spent), BUDGET)
    mend, publish, build, notes, woken, port = facts["tasks"]
    assert [task["prompt"] for task in (mend, publish, build, notes, port)] == list(TASKS[:5])
    assert (mend["tests"]["result"], mend["commits"][0]["subject"]) == ("passed", "Mend add")
    assert mend["assumptions"][0]["model_said"] == "I assumed that the name stays."
    assert [refusal["deferred"] for refusal in publish["refusals"]] == [True]
    assert (build["jobs"][0]["exit_code"], woken["goes_on_with"]) == (0, 3)
    assert (port["model_hand_over"], facts["queued"]) == (HAND_OVER, ["Tidy up"])
    assert "NOTES" in facts["changed_after_tests"] and "calc.py" not in facts["changed_after_tests"]

    lines = cli("sessions", "report").stdout.splitlines()
    assert len(lines) <= 40 and max(map(width_of, lines)) <= 80
    assert [line[0] for line in lines if line[2:3].isdigit()] == list("✓!✓✓✓!")
    with Tmux(workspace, "--continue", *options, size=(80, 40)) as morning:
        screen = morning.wait_for(f"Session {facts['session']}")
        assert all(task in screen for task in TASKS) and "handed over" in screen
