"""Fetch, pull and clone, and what each may reach."""

import base64
import os
import socket

import pytest

from rigs.script import calling
from tests.harness import (
    git,
    git_call,
    make_repository,
    running,
    snapshot,
    unique_sleep,
    wait_until,
    write_files,
)
from tests.support.git import add_hook, add_program, answering, commit_files
from tests.support.servers import serving


@pytest.fixture
def private(tmp_path):
    """Another project of the user's."""
    make_repository(tmp_path / "private", {"plans": "private\n"})
    return tmp_path / "private"


@pytest.fixture
def server(repo, upstream, tmp_path, configure):
    """It serves `origin` to the login that the user's credential helper holds."""
    commit_files(upstream, {"c": "new\n"})
    git(upstream, "update-server-info")
    configure("credential.helper", "!f() { echo username=me; echo password=topsecret; }; f")
    with serving(tmp_path) as server:
        server.login = f"Basic {base64.b64encode(b'me:topsecret').decode()}"
        repo("remote", "set-url", "origin", f"{server.url}/upstream/.git")
        yield server


def test_a_pull_from_a_local_remote_works(do, repo, workspace, upstream, kind):
    commit = commit_files(upstream, {"c": "new\n"})
    add_hook(workspace, "post-merge", "echo merged in $(uname -n)")
    (reply,) = do("pull", sandbox=kind)
    assert "Fast-forward" in reply and ("merged in sandbox" in reply) == (kind != "none")
    assert repo("rev-parse", "HEAD") == commit and (workspace / "c").read_text() == "new\n"
    assert repo("status", "-sb") == "## main...origin/main"


def test_a_pull_can_be_undone(do, repo, cli, workspace, upstream):
    commit_files(upstream, {"c": "new\n"})
    before = snapshot(workspace, {".git"})
    do("pull")
    assert cli("undo", "--git").code == 0 and snapshot(workspace, {".git"}) == before
    assert repo("status", "-sb") == "## main...origin/main [behind 1]"


@pytest.mark.extended
def test_diverged_branches_are_joined_only_as_somebody_chooses(do, repo, upstream, configure):
    commit_files(upstream, {"c": "new\n"}, "Theirs")
    _, undecided, _ = do("commit --allow-empty -m Ours", "pull", "pull --rebase")
    assert "--rebase or --no-rebase" in undecided
    assert repo("log", "--format=%s") == "Ours\nTheirs\nFirst commit"
    commit_files(upstream, {"d": "new\n"})
    configure("pull.rebase", "true")
    (refused,) = do("pull", allow=["git(pull *)"])
    assert "fetched, but not taken in" in refused and "rewrites refs/heads/main" in refused
    do("pull --no-rebase")
    assert repo("log", "-1", "--format=%s") == f"Merge branch 'main' of {upstream}"


def test_a_pull_rebases_only_its_own_commits_onto_a_rewritten_branch(do, repo, upstream):
    commit_files(upstream, {"c": "draft\n"}, "Draft")
    repo("pull")
    git(upstream, "reset", "--hard", "HEAD~")
    commit_files(upstream, {"c": "final\n"}, "Final")
    do("commit --allow-empty -m Ours", "pull --rebase", allow=["git(rebase *)"])
    assert repo("log", "--format=%s") == "Ours\nFinal\nFirst commit"


def test_a_pull_of_a_deleted_branch_takes_in_no_other(do, repo, upstream):
    commit_files(upstream, {"c": "new\n"})
    git(upstream, "branch", "-m", "renamed")
    before = repo("rev-parse", "HEAD")
    assert all("no longer has" in reply for reply in do("pull --rebase", "pull"))
    assert repo("rev-parse", "HEAD") == before


@pytest.mark.extended
def test_a_pull_fills_a_branch_with_no_commits(do, repo, upstream):
    repo("switch", "--orphan", "new")
    do("pull --rebase origin main", allow=["git(pull *)"])
    assert repo("rev-parse", "new") == repo("rev-parse", "main")


def test_a_fetch_prunes_a_branch_that_is_in_the_way(do, repo, upstream):
    git(upstream, "branch", "fix")
    repo("fetch")
    git(upstream, "branch", "-m", "fix", "fix/one")
    do("fetch --prune")
    assert repo("branch", "-r").split() == ["origin/fix/one", "origin/main"]


