import os
import pty
import subprocess
import sys

import pytest

from rigs.script import call, calling, http_error
from tests.harness import UNSANDBOXED, git, make_repository, tool_replies

ESCAPES = "[/x] [type=a] \x1b[2J\x1b]0;title\x07\x9b\u202e"


def test_a_failing_test_is_turned_green_in_docker(docker, cli, model, workspace):
    test = "from calc import double\n\ndef test_double():\n    assert double(3) == 6\n"
    make_repository(workspace, {"calc.py": "def double(x):\n    return x + 2\n", "test_c.py": test})
    pytest_call = call("shell", command="pytest -q -p no:cacheprovider")
    model.will(
        calling(pytest_call, text="First, the tests."),
        calling(call("edit", path="calc.py", old="x + 2", new="x * 2")),
        calling(pytest_call, call("git", args=["diff", "--stat"])),
        "Fixed the operator.",
    )
    finished = cli("run", "Fix the test", *cli.endpoint)
    assert (finished.code, finished.stdout) == (0, "Fixed the operator.\n")
    for progress in ("docker sandbox", "First, the tests.", "+    return x * 2", "$0.0023"):
        assert progress in finished.stderr
    red, _, green, stat = tool_replies(model.requests[-1])
    assert "1 failed" in red and "1 passed" in green and "1 file changed" in stat
    assert git(workspace, "status", "--short") == " M calc.py\n"


def test_json_output_is_events_and_then_the_result(cli, model):
    model.will(calling(call("shell", command="echo hi")), "Done\u2028now")
    finished = cli.run("Go", "--json")
    kinds = [event["type"] for event in finished.events if not event["type"].endswith("_delta")]
    assert kinds == [
        *("session", "turn", "user", "step", "usage", "message", "tool_call", "tool_result"),
        *("step", "usage", "message", "result"),
    ]
    assert finished.result == {
        "type": "result",
        "status": "done",
        "session": finished.events[0]["session"],
        "text": "Done\u2028now",
        "steps": 2,
        "usage": {"input": 2000, "cached": 1800, "output": 40},
        "cost_usd": 0.00116,
        "error": None,
    }


@pytest.mark.parametrize(
    "responses",
    [[http_error(401, "invalid_authentication_error", "No")], [http_error(500, "x", "Oops")] * 6],
)
def test_endpoint_failure_exits_4_with_a_result_and_loses_no_work(cli, model, responses):
    model.will(calling(call("shell", command="echo work")), *responses, "Done")
    failed = cli.run("The task", "--json")
    assert (failed.code, failed.result["status"], failed.result["steps"]) == (4, "error", 1)
    assert cli.run("--continue").stdout == "Done\n"
    assert tool_replies(model.requests[-1]) == ["work"] and b"The task" in model.requests[-1].raw


def test_a_limit_exits_3(cli, model):
    model.will(calling(call("read", path=".")))
    finished = cli.run("Go", "--max-steps", 1)
    assert finished.code == 3 and "--max-steps" in finished.stderr and "--resume" in finished.stderr


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["Go", "--effort", "medium"], "low, high or max"),
        (["Go", "--max-cost", "nan"], "dollars above 0"),
        (["Go", "--max-steps", "0"], "1 or more"),
        (["Go", "--base-url", "localhost:30000"], "http://"),
        (["Go", "--env", "NAME=dummy-secret"], "without their values"),
        (["Go", "--nonsense"], "--help"),
        (["Go", "--continue"], "no session to continue"),
        (["Go", "--resume", "../x"], "no session"),
        (["Go", "--continue", "--resume", "x"], "only one"),
        (["Go", "--model", "local:missing.gguf"], "local"),
        ([" "], "Give a task"),
    ],
)
def test_usage_errors_exit_2_with_a_result_and_a_remedy(cli, model, arguments, remedy):
    finished = cli.run(*arguments, "--json")
    assert (finished.code, finished.result["status"]) == (2, "error")
    assert remedy in finished.result["error"] and "dummy-secret" not in finished.stdout
    assert model.requests == []


def test_no_sandbox_needs_an_explicit_mode(cli):
    finished = cli("run", "Go", *cli.endpoint, "--sandbox", "none")
    assert finished.code == 2 and "--mode auto" in finished.stderr


def test_stdin_is_read_only_for_a_dash(cli, model):
    model.will("1", "2")
    process = cli.start("run", "Go", *cli.endpoint, *UNSANDBOXED)
    assert process.wait(60) == 0
    cli.run("-", stdin="第一\r\nsecond\r\n".encode("utf-16"))
    assert model.requests[1].body["messages"][-1]["content"] == "第一\nsecond"


