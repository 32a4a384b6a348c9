"""Git that writes."""

import pytest

from rigs.script import call, calling
from tests.harness import (
    git,
    snapshot,
    write_files,
)
from tests.support.git import answering


def test_stage_commit_branch_stash_merge_and_rebase(do, repo, kind):
    replies = do(
        "switch -c feature",
        "$echo 2 > a; echo new > c",
        "add a c",
        "commit -m 'Change a'",
        "commit --amend -m 'Change a, add c'",
        "switch main",
        "$echo 2 > b",
        "stash",
        "stash pop",
        "commit -am 'Change b'",
        "switch feature",
        "rebase main",
        "switch main",
        "merge --no-ff feature",
        "branch -d feature",
        "tag -a v1 -m One",
        "$echo 3 > a; echo 3 > b",
        "stash push -m kept b",
        "add a",
        sandbox=kind,
    )
    assert not [reply for reply in replies if "exit code" in reply or "Not " in reply]
    assert repo("log", "--topo-order", "--format=%s/%an").split("\n") == [
        "Merge branch 'feature'/The User",
        "Change a, add c/The User",
        "Change b/The User",
        "First commit/Test",
    ]
    assert (repo("branch"), repo("describe"), repo("status", "-s")) == ("* main", "v1", "M  a")
    assert repo("stash", "list") == "stash@{0}: On main: kept"
    assert "error" not in repo("fsck", "--strict") and "kimi-agent: merge" in repo("reflog")


@pytest.mark.parametrize(
    "command",
    [
        "commit --amend -m Rewritten",
        "reset --hard other",
        "rebase --autostash other",
        "branch -D other",
        "branch -f other main",
        "checkout -B other main",
        "tag -f v1 other",
        "stash drop",
    ],
)
def test_forced_changes_to_existing_refs_need_approval(do, repo, workspace, command):
    repo("switch", "-c", "other")
    repo("commit", "--allow-empty", "-m", "Other")
    repo("switch", "main")
    write_files(workspace, {"a": "2\n"})
    repo("commit", "-am", "Second")
    repo("tag", "v1")
    write_files(workspace, {"b": "stashed\n"})
    repo("stash")
    write_files(workspace, {"b": "uncommitted\n"})

    def state():
        return repo("for-each-ref"), repo("status", "-sb"), snapshot(workspace, {".git"})

    before, asked = state(), []
    assert "needs approval" in do(command, allow=["git", "git(*)"])[0] and state() == before
    assert "Denied by the user" in do(command, approver=answering("no", asked))[0]
    assert state() == before
    do(command, approver=answering("once", asked))
    assert state()[0] != before[0]
    assert [(request.kind, request.subject) for request in asked] == [("git", command)] * 2


@pytest.mark.usefixtures("in_each_sandbox")
def test_push_needs_approval_and_its_hook_runs_in_the_sandbox(do, repo, workspace, tmp_path):
    remote = tmp_path / "remote.git"
    git(tmp_path, "init", "--bare", remote)
    repo("remote", "add", "origin", remote)
    hook = '#!/bin/sh\necho "$(uname -n) $1 $(cat)" > hook-saw\n[ ! -e refuse ]\n'
    write_files(workspace, {".git/hooks/pre-push": hook, "refuse": ""})
    (workspace / ".git/hooks/pre-push").chmod(0o755)
    assert '"git(push *)"' in do("push origin main")[0]
    refused, _, unknown = do(
        "push origin main", "$rm refuse", "push ./x main", allow=["git(push *)"]
    )
    assert "hook refused" in refused and "no remote named" in unknown
    assert git(remote, "for-each-ref") == ""
    asked = []
    do("push -u origin main", approver=answering("once", asked))
    assert str(remote) in asked[0].reason
    assert git(remote, "rev-parse", "main").strip() == repo("rev-parse", "main")
    saw = f"sandbox origin refs/heads/main {repo('rev-parse', 'main')} refs/heads/main {'0' * 40}\n"
    assert (workspace / "hook-saw").read_text() == saw


def test_push_is_refused_where_the_workspace_would_choose_what_the_host_runs(do, repo, tmp_path):
    repo("init", "--bare", "inside.git")
    repo("remote", "add", "inside", "./inside.git")
    repo("remote", "add", "outside", tmp_path / "remote.git")
    repo("config", "remote.outside.receivepack", "./planted")
    inside, outside = do("push inside main", "push outside main", allow=["git(push *)"])
    assert "lies in the workspace" in inside and "receivepack" in outside


def test_a_nested_repository_cannot_be_staged(do, repo):
    nested = "git init -q n && git -C n -c user.name=x -c user.email=x commit --allow-empty -qm x"
    assert "adds the nested repository n" in do(f"${nested}", "add -A")[1]
    assert repo("ls-files") == "a\nb"