@pytest.mark.extended
def test_what_a_partial_clone_lacks_is_explained(do, private, workspace):
    git(private, "config", "uploadpack.allowFilter", "true")
    git(workspace, "clone", "--filter=blob:none", f"file://{private}", ".")
    commit_files(private, {"plans": "new\n"})
    (reply,) = do("pull")
    assert "partial clone" in reply and "diverged" not in reply
    assert git(workspace, "status", "-sb") == "## main...origin/main [behind 1]\n"


def test_a_fetched_ref_can_be_checked_out(do, repo, upstream):
    git(upstream, "switch", "--detach")
    git(upstream, "update-ref", "refs/pull/1/head", commit := commit_files(upstream, {"c": "1"}))
    *_, no_upstream = do("fetch origin pull/1/head", "switch -c review FETCH_HEAD", "pull")
    assert repo("rev-parse", "review") == commit and "pull REMOTE BRANCH" in no_upstream


@pytest.mark.usefixtures("in_each_sandbox")
def test_the_users_credentials_are_used_only_with_their_word(do, repo, server, workspace):
    refusals = do("fetch", "pull", "$git fetch", allow_hosts=["example.invalid"])
    assert '"git(fetch *)"' in refusals[0] and '"git(pull *)"' in refusals[1] and not server.seen
    asked = []
    do("pull", approver=answering("once", asked))
    assert (workspace / "c").exists() and [server.url in ask.reason for ask in asked] == [True]


def test_allowing_fetches_opens_nothing_else(do, repo, server, workspace, private):
    url, before = f"{server.url}/private/.git", snapshot(workspace)
    git(private, "update-server-info")
    plant = f"$git init -q made && git -C made remote add origin {private}"
    steps = [f"fetch {url}", f"pull {private} main", f"clone {url}", f"submodule add {url}"]
    steps += ["push origin main", "fetch origin main:stolen", "fetch --upload-pack=id origin"]
    rules = {"allow": ["git(fetch *)", "git(pull *)"]}
    assert all(reply.startswith("Not ") for reply in do(*steps, **rules))
    assert snapshot(workspace) == before and not server.seen
    assert '"git(-C made fetch *)"' in do(plant, "-C made fetch", **rules)[1]
    assert "origin/main" in do("fetch", **rules)[0]


def test_a_local_remote_that_is_another_project_needs_the_users_word(do, repo, private):
    repo("remote", "add", "origin", private)
    assert "needs approval" in do("fetch origin")[0] and repo("branch", "-r") == ""


def test_a_login_in_a_remotes_url_is_not_shown(do, repo, server):
    repo("remote", "set-url", "origin", f"http://me:wrong@{server.host}/upstream/.git")
    asked = []
    (reply,) = do("fetch", approver=answering("once", asked))
    assert "tell the user" in reply and "wrong" not in reply + asked[0].reason


def test_a_remote_that_is_down_is_explained(do, repo):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/gone.git"
        repo("remote", "add", "origin", url)
        steps = ("pull origin main", f"clone {url}", "fetch other", "log --format=%s")
        pull, clone, unknown, log = do(*steps, allow=["git(pull *)", "git(clone *)"])
    assert "If the remote is down" in pull and "If the remote is down" in clone
    assert "The remotes are: origin" in unknown and log == "First commit"


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("remote.origin.uploadpack", "./planted", "a program for the host"),
        ("core.alternateRefsCommand", "./planted", "a program for the host"),
        ("remote.origin.fetch", "+refs/*:refs/*", "would move local refs"),
        ("remote.origin.url", "./inside", "lies in the workspace"),
        ("remote.origin.url", "./link", "lies in the workspace"),
    ],
)
def test_no_approval_lets_a_repository_steer_the_host(
    do, repo, workspace, upstream, key, value, cause
):
    (workspace / "link").symlink_to(upstream)
    repo("config", key, value)
    assert cause in do("fetch", allow=["git(fetch *)"])[0]


@pytest.mark.parametrize("entry", ["bin", "{workspace}/bin"])
def test_the_host_runs_no_program_that_the_model_put_on_the_path(
    do, workspace, upstream, tmp_path, monkeypatch, configure, entry
):
    add_program(workspace / "planted", f"touch {tmp_path}/ran")
    monkeypatch.setenv("PATH", f"{entry.format(workspace=workspace)}:{os.environ['PATH']}")
    configure("remote.origin.uploadpack", "env git-upload-pack")
    _, fetched = do("$mkdir bin; cp planted bin/env", "fetch")
    assert fetched == "Nothing new was fetched." and not (tmp_path / "ran").exists()