def test_resume_takes_the_named_session_and_keeps_its_endpoint(cli, model, tmp_path, home):
    model.will("A", "B", "C", "D")
    first = cli.run("Task one", "--json").result["session"]
    cli.run("Task two")
    # If the session forgot its endpoint, it would go to this closed port.
    home.settings_file.write_text('base_url = "http://127.0.0.1:1/v1"')
    assert cli("run", "More", "--continue", *UNSANDBOXED).stdout == "C\n"
    assert cli("run", "More", "--resume", first, *UNSANDBOXED).stdout == "D\n"
    assert [b"Task one" in request.raw for request in model.requests] == [True, False, False, True]
    elsewhere = cli.run("More", "--resume", first, cwd=tmp_path)
    assert elsewhere.code == 2 and str(cli.workspace) in elsewhere.stderr


def test_a_secret_is_in_neither_result_nor_log_unless_passed(cli, model, home, kind):
    env = {"STRIPE_KEY": "dummy-stripe", "KIMI_AGENT_API_KEY": "dummy-api", "GIVEN": "dummy-given"}
    model.will(calling(call("shell", command="env")), "Done")
    finished = cli.run("Go", "--json", "--sandbox", kind, "--env", "GIVEN", env=env)
    (log,) = home.sessions.glob("*/*")
    everything = finished.stdout + log.read_text()
    assert [value for value in env.values() if value in everything] == ["dummy-given"]


@pytest.mark.parametrize("terminal", [False, True])
def test_escapes_in_prompts_names_and_output_stay_text(cli, model, terminal):
    model.will(calling(call("write", path=ESCAPES[5:], content=ESCAPES), text=ESCAPES), ESCAPES)
    reader, writer = pty.openpty() if terminal else os.pipe()
    arguments = ("run", ESCAPES, *cli.endpoint, *UNSANDBOXED)
    process = cli.start(*arguments, stdout=writer, stderr=writer, env={"TERM": "xterm"})
    os.close(writer)
    assert process.wait(60) == 0
    shown = os.read(reader, 2**16).decode()
    os.close(reader)
    assert shown.count(r"[/x] [type=a] \x1b[2J\x1b]0;title\x07\x9b\u202e") == 3
    assert not any(raw in shown for raw in ("\x1b[2J", "\x1b]", "\x07", "\x9b", "\u202e"))


@pytest.mark.extended
def test_a_terminal_counts_a_wait_down(cli, model):
    model.will(http_error(429, "rate_limit_error", "Later", retry_after="2"), "Done")
    reader, writer = pty.openpty()
    process = cli.start(
        "run", "Go", *cli.endpoint, *UNSANDBOXED, stderr=writer, env={"TERM": "xterm"}
    )
    os.close(writer)
    assert process.wait(60) == 0
    shown = os.read(reader, 2**16).decode()
    os.close(reader)
    assert shown.index("Retry 1 in 2 s") < shown.index("Retry 1 in 1 s")


def test_bytes_that_are_not_utf8_in_prompt_and_folder_do_no_harm(cli, model, workspace):
    folder = workspace / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    model.will(calling(call("shell", command="touch a; pwd")), "Done")
    assert cli.run(os.fsdecode(b"caf\xe9"), "--json", cwd=folder).result["status"] == "done"
    assert (folder / "a").exists()


def test_a_closed_stdout_does_not_break_off_the_work(cli, model, workspace):
    model.will(calling(call("write", path="a", content="")), "Done")
    process = cli.start("run", "Go", "--json", *cli.endpoint, *UNSANDBOXED)
    process.stdout.close()
    assert process.wait(60) == 0 and (workspace / "a").exists()


def test_a_direct_run_loads_no_heavy_library(cli, model, workspace, monkeypatch):
    monkeypatch.setenv("KIMI_AGENT_CHECKPOINTS", "false")  # They load git once a reply is slow.
    model.will("Done")
    command = [sys.executable, "-X", "importtime", "-m", "agent", "run", "Go"]
    stderr = subprocess.run(
        [*command, *cli.endpoint, *UNSANDBOXED], cwd=workspace, capture_output=True, text=True
    ).stderr
    loaded = {line.rpartition("|")[2].strip() for line in stderr.splitlines()}
    assert "httpx._client" in loaded
    assert not loaded & {"litellm", "docker", "git", "textual", "rich", "PIL", "numpy", "torch"}
    assert not loaded & {"acp", "bs4", "mcp", "pydantic", "tree_sitter", "yaml"}


def test_a_corrected_endpoint_counts_for_a_session_that_never_got_a_reply(cli, model, home):
    cli("config", "set", "base_url", model.url.replace("/v1", "/wrong"))
    assert cli("run", "Go", *UNSANDBOXED).code == 4
    cli("config", "set", "base_url", model.url)
    model.will("Done")
    assert cli("run", "--continue", *UNSANDBOXED).stdout == "Done\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_an_answer_that_cannot_be_written_is_an_error(cli, model):
    model.will("Done")
    with open("/dev/full", "w") as full:
        process = cli.start("run", "Go", *cli.endpoint, *UNSANDBOXED, stdout=full)
    assert b"Cannot write to stdout" in process.communicate()[1] and process.returncode == 2