@pytest.mark.usefixtures("in_each_sandbox")
def test_commit_in_a_subfolder_keeps_siblings_and_secrets(do, repo, agent, workspace):
    write_files(workspace, {"pkg/code": "1\n", "pkg/.env": "KEY=1\n", "pkg/keys/id": "1"})
    repo("add", ".")
    repo("commit", "-m", "Add pkg")
    write_files(workspace, {"pkg/new.pem": "1"})
    agent.workspace = workspace / "pkg"
    secrets = [".env", "keys/", "*.pem"]
    *_, outside = do(
        "$echo 2 > code", "add -A", "commit -am Change", "rm --sparse ../a", secrets=secrets
    )
    assert repo("show", "--name-status", "--format=%s") == "Change\n\nM\tpkg/code"
    assert "outside the workspace" in outside
    assert repo("status", "-s") == "?? pkg/new.pem" and "S " not in repo("ls-files", "-v")


def test_the_users_global_identity_and_ignore_rules_hold(do, workspace, tmp_path, monkeypatch):
    settings = '[user]\nname = "Zoë \\"Z\\" Y"\nemail = z@example.invalid\n'
    settings += f"[core]\nexcludesFile = {tmp_path}/ignore"
    write_files(tmp_path, {"gitconfig": settings, "ignore": "*.secret\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    git(workspace, "init", "-b", "main")
    do("$touch a b.secret", "add -A", "commit -m First")
    assert git(workspace, "show", "--name-only", "--format=%an").split("\n")[::2] == [
        'Zoë "Z" Y',
        "a",
    ]


def test_the_users_other_changes_still_show_afterwards(do, repo, workspace):
    do("$echo 2 > a; echo 2 > b", "commit -m Change a")
    assert repo("status", "-s") == "M b"


def test_a_branch_in_another_worktree_is_left_alone(do, repo, tmp_path):
    repo("worktree", "add", "-b", "busy", tmp_path / "busy")
    assert "checked out in another worktree" in do("switch busy")[0]
    assert repo("branch", "--show-current") == "main"


def test_commit_without_a_message_returns_at_once(do, repo):
    assert "empty commit message" in do("$echo 2 > a", "commit -a")[1]


def test_plan_mode_cannot_write_to_the_repository(do, repo):
    assert do("branch new", mode="plan")[0].startswith("Denied") and repo("branch") == "* main"


def test_a_new_repository_can_be_made_and_is_flagged(agent, model, docker, workspace):
    model.will(calling(call("git", args=["init"])), "Done")
    turn = agent.run(sandbox="docker")
    assert (workspace / ".git/HEAD").exists() and ".git" in turn.events[-1].flagged


@pytest.mark.parametrize(
    ("lock", "command"),
    [("refs/heads/main", "commit -am Change"), ("refs/stash", "stash -u"), ("HEAD", "switch -c x")],
)
@pytest.mark.extended
def test_a_locked_ref_changes_nothing(do, repo, workspace, lock, command):
    write_files(workspace, {"a": "2\n", "untracked": "1", f".git/{lock}.lock": ""})
    assert do(command)[0].startswith("Not done")
    assert (repo("status", "-sb"), repo("branch")) == ("## main\n M a\n?? untracked", "* main")


@pytest.mark.extended
def test_the_previous_branch_and_head_are_remembered(do, repo):
    do("switch -c one", "switch -c two", "switch -", "commit --allow-empty -m Mine")
    do("switch -c three", "commit --allow-empty -m Last", "reset HEAD~", "reset ORIG_HEAD")
    assert repo("log", "-1", "--format=%s") == "Last"
    assert repo("rev-parse", "--abbrev-ref", "@{-1}") == "one"


@pytest.mark.usefixtures("in_each_sandbox")
def test_hidden_files_do_not_look_changed(do, repo, agent, workspace):
    write_files(workspace, {"pkg/code": "1\n", "pkg/.env": "KEY=1\n"})
    repo("add", ".")
    repo("commit", "-m", "Add pkg")
    write_files(workspace, {"pkg/a [1].pem": "1", "pkg/code": "2\n"})
    agent.workspace = workspace / "pkg"
    status, diff, add = do("status -s", "diff --name-only", "add -A", secrets=[".env", "*.pem"])
    assert (status, diff, add) == (" M code", "pkg/code", "(no output)")


@pytest.mark.parametrize("option", ["--no-verify", "-n", "-an"])
def test_skipping_hooks_needs_approval(do, repo, option):
    skipping, plain = do(f"commit {option} --allow-empty -m x", "commit --allow-empty -m -n")
    assert "skips the repository's hooks" in skipping and plain.startswith("[main")


def test_a_sparse_checkout_is_not_widened(do, repo, workspace):
    repo("sparse-checkout", "set", "--no-cone", "a")
    assert "sparse" in do("reset --hard")[0] and not (workspace / "b").exists()


@pytest.mark.usefixtures("in_each_sandbox")
def test_a_repository_made_in_the_session_is_protected_at_once(do, workspace):
    assert "Read-only" in do("init", "$touch .git/hooks/pre-commit")[1]
