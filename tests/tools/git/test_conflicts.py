"""A merge or rebase that stops is in the user's repository, for either side to finish."""

import os

import msgspec
import pytest

from agent.protocol.events import Notice
from tests.harness import git, snapshot, write_files
from tests.support.git import add_program, answering, commit_files

REBASE = ["git(rebase *)"]


@pytest.fixture(autouse=True)
def diverged(repo, workspace, monkeypatch):
    monkeypatch.setenv("GIT_EDITOR", "true")
    for branch, text in (("-cother", "theirs"), ("main", "ours")):
        repo("switch", branch)
        commit_files(workspace, {"a": f"{text}\n"}, text)


@pytest.fixture
def state(repo, workspace):
    commands = ("ls-files --stage", "for-each-ref", "status")
    return lambda: [snapshot(workspace, {".git"}), *(repo(*line.split()) for line in commands)]


def resolve(repo, workspace):
    write_files(workspace, {"a": "both\n"})
    repo("add", "a")


@pytest.mark.usefixtures("in_each_sandbox")
def test_the_user_finishes_the_models_merge_with_mergetool(do, repo):
    merge, status = do("merge other", "$git status -s")
    assert "CONFLICT" in merge and "merge is under way" in merge and status == "UU a"
    assert "left a git merge unfinished" in do.turn.of(Notice)[-1].text
    tool = ("-c", 'mergetool.both.cmd=cat "$LOCAL" "$REMOTE" > "$MERGED"')
    repo(*tool, "-c", "mergetool.keepBackup=false", "mergetool", "-y", "--tool=both")
    repo("commit", "--no-edit")
    assert len(repo("log", "-1", "--format=%p").split()) == 2 and repo("status", "-s") == ""
    assert repo("show", "HEAD:a") == "ours\ntheirs"
    assert repo("log", "-1", "--format=%s") == "Merge branch 'other'"


@pytest.mark.parametrize("command", ["merge", "rebase", "cherry-pick"])
def test_the_user_aborts_what_the_model_began(do, repo, state, command):
    before = state()
    assert f"{command} is under way" in do(f"{command} other", allow=REBASE)[0]
    repo(command, "--abort")
    assert state() == before


def test_the_user_goes_on_with_the_models_rebase(do, repo, workspace):
    repo("reset", "--hard", "HEAD~")
    for name, text in (("c", "before"), ("a", "ours"), ("d", "after")):
        commit_files(workspace, {name: f"{text}\n"}, text)
    do("rebase other", allow=REBASE)
    resolve(repo, workspace)
    repo("rebase", "--continue")
    assert repo("log", "-4", "--format=%s", "main") == "after\nours\nbefore\ntheirs"
    assert repo("status", "-sb") == "## main" and "error" not in repo("fsck", "--strict")


def test_the_user_goes_on_with_a_rebase_that_keeps_merges(do, repo, workspace):
    repo("switch", "-c", "side", "HEAD~")
    commit_files(workspace, {"c": "1\n"}, "side")
    repo("switch", "main")
    repo("merge", "side")
    do("rebase --rebase-merges other", allow=REBASE)
    resolve(repo, workspace)
    repo("rebase", "--continue")
    assert len(repo("log", "-1", "--format=%p", "main").split()) == 2


def test_the_user_goes_on_with_several_cherry_picks(do, repo, workspace):
    repo("switch", "other")
    commit_files(workspace, {"c": "1\n"}, "later")
    repo("switch", "main")
    do("cherry-pick -x ..other")
    resolve(repo, workspace)
    repo("cherry-pick", "--continue")
    assert repo("log", "-3", "--format=%s") == "later\ntheirs\nours"


def test_a_conflict_is_resolved_across_a_resume(do, repo):
    do("merge other")
    do("$echo both > a", "add a", "merge --continue", again=True)
    assert len(repo("log", "-1", "--format=%p").split()) == 2 and repo("status", "-s") == ""
    assert not [notice for notice in do.turn.of(Notice) if "unfinished" in notice.text]


def test_a_conflicting_rebase_asks_once_before_it_keeps_anything(do, repo, state):
    before, asked = state(), []
    assert "needs approval" in do("rebase other")[0] and state() == before
    do("rebase other", approver=answering("once", asked))
    do("$echo both > a", "add a", "rebase --continue", again=True)
    assert len(asked) == 1 and repo("log", "--format=%s") == "ours\ntheirs\nFirst commit"
    assert repo("status", "-sb") == "## main" and repo("rev-parse", "@{-1}") == repo(
        "rev-parse", "other"
    )


def test_the_model_goes_on_from_what_the_user_has_resolved(do, repo, workspace):
    do("merge other")
    resolve(repo, workspace)
    do("commit --no-edit", again=True)
    assert repo("show", "HEAD:a") == "both" and repo("rev-parse", "HEAD^2")


def test_the_users_own_merge_is_left_to_them(do, repo, workspace):
    with pytest.raises(Exception, match="merge"):
        repo("merge", "other")
    ending = ("commit -m Mine", "merge --abort", "reset --hard", "stash")
    _, _, *refusals = do("$echo both > a", "add a", *ending)
    assert all("the user has a merge or rebase under way" in refusal for refusal in refusals)
    assert (workspace / ".git/MERGE_HEAD").exists() and repo("status", "-s") == "M  a"


