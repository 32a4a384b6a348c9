"""What people type out of habit: a bare prompt, -c, --resume and a pipe."""

import os

import pytest

from tests.harness import UNSANDBOXED
from tests.support.turns import prompts


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["fxi"], "Did you mean 'fix'?"),
        (["fxi", "--test", "pytest"], "Did you mean 'fix'?"),
        (["rnu", "Fix it"], "Did you mean 'run'?"),
        (["help"], "kimi-agent --help"),
        (["explain", "this", "project"], "put it in quotes"),
        ([" "], "The prompt is empty"),
        (["Fix it", "--mode", "plan"], "needs a terminal"),
        (["hello"], "needs a terminal"),
        (["--", "fxi"], "needs a terminal"),
        (["--resume"], "no session to resume"),
        (["--resume", ""], "There is no session ''"),
        (["-r", "-c"], "Give only one"),
        (["run", "Fix", "it"], "Put quotes around"),
    ],
)
def test_what_is_a_prompt_and_what_is_a_slip(cli, words, told):
    finished = cli(*words)
    assert finished.code == 2 and told in finished.stderr


def test_c_continues_a_run(cli, model):
    model.will("One", "Two")
    cli.run("First")
    cli.run("-c", "Second")
    assert prompts(model.requests[1]) == ["First", "Second"]


@pytest.mark.parametrize("words", [("Explain this log.", "-"), ("-", "Explain this log.")])
def test_a_dash_adds_stdin_to_the_prompt(cli, model, words):
    model.will("Done")
    finished = cli.run(*words, stdin=b"KeyError: 'x'\r\n")
    assert prompts(model.requests[0]) == ["Explain this log.\n\n<stdin>\nKeyError: 'x'\n</stdin>"]
    assert "not read" not in finished.stderr


@pytest.mark.parametrize("source", ["pipe", "file", "silent pipe"])
def test_stdin_is_otherwise_left_alone_and_the_user_is_told(cli, model, tmp_path, source):
    data = b"" if source == "silent pipe" else b"KeyError: 'x'\n"
    reading, writing = os.pipe()
    os.write(writing, data)
    (tmp_path / "log").write_bytes(data)
    model.will("Done")
    with open(reading, "rb") as pipe, open(tmp_path / "log", "rb") as file:
        stdin = file if source == "file" else pipe
        arguments = ("run", "Explain.", "--json", *cli.endpoint, *UNSANDBOXED)
        finished = cli.finish(cli.start(*arguments, stdin=stdin), stdin=None)
        os.close(writing)
        assert stdin.read() == data
    assert finished.stderr.count("stdin was not read") == bool(data)
    assert finished.result["status"] == "done" and prompts(model.requests[0]) == ["Explain."]
