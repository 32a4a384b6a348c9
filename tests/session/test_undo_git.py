"""Undo gives back the index and the stash, and with --git, commits and branch moves."""

import pytest

from tests.harness import git, make_repository, snapshot, write_files


@pytest.fixture
def repo(workspace):
    make_repository(workspace, {"a": "1\n", "b": "1\n"})
    return lambda *arguments: git(workspace, *arguments).strip()


@pytest.fixture
def state(repo, workspace):
    commands = ("ls-files --stage", "for-each-ref", "stash list --format=%H%gs", "status -sb")
    return lambda: [snapshot(workspace, {".git"}), *(repo(*line.split()) for line in commands)]


def stash(repo, workspace, *texts):
    for text in texts:
        write_files(workspace, {"b": f"{text}\n"})
        repo("stash", "push", "-m", text)


def test_the_index_and_a_popped_stash_come_back_even_after_gc(
    do, repo, state, cli, workspace, kind
):
    stash(repo, workspace, "older", "newer")
    write_files(workspace, {"a": "staged\n"})
    repo("add", "a")
    write_files(workspace, {"a": "edited again\n"})
    before = state()
    prefix = "$git " if kind == "none" else ""
    do(f"{prefix}reset --hard", f"{prefix}stash pop", sandbox=kind)
    after = state()
    repo("reflog", "expire", "--expire-unreachable=now", "HEAD")
    repo("gc", "--prune=now")
    undone = cli("undo").stdout
    assert "restored the index, for 1 file" in undone and "the stash 'On main: newer'" in undone
    assert state() == before and repo("show", ":a") == "staged"
    assert cli("redo").code == 0 and state() == after


@pytest.mark.parametrize(
    "steps",
    [
        ["stash drop stash@{1}"],
        ["stash drop stash@{2}", "stash drop"],
        ["stash clear"],
        ["$echo 2 > a", "stash", "stash drop stash@{2}"],
    ],
)
def test_dropped_stashes_return_to_their_places(do, repo, state, cli, workspace, steps):
    stash(repo, workspace, "one", "two", "three")
    before = state()
    do(*steps, allow=["git(stash drop*)", "git(stash clear)"])
    after = state()
    assert cli("undo").code == 0 and state() == before != after
    assert cli("redo").code == 0 and state() == after


def test_what_the_user_staged_since_is_a_conflict_and_is_saved(do, repo, state, cli, workspace):
    do("$echo 2 > a", "add a")
    write_files(workspace, {"a": "staged by the user\n", "b": "2\n"})
    repo("add", ".")
    write_files(workspace, {"a": "2\n"})
    before, refused = state(), cli("undo")
    assert refused.code == 1 and "Staged since: a." in refused.stderr and state() == before
    assert cli("undo", "--force").code == 0 and repo("status", "-s") == "M  b"
    assert cli("redo").code == 0 and state() == before


def test_undo_git_takes_back_commits_branches_and_tags(do, repo, state, cli, kind):
    repo("branch", "old")
    before = state()
    steps = ("switch -c work", "$echo 2 > a", "commit -am Work", "tag v1", "branch -D old")
    do(*steps, allow=["git(branch -D *)"], sandbox=kind)
    after = state()
    assert "removed  the branch work" in cli("undo", "--git").stdout and state() == before
    assert cli("redo").code == 0 and state() == after
    assert "`undo --git` takes them back" in cli("undo").stdout and state()[2] == after[2]
    assert cli("undo", "--git").code == 0 and state() == before


@pytest.mark.parametrize(
    ("since", "cause"),
    [
        ("commit --allow-empty -m Mine", "main has moved since"),
        ("branch mine", "mine builds on its commits"),
        ("push origin main", "main was pushed"),
        ("push origin main:review", "pushed to origin/review"),
    ],
)
def test_undo_git_leaves_what_was_pushed_or_built_on(do, repo, state, cli, tmp_path, since, cause):
    git(tmp_path, "init", "--bare", "remote.git")
    repo("remote", "add", "origin", tmp_path / "remote.git")
    do("$echo 2 > a", "commit -am Work")
    repo(*since.split())
    before, refused = state(), cli("undo", "--git")
    assert refused.code == 1 and cause in refused.stderr and "git revert" in refused.stderr
    assert state() == before


def test_a_push_that_leaves_no_trace_in_the_repository_counts_too(do, repo, cli, tmp_path):
    git(tmp_path, "init", "--bare", "remote.git")
    repo("remote", "add", "origin", tmp_path / "remote.git")
    do("tag v1", "push origin v1", allow=["git(push *)"])
    assert "v1 was pushed" in cli("undo", "--git").stderr


@pytest.mark.extended
def test_a_locked_index_stops_undo_before_any_file_changes(do, repo, cli, workspace):
    do("$echo 2 > a", "add a")
    (workspace / ".git/index.lock").touch()
    refused = cli("undo")
    assert refused.code == 2 and "index.lock" in refused.stderr
    assert (workspace / "a").read_text() == "2\n" and repo("show", ":a") == "2"


def test_undo_stages_no_revert_of_what_the_user_has_committed(do, repo, cli):
    do("$echo 2 > a", "add a")
    repo("commit", "-m", "Mine")
    assert cli("undo").code == 0 and repo("diff", "--cached") == ""


def test_undo_git_completes_several_plain_undos(do, state, cli):
    before = state()
    do("$echo 2 > a", "commit -am One")
    do("$echo 3 > a", "commit -am Two")
    after = state()
    assert [cli(*line.split()).code for line in ["undo"] * 2 + ["undo --git"] * 2] == [0] * 4
    assert state() == before
    assert cli("redo").code == cli("redo").code == 0 and state() == after