@pytest.mark.extended
@pytest.mark.parametrize("option", ["--merge", "--apply"])
def test_the_model_stages_in_the_users_own_rebase(do, repo, option):
    with pytest.raises(Exception, match="rebase"):
        repo("rebase", option, "other")
    _, added, refused = do("checkout --theirs a", "add a", "rebase --continue")
    assert added == "(no output)" and "the user has a merge or rebase under way" in refused
    repo("rebase", "--continue")
    assert repo("log", "--format=%s", "main") == "ours\ntheirs\nFirst commit"


@pytest.mark.parametrize("option", ["--exec 'touch ran'", "--apply", "--update-refs"])
def test_no_step_that_runs_a_program_or_moves_other_branches_is_handed_over(
    do, repo, state, option
):
    repo("branch", "also")
    before = state()
    assert "must not take" in do(f"rebase {option} other", allow=REBASE)[0] and state() == before


@pytest.mark.parametrize(
    ("name", "line"), [("git-rebase-todo", "x touch ran"), ("strategy", "../planted")]
)
def test_a_hook_cannot_plant_a_step_for_the_users_git(do, repo, state, workspace, name, line):
    file = f"$(git rev-parse --git-path rebase-merge)/{name}"
    add_program(workspace / "hooks/post-index-change", f'echo "{line}" >> "{file}"; true')
    repo("config", "core.hooksPath", "hooks")
    before = state()
    assert "must not take" in do("rebase other", allow=REBASE)[0] and state() == before


@pytest.mark.parametrize("command", ["merge", "rebase"])
def test_undo_ends_an_unfinished_operation_and_redo_brings_it_back(do, cli, state, command):
    before = state()
    do(f"{command} other", allow=REBASE)
    after = state()
    assert f"removed  the unfinished {command}" in cli("undo").stdout and state() == before
    assert cli("redo").code == 0 and state() == after


@pytest.mark.extended
@pytest.mark.parametrize("command", ["merge", "rebase"])
def test_undo_ends_an_operation_and_leaves_the_commit_before_it(do, repo, cli, state, command):
    before = state()
    do("commit --allow-empty -m Mine", f"{command} other", allow=REBASE)
    after = state()
    assert cli("undo").code == 0 and repo("status", "-sb") == "## main"
    assert repo("log", "-1", "--format=%s") == "Mine" and state()[0] == before[0]
    assert cli("redo").code == 0 and state() == after
    assert cli("undo").code == cli("undo", "--git").code == 0 and state() == before


@pytest.mark.extended
@pytest.mark.parametrize("command", ["merge", "rebase"])
def test_undo_git_goes_back_into_a_finished_operation(do, cli, state, command):
    before = state()
    do(f"{command} other", allow=REBASE)
    stopped = state()
    do("$echo both > a", "add a", f"{command} --continue", again=True)
    assert cli("undo", "--git").code == 0 and state() == stopped
    assert cli("undo").code == 0 and state() == before


@pytest.mark.extended
def test_undoing_a_finished_merge_leaves_the_users_next_rebase(do, repo, cli, state, workspace):
    do("merge other")
    resolve(repo, workspace)
    do("commit --no-edit", again=True)
    with pytest.raises(Exception, match="rebase"):
        repo("rebase", "other")
    before = state()
    assert "you have a merge or rebase under way" in cli("undo").stderr and state() == before


@pytest.fixture
def kept(do, repo, home, agent, workspace):
    """The git folder of a merge that the last release kept private."""
    do("status")
    (storage,), session = home.environments.glob("*/git"), agent.log_path.stem
    refs = {f"refs/heads/{name}": repo("rev-parse", name) for name in ("main", "other")}
    index = {os.fsencode(n): [f"100644 {repo('rev-parse', f':{n}')} 0".encode()] for n in "ab"}
    start = {"head": "refs/heads/main", "refs": refs, "stash": []}
    note = {"command": ["merge", "other"], "start": start, "index": index, "operation": "merge"}
    storage.with_name(f"git-{session}").write_bytes(msgspec.msgpack.encode(note))
    git(storage, "clone", "--mirror", "--shared", workspace, session)
    kept = (f"--git-dir={storage / session}", f"--work-tree={workspace}")
    repo(*kept, "config", "core.bare", "false")
    repo(*kept, "reset")
    with pytest.raises(Exception, match="merge"):
        repo(*kept, "merge", "other")
    return storage / session


def test_a_merge_that_the_last_release_kept_private_is_handed_over(do, repo, kept):
    assert do("status -s", "$echo both > a", "commit -am Merged", again=True)[0] == "UU a"
    assert repo("rev-parse", "HEAD^2") == repo("rev-parse", "other") and not kept.exists()


@pytest.mark.extended
def test_one_that_cannot_be_handed_over_is_not_deleted(do, repo, kept):
    (kept / "MERGE_AUTOSTASH").write_text(repo("rev-parse", "HEAD"))
    refused, status = do("status -s", "status -s", again=True)
    assert str(kept) in refused and (kept / "MERGE_AUTOSTASH").exists() and status == " M a"
