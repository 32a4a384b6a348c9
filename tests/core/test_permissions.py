import os

import pytest

from agent.config.layers import load_settings
from agent.core.rules import Rules, consenting_rule
from rigs.script import call, calling
from tests.harness import shell, tool_replies, write_files

PROJECT_FILE = ".kimi-agent/config.toml"


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        ("pytest", True),
        ("pytest -q 'a b' 2>&1 | tail -5", True),
        ("pytest; rm x", False),
        ("pytest\nrm x", False),
        ("pytest & rm x", False),
        ("pytest $(rm x)", False),
        ('pytest "`rm x`"', False),
        ("pytest > a.py", False),
        ("pytest # '\nrm x # '", False),
        ("PATH=. pytest", False),
        ("pytest-other", False),
    ],
)
def test_an_allow_rule_must_cover_every_command(command, allowed):
    assert Rules(allow=["shell(pytest *)", "shell(tail *)"]).allows("shell", command) == allowed


@pytest.mark.parametrize(
    ("tool", "subject", "denied"),
    [
        ("shell", "cd x && rm -rf y", True),
        ("shell", "A=1 sudo /bin/rm  -rf y", True),
        ("shell", "echo $(rm -rf y)", True),
        ("shell", "echo 'rm -rf y'", False),
        ("shell", "git stash drop", True),
        ("git", "stash drop", True),
        ("git", "status", False),
        ("write", "deep/uv.lock", True),
        ("edit", "vendor/a/b.c", True),
        ("read", "uv.lock", False),
    ],
)
def test_a_deny_rule_needs_to_match_only_one(tool, subject, denied):
    rules = Rules(deny=["shell(rm -rf *)", "git(stash *)", "edit(*.lock)", "write(./vendor/)"])
    assert bool(rules.denied_by(tool, subject)) == denied


def test_rules_judge_the_real_path_and_deny_beats_allow(agent, model, workspace):
    write_files(workspace, {"src/frozen.py": ""})
    (workspace / "src/link").symlink_to("../outside-src")
    paths = ["src/new.py", "src/../other.py", "src/link", f"{workspace}/src/frozen.py"]
    model.will(calling(*(call("write", path=path, content="x") for path in paths)), "Done")
    agent.run(mode="ask", allow=["edit(src/**)"], deny=["edit(frozen.py)"])
    replies = tool_replies(model.requests[-1])
    assert [reply.split()[0] for reply in replies] == ["Created", "Denied:", "Denied:", "Denied"]
    assert "edit(frozen.py)" in replies[-1] and os.listdir(workspace) == ["src"]


def test_always_is_asked_once_for_the_same_call(agent, model):
    asked = []

    async def approver(request):
        asked.append(request.subject)
        return "always"

    model.will(calling(shell("true"), shell("true"), shell("pwd")), "Done")
    agent.run(mode="ask", approver=approver)
    assert asked == ["true", "pwd"]


def test_secret_paths_are_hidden_from_every_tool(agent, model, workspace, kind):
    secrets = dict.fromkeys((".env", "a/b/id.pem", "keys/k", "denied"), "dummy-secret")
    write_files(workspace, secrets)
    (workspace / "alias").symlink_to(".env")
    calls = [call("read", path=path) for path in [*secrets, "alias"]]
    calls += [call("search", pattern="dummy"), call("write", path=".env", content="")]
    if kind != "none":
        calls.append(
            shell("mv a z; mv .env x; ln .env y; grep -r dummy .; cat .env; rm -rf * .env")
        )
    model.will(calling(*calls), "Done")
    agent.run(sandbox=kind, secrets=["./.env", "*.pem", "keys/"], deny=["read(denied)"])
    assert b"dummy-secret" not in model.requests[-1].raw
    assert {name: (workspace / name).read_text() for name in secrets} == secrets


def test_an_untrusted_project_can_only_add_restrictions(home, workspace):
    write_files(home.config, {"config.toml": 'deny = ["shell(rm *)"]\nmode = "plan"'})
    write_files(workspace, {PROJECT_FILE: 'deny = ["git"]\nsecrets = [".env"]\nmode = "ask"'})
    settings = load_settings(home, workspace).settings
    assert (settings.deny, settings.secrets) == (("shell(rm *)", "git"), (".env",))
    assert settings.mode == "plan"


def test_trust_lasts_until_the_settings_change(cli, home, workspace):
    def hosts():
        return load_settings(home, workspace, {"allow_hosts": ["b.invalid"]}).settings.allow_hosts

    assert "needs no trust" in cli("trust").stdout
    write_files(workspace, {PROJECT_FILE: 'allow_hosts = ["a.invalid"]'})
    assert hosts() == ("b.invalid",)
    assert 'allow_hosts = ["a.invalid"]' in cli("trust").stdout
    assert hosts() == ("a.invalid", "b.invalid")
    write_files(workspace, {".kimi-agent/Dockerfile": "FROM scratch"})
    assert hosts() == ("b.invalid",)
    cli("trust")
    cli("trust", "--revoke")
    assert hosts() == ("b.invalid",)


@pytest.mark.parametrize(
    ("command", "everyday"),
    [
        ("commit -m 'x y' --amend", "git(commit *)"),
        ("checkout -B main other", "git(checkout *)"),
        ("push -f origin main", "git(push *)"),
        ("push origin +main", "git(push *)"),
        ("push origin main", "git(*)"),
        ("stash drop", "git(stash *)"),
        ("branch -m a b", "git(branch *)"),
    ],
)
def test_consent_must_spell_out_what_forces(command, everyday):
    assert not Rules([everyday]).consents_to(command)
    assert Rules([consenting_rule(command)]).consents_to(command)


def test_a_rule_may_name_a_whole_path(workspace):
    assert Rules(deny=[f"edit({workspace}/a/*)"], workspace=workspace).denied_by("edit", "a/b")


def test_a_secret_that_is_saved_anew_or_appears_stays_hidden(
    agent, model, workspace, isolated_kind
):
    write_files(workspace, {".env": "dummy-secret"})

    async def save_like_an_editor(request):
        if request.subject == "true":
            write_files(workspace, {"new": "dummy-secret", "late.pem": "dummy-secret"})
            (workspace / "new").rename(workspace / ".env")
        return "once"

    model.will(calling(shell("true"), shell("cat .env late.pem; echo ran")), "Done")
    agent.run(
        sandbox=isolated_kind, mode="ask", secrets=[".env", "*.pem"], approver=save_like_an_editor
    )
    reply = tool_replies(model.requests[-1])[1]
    assert "ran" in reply and "dummy-secret" not in reply


def test_the_agent_cannot_remove_the_projects_restrictions(agent, model, workspace, isolated_kind):
    write_files(workspace, {PROJECT_FILE: 'secrets = [".env"]'})
    model.will(calling(shell("rm -rf .kimi-agent; mv .kimi-agent x")), "Done")
    agent.run(sandbox=isolated_kind)
    assert (workspace / PROJECT_FILE).exists()


@pytest.mark.extended
def test_tests_can_be_run_in_plan_mode(agent, model, workspace, docker):
    files = {"pytest.ini": "[pytest]\nfilterwarnings = error", "test_a.py": "def test_a(): pass"}
    write_files(workspace, files)
    model.will(calling(shell("pytest -q")), "Done")
    agent.run(sandbox="docker", mode="plan")
    assert "1 passed in" in tool_replies(model.requests[-1])[0]
