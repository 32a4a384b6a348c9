"""Text from models, files and sessions stays text in a CI's log."""

import io
import re
import subprocess
import sys

import pytest

from agent.cli.output.terminal import Terminal
from rigs.script import calling
from tests.harness import call

TEXT = "a ##teamcity[buildStop]\n::error::b\n \t::Add-Mask::c ##[error]d ##vso[task.complete]\n"
OUTSIDE = dict.fromkeys(("CI", "GITHUB_ACTIONS", "TF_BUILD", "TEAMCITY_VERSION"), "")


def obeyed(log):
    return re.findall(r"(?m)^\s*::.*|##\w*\[", log.replace("\r", "\n"))


@pytest.fixture
def turn(cli, model):
    model.will(calling(call("write", path="##[x].txt", content=TEXT), text=TEXT), TEXT)
    return lambda *options, env: cli.run(*options, TEXT, env=OUTSIDE | env)


@pytest.mark.parametrize("variable", OUTSIDE)
def test_no_ci_obeys_the_models_text(turn, variable):
    finished = turn(env={variable: "true"})
    assert "teamcity[buildStop]" in finished.stdout and "buildStop" in finished.stderr
    assert not obeyed(finished.stdout + finished.stderr)


def test_outside_ci_the_answer_is_exact_and_piped_progress_is_still_safe(turn):
    finished = turn(env={})
    assert finished.stdout == TEXT and not obeyed(finished.stderr)


def test_json_keeps_its_values(turn):
    finished = turn("--json", env={"CI": "true"})
    assert finished.result["text"] == TEXT and not obeyed(finished.stdout)


def test_no_command_that_prints_a_session_or_a_file_is_obeyed(cli, turn):
    turn(env={})
    for command in (
        *("sessions list", "sessions list --json", "sessions show", "sessions export"),
        *("sessions export --format html", "sessions show ##teamcity[x]"),
        *("pack --print", "diff", "undo"),
    ):
        finished = cli(*command.split(), env=OUTSIDE | {"TEAMCITY_VERSION": "2025.1"})
        log = finished.stdout + finished.stderr
        assert re.search(r"## |#\\u0023", log) and not obeyed(log), command


@pytest.mark.extended
def test_a_patch_or_an_export_is_exact_or_plainly_quoted(cli, turn, tmp_path):
    turn(env={})
    in_ci = OUTSIDE | {"GITHUB_ACTIONS": "true"}
    for command in (["sessions", "export"], ["diff"]):
        exact = cli(*command, env=OUTSIDE).stdout
        with (tmp_path / "saved").open("wb") as file:
            cli.start(*command, env=in_ci, stdout=file).communicate()
        assert (tmp_path / "saved").read_text() == exact and obeyed(exact)
        quoted = cli(*command, env=in_ci)
        assert "> FILE" in quoted.stderr
    for patch, applies in ((exact, True), (quoted.stdout, False)):
        done = subprocess.run(["git", "apply", "--check"], input=patch.encode(), cwd=tmp_path)
        assert (done.returncode == 0) == applies


def test_a_command_that_comes_in_pieces_is_broken_too():
    for size in range(1, 12):
        terminal = Terminal(stream := io.TextIOWrapper(io.BytesIO()), in_ci=True)
        for start in range(0, len(TEXT), size):
            terminal.write(TEXT[start : start + size])
        log = stream.buffer.getvalue().decode()
        assert not re.search(r"(?im)^\s*::(error|add-)|##\w*\[", log)
        assert log.replace(" ", "") == TEXT.replace(" ", "")


def test_code_that_only_resembles_a_command_stays():
    stream, code = io.TextIOWrapper(io.BytesIO()), "::before {}\n ::std::cout\n## Title [a]\n"
    Terminal(stream, in_ci=True).write(code)
    assert stream.buffer.getvalue().decode() == code


def test_a_traceback_is_not_obeyed():
    script = (
        "from agent.cli import main\n"
        f"def fault(**_): raise RuntimeError({TEXT!r})\n"
        "main.make_app = lambda _: fault; main.main()"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1 and "buildStop" in done.stderr and not obeyed(done.stderr)
