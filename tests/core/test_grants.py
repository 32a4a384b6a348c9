import json
import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.config.trust import load_decisions
from agent.core.command_prefixes import command_prefix
from agent.core.grants import Grants, describe_grant
from agent.core.rules import Rules
from agent.protocol.events import ApprovalRequest
from agent.text.shell_syntax import plain_commands
from rigs.script import call, calling
from tests.harness import shell, tool_replies, write_files


@pytest.mark.parametrize(
    ("command", "prefix"),
    [
        ("pytest -q tests", "pytest"),
        ("npm test -- -t x", "npm test"),
        ("npm run lint --fix", "npm run lint"),
        ("uv run pytest -x", "uv run pytest"),
        (".venv/bin/python3.12 -m pytest -x", ".venv/bin/python3.12 -m pytest"),
        ("python manage.py test", "python manage.py"),
        ("python -m pip install x", "python -m pip install"),
        ("CI=1 cargo test a", "CI=1 cargo test"),
        ("npx jest a", "npx jest"),
        ("pipenv run pytest -x", "pipenv run pytest"),
        ("pipx install ruff", "pipx install"),
        ("docker compose up -d", "docker compose up"),
        ("gh pr view 1", "gh pr view"),
        ("git commit -m x", "git commit"),
        *[
            (command, None)
            for command in (
                *("rm -rf build", "/bin/rm x", "bash -c x", "sudo make test", "python -c 1"),
                *("uv run python", "npx -y x", "git -C a status", "git reset --hard", "make"),
                *("A=1 sh x", "timeout 5 pytest", "curl a", ". ./env", "docker compose run a"),
                *("printf -v PATH .", "read PATH", "function ls { a", "pwsh -c x", "pypy3 -c 1"),
                *("docker exec db ls", "kubectl exec pod -- ls", "podman run alpine ls"),
            )
        ],
    ],
)
def test_the_offered_prefix_says_what_a_command_does(command, prefix):
    assert command_prefix(shlex.split(command)) == (prefix and tuple(prefix.split()))


def command(line):
    return ApprovalRequest("call", line, "shell")


@pytest.mark.parametrize(
    ("line", "still_needed"),
    [
        ("pytest", []),
        ("pytest -k 'a and (b)' 2>&1 | tail -3", []),
        ("npm test; ruff check .", []),
        ("pytest \\\n  -x && \\\nruff check", []),
        ("rm -r '*.o'", []),
        ("rm -r *.o", ["`rm -r *.o`"]),
        ("rm -r '*.o' src", ["`rm -r '*.o' src`"]),
        ("rm -r '*.o' ';' pytest", ["`rm -r '*.o' ';' pytest`"]),
        ("pytest && npm publish", ["`npm publish …`"]),
        ("pytest & ls\ncat a", ["`ls …`", "`cat …`"]),
        ("pytest-other", ["`pytest-other …`"]),
        ("PATH=. pytest", ["`PATH=. pytest …`"]),
        *[
            (line, [f"`{line}`"])
            for line in ("pytest $(rm x)", "pytest > a.py", "(pytest)", "pytest\r/x", "pytest 'a")
        ],
    ],
)
def test_a_compound_command_is_allowed_only_if_each_part_is(home, workspace, line, still_needed):
    grants, rules = Grants(home, workspace), Rules(["shell(ruff *)"])
    for scope, granted in (("session", "pytest a | tail"), ("project", "npm test; rm -r '*.o'")):
        grants.add(scope, grants.missing(command(granted), rules, isolated=True))
    assert [*map(describe_grant, grants.missing(command(line), rules, True))] == still_needed


def test_a_quoted_operator_does_not_split_a_command_for_the_rules():
    assert not Rules(["shell(rm a)", "shell(ls *)"]).allows("shell", "rm a ';' ls src")


PIECES = ["x", " x", " ", "'", '"', "\\", "; x", "\nx", " && x", "#", "(", ")", ">", "\r", " 2>&1"]
PIECES += [" \\\n"]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=7))
def test_plain_commands_are_those_that_bash_runs(tmp_path_factory, pieces):
    script = "x " + "".join(pieces)
    if (commands := plain_commands(script)) is None:
        return
    report = "command_not_found_handle() { printf '%s\\0' \"$@\"; printf '\\1'; }; PATH=/none\n"
    ran = subprocess.run(
        ["bash", "-c", report + script], capture_output=True, cwd=tmp_path_factory.mktemp("bash")
    )
    seen = [each.split("\0")[:-1] for each in ran.stdout.decode().split("\1")[:-1]]
    assert seen == [shlex.split(" ".join(words)) for words in commands]


def answering(answer, asked):
    async def approver(request):
        asked.append(request.grants)
        return answer

    return approver


@pytest.mark.parametrize("scope", ["session", "project"])
def test_a_grant_lasts_as_long_as_its_scope(agent, model, workspace, scope):
    asked = []
    writes = [call("write", path=name, content="1") for name in ("a", "b")]
    model.will(calling(shell("echo 1"), shell("echo 2 && echo 3"), *writes), "Done")
    agent.run(mode="ask", approver=answering(scope, asked))
    assert asked == [("`echo …`",), ("all edits",)] and (workspace / "b").exists()
    model.will(calling(shell("echo 4"), call("write", path="c", content="1")), "Done")
    agent.run(mode="ask")
    denied = [reply.startswith("Denied") for reply in tool_replies(model.requests[-1])]
    assert denied == [scope == "session"] * 2


def test_a_grant_does_not_beat_a_deny_rule_plan_mode_or_the_workspaces_edge(
    agent, model, workspace
):
    model.will(calling(call("write", path="a", content="1")), "Done")
    agent.run(mode="ask", approver=answering("project", []))
    for path, flags in (("b", {"deny": ["edit(b)"]}), ("c", {"mode": "plan"}), ("../d", {})):
        model.will(calling(call("write", path=path, content="1")), "Done")
        agent.run(**{"mode": "ask", **flags})
        assert not (workspace / path).exists()


def test_a_grant_from_a_sandbox_does_not_hold_without_one(home, workspace):
    grants = Grants(home, workspace)
    grants.add("project", grants.missing(command("ls"), Rules(), isolated=True))
    assert not grants.missing(command("ls"), Rules(), isolated=True)
    assert grants.missing(command("ls"), Rules(), isolated=False)


def test_revoking_trust_forgets_grants_and_an_older_file_has_none(cli, home, workspace):
    grants = Grants(home, workspace)
    grants.add("project", grants.missing(command("ls"), Rules(), isolated=True))
    cli("trust", "--revoke")
    assert grants.of("project") == []
    (path,) = home.projects.glob("*.json")
    write_files(path.parent, {path.name: json.dumps({"version": 1, "workspace": "w"})})
    assert load_decisions(home, workspace).grants == []