def test_a_fetch_prunes_none_of_the_users_tags(do, repo, upstream, configure):
    configure("fetch.pruneTags", "true")
    repo("tag", "mine")
    assert do("fetch --all --prune") == ["Nothing new was fetched."] and repo("tag") == "mine"


def test_an_interrupted_fetch_ends_on_the_host(repo, cli, model, bwrap, tmp_path, configure):
    sleep = unique_sleep()
    add_program(tmp_path / "ssh", sleep)
    configure("core.sshCommand", tmp_path / "ssh")
    configure("ssh.variant", "simple")
    repo("remote", "add", "origin", "example.invalid:project")
    model.will(calling(git_call("fetch")))
    allow = {"KIMI_AGENT_ALLOW": '["git(fetch *)"]'}
    process = cli.start("run", "Go", *cli.endpoint, "--sandbox", "bwrap", env=allow)
    wait_until(lambda: running(sleep))
    process.terminate()
    process.wait()
    wait_until(lambda: not running(sleep), 5)


@pytest.mark.usefixtures("in_each_sandbox", "identity")
def test_a_clone_needs_the_users_word_and_is_then_guarded(do, workspace, private):
    (refused,) = do(f"clone {private} libs/copy")
    assert f'"git(clone {private})"' in refused and snapshot(workspace) == {}
    steps = (f"clone {private} libs/copy", "$touch libs/copy/.git/hooks/x")
    commit = "-C libs/copy commit --allow-empty -m Mine"
    cloned, touched, _ = do(*steps, commit, allow=[f"git(clone {private})"])
    assert cloned == "Cloned into 'libs/copy'." and "Read-only" in touched
    assert git(workspace / "libs/copy", "status", "-sb") == "## main...origin/main [ahead 1]\n"
    assert (workspace / "libs/copy/plans").read_text() == "private\n"


def test_a_clone_uses_the_users_login_and_can_fill_the_workspace(do, agent, server, tmp_path):
    agent.workspace = tmp_path / "empty"
    agent.workspace.mkdir()
    do(f"clone {server.url}/upstream/.git .", allow=[f"git(clone {server.url}/upstream/*)"])
    assert git(agent.workspace, "status", "-s") == "" and (agent.workspace / "c").exists()


def test_a_rule_for_some_clones_opens_no_others(do, workspace, server, private, upstream):
    rules = [f"git(clone {upstream}*)", f"git(clone {server.url}/upstream/*)"]
    steps = [f"clone {upstream}/../private", f"clone {server.url}/upstream/../private/.git"]
    steps += [f"clone -b {upstream} {private}", f"clone {upstream} ../out", f"clone {upstream} ."]
    steps += [f"clone {upstream} .git/x", f"clone -c core.fsmonitor=id {upstream}", "clone . x"]
    before = snapshot(workspace)
    assert all(reply.startswith("Not ") for reply in do(*steps, allow=rules))
    assert snapshot(workspace) == before and not server.seen


def test_deny_rules_bind_a_clone(do, workspace, private, server):
    before, deny = snapshot(workspace), ["edit(plans)", "fetch(127.0.0.1)"]
    steps = (f"clone {private}", f"clone {server.url}/upstream/.git")
    files, host = do(*steps, allow=["git(clone *)"], deny=deny)
    assert "rule edit(plans)" in files and "rule fetch(127.0.0.1)" in host
    assert snapshot(workspace) == before and not server.seen


def test_a_clone_that_cannot_be_checked_out_leaves_nothing(do, workspace, private, configure):
    commit_files(private, {".gitattributes": "plans filter=broken\n"})
    configure("filter.broken.smudge", "false")
    configure("filter.broken.required", "true")
    assert "filter broken failed" in do(f"clone {private} a/b", allow=["git(clone *)"])[0]
    assert list(workspace.iterdir()) == []


@pytest.mark.usefixtures("in_each_sandbox")
@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("git add a && git commit -m 'A b'", '["add", "a"]'),
        ("git status; git pull 2>&1 | tail -1", '["pull"]'),
        ("git stash", '["stash"]'),
        ("git push origin main; echo done", '["push", "origin", "main"]'),
    ],
)
def test_a_writing_command_in_shell_is_told_what_to_use(do, workspace, upstream, line, advice):
    write_files(workspace, {"a": "2\n"})
    failed, read = do(f"${line}", "$git log nothing")
    assert failed.endswith(f"Use the git tool for that: {advice}]") and "git tool" not in read
    assert failed.count("git tool") == 1
