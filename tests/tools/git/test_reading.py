import pytest

from agent.tools.base import Effect
from agent.tools.git.tool import GIT, GitArguments
from tests.harness import git, make_repository


@pytest.fixture
def run_git(host_tools, workspace):
    make_repository(workspace, {"a": "1\n"})
    (workspace / "a").write_text("2\n")
    return lambda *args: host_tools("git", args=args)


def test_reading_commands_run(run_git):
    assert run_git("status", "--short").text == " M a"
    assert run_git("git", "log", "--format=%s").text == "First commit"
    assert run_git("show", "HEAD:a").text == "1"
    assert run_git("branch", "--list", "ma*").text == "* main"
    assert not run_git("stash", "list").is_error


def test_arguments_reach_git_as_text(run_git, workspace):
    assert run_git("log", "-1", "--format=format:$(touch x); `id`").text == "$(touch x); `id`"
    assert not (workspace / "x").exists()


@pytest.mark.parametrize(
    "args",
    ["commit -am x", "checkout a", "stash", "branch new", "branch -D main", "tag v1", "push"],
)
def test_commands_that_change_something_count_as_writes(args):
    assert GIT.effect_of(GitArguments(args.split())) is Effect.WRITES


@pytest.mark.parametrize(
    "args",
    [
        "config user.name x",
        "remote -v add x y",
        "-c core.pager=x log",
        "diff --output=x",
        "diff --outpu x",
        "grep -nOtouch 2",
        "lfs install",
        "-C . -c core.pager=x log",
        "update-ref -d HEAD",
    ],
)
def test_other_commands_are_refused(run_git, workspace, args):
    result = run_git(*args.split())
    assert result.is_error and result.text.startswith("Not run")
    assert git(workspace, "status", "--short") == " M a\n"


def test_one_string_of_arguments_gets_an_example(run_git):
    assert '["log", "-5"]' in run_git("log -5").text
