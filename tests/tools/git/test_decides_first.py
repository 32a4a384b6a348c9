"""A git command that is refused, interrupted or waiting for an answer has changed nothing."""

import os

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
from tests.support.git import add_hook


@pytest.fixture
def project(workspace):
    """`.env` and a database were once tracked, and are now ignored."""
    make_repository(workspace, {"calc.py": "1\n", "b": "1\n", ".env": "old", "db.sqlite3": "old"})
    write_files(workspace, {".gitignore": ".env\ndb.sqlite3\nnode_modules/\n", "calc.py": "2\n"})
    git(workspace, "rm", "--cached", ".env", "db.sqlite3")
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "Second")
    write_files(workspace, {".env": "A=1\n", "db.sqlite3": os.urandom(12 * 2**20)})
    return workspace


@pytest.mark.extended
def test_a_command_is_stopped_once_it_has_stored_too_much(do, project, monkeypatch):
    monkeypatch.setattr("agent.tools.git.private._MAX_TRANSFER_BYTES", 2**20)
    write_files(project, {"large": os.urandom(2**21)})
    sleep = unique_sleep()
    add_hook(project, "pre-commit", f"git add large; {sleep}")
    before = snapshot(project)
    (reply,) = do("commit --allow-empty -m Large")
    assert "nothing was changed: it adds more than 1 MiB" in reply
    assert snapshot(project) == before and not running(sleep)


def test_a_refused_reset_leaves_files_that_were_once_tracked(do, project, kind):
    before = snapshot(project)
    (reply,) = do("reset --hard HEAD~1", sandbox=kind)
    assert "nothing was changed" in reply and "needs approval" in reply
    assert snapshot(project) == before


@pytest.mark.parametrize("answer", ["no", "once"])
@pytest.mark.parametrize("meanwhile", ["edit", "stage", "commit"])
def test_what_the_user_does_while_the_question_stands_is_kept(do, project, answer, meanwhile):
    states = [snapshot(project)]

    async def approver(request):
        assert snapshot(project) == states[0]
        write_files(project, {"calc.py": "the user's\n"})
        if meanwhile != "edit":
            git(project, "add", "calc.py")
        if meanwhile == "commit":
            git(project, "commit", "-m", "The user's")
        states.append(snapshot(project))
        return answer

    (reply,) = do("reset --hard HEAD~1", approver=approver)
    assert ("Denied by the user" if answer == "no" else "meanwhile") in reply
    assert snapshot(project) == states[1]


def test_an_allowed_reset_leaves_an_unrelated_edit_and_can_be_undone(do, project, cli):
    before = snapshot(project, {".git", "b"})

    async def approver(request):
        write_files(project, {"b": "the user's\n"})
        return "once"

    do("reset --hard HEAD~1", approver=approver)
    assert [(project / name).read_text() for name in ("b", ".env")] == ["the user's\n", "old"]
    assert cli("undo", "--git", "--skip-conflicts").code == 0
    assert snapshot(project, {".git", "b"}) == before
    assert git(project, "log", "-1", "--format=%s") == "Second\n"


def test_a_refused_amend_does_not_keep_what_its_hook_reformatted(do, project):
    as_lint_staged = "unset GIT_DIR GIT_WORK_TREE; cd $(git rev-parse --show-toplevel)"
    add_hook(project, "pre-commit", f"{as_lint_staged}; echo formatted > calc.py; git add calc.py")
    before = snapshot(project)
    assert "needs approval" in do("commit --amend -m Again")[0] and snapshot(project) == before
    do("commit --allow-empty -m New")
    assert git(project, "show", "HEAD:calc.py") == (project / "calc.py").read_text()
    assert git(project, "status", "-s") == ""


def test_a_hook_finds_the_projects_dependencies_and_ignored_files(do, project, isolated_kind):
    write_files(project, {"node_modules/tool/run": "found", "calc.py": "3\n"})
    add_hook(project, "pre-commit", "cat node_modules/tool/run .env; git status -s; pwd")
    (reply,) = do("commit -am Third", sandbox=isolated_kind)
    assert reply.startswith(f"foundA=1\nM  calc.py\n{project}\n[main ")


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_an_interrupted_command_has_changed_nothing(project, cli, model, bwrap, ending):
    sleep = unique_sleep()
    add_hook(project, "post-checkout", sleep)
    before = snapshot(project)
    model.will(calling(git_call("checkout -b old HEAD~1")))
    process = cli.start("run", "Go", *cli.endpoint, "--sandbox", "bwrap")
    wait_until(lambda: running(sleep))
    getattr(process, ending)()
    process.wait()
    wait_until(lambda: not running(sleep))
    assert snapshot(project) == before


@pytest.mark.parametrize(
    "command", ["rm x.lock", "mv x.lock y", "stash", "checkout -- .", "clean -fd", "reset --hard"]
)
def test_a_rule_against_edits_binds_git(do, workspace, command):
    make_repository(workspace, {"x.lock": "1\n", "z.lock": "1\n"})
    write_files(workspace, {"z.lock": "2\n", "new/é y.lock": "1\n"})
    before = snapshot(workspace)
    assert "rule edit(*.lock)" in do(command, deny=["edit(*.lock)"])[0]
    assert snapshot(workspace) == before


@pytest.mark.extended
def test_files_end_up_as_git_itself_would_leave_them(do, workspace, tmp_path):
    """The same commands run on a twin, with no agent."""
    twin = tmp_path / "twin"
    for root in (workspace, twin):
        files = {"was-file": "1", "was-folder/a": "1", "src/a": "1", "run": "1", "é\n": "1"}
        make_repository(root, files | {".gitignore": "*.log\nbuild/\n"})
        git(root, "switch", "-c", "other")
        git(root, "rm", "-r", "was-file", "was-folder")
        write_files(root, {"was-file/a": "2", "was-folder": "2", "build/kept": "2", "é\n": "2"})
        (root / "link").symlink_to("src")
        (root / "run").chmod(0o755)
        git(root, "add", "-f", ".")
        git(root, "commit", "-m", "Other")
        git(root, "switch", "main")
        write_files(root, {"src/x.log": "mine", "build/mine": "mine", "new/file": "mine"})
        (root / "empty").mkdir()
    commands = ["switch other", "switch main", "mv src lib", "stash -u", "stash pop --index"]
    for command in [*commands, f"rm -rf {workspace}/was-folder", "clean -fdx"]:
        assert "exit code" not in (reply := do(command)[0]) and "Not done" not in reply
        git(twin, *command.replace(str(workspace), str(twin)).split())
        skipped = {".git", "empty"}  # Only `stash -u` would have removed it.
        assert snapshot(workspace, skipped) == snapshot(twin, skipped), command
        assert git(workspace, "status", "-s") == git(twin, "status", "-s")


def test_an_edit_that_kept_its_size_and_time_is_not_overwritten(do, project):
    git(project, "branch", "old", "HEAD~1")
    os.utime(project / "calc.py", (10**9 + 5, 10**9 + 5))
    git(project, "update-index", "--refresh")
    write_files(project, {"edited": "9\n"})
    os.utime(project / "edited", (10**9 + 5, 10**9 + 5))
    (project / "edited").rename(project / "calc.py")
    assert "would be overwritten" in do("switch old")[0]
    assert (project / "calc.py").read_text() == "9\n"


@pytest.mark.parametrize("folder", ["empty", "node_modules"])
def test_a_file_moves_into_a_folder_that_git_does_not_know(do, project, folder):
    write_files(project, {f"node_modules/{number}": "" for number in range(1100)})
    (project / "empty").mkdir()
    before = snapshot(project)
    refused = do(f"mv b {folder}", sandbox="none", deny=["edit(b)"])[0]
    assert "nothing was changed" in refused and snapshot(project) == before
    do(f"mv b {folder}", sandbox="none")
    assert git(project, "status", "-s") == f"R  b -> {folder}/b\n"


def test_a_hook_can_build_and_stage_ignored_files_but_never_a_link(do, project):
    write_files(project, {".git/info/exclude": "dist/\n", "dist/stale": ""})
    add_hook(project, "pre-commit", "rm -rf dist; mkdir dist; echo built > dist/o; git add -f dist")
    do("commit --allow-empty -m Built")
    assert os.listdir(project / "dist") == ["o"] and git(project, "show", ":dist/o") == "built\n"
    write_files(project, {f"node_modules/{number}": "" for number in range(1100)})
    add_hook(project, "pre-commit", "git add -f node_modules")
    assert "a hook staged node_modules" in do("commit --allow-empty -m Linked")[0]


def test_a_hook_can_use_a_submodule_and_a_repository_of_its_own(do, project, tmp_path):
    make_repository(tmp_path / "library", {"lib": "from the submodule"})
    git(project, "submodule", "add", tmp_path / "library", "vendor/sub")
    own = "unset GIT_INDEX_FILE; cd $(mktemp -d); git init -q; touch x; git add x; git ls-files"
    add_hook(project, "pre-commit", f"cat vendor/sub/lib; {own}")
    assert do("commit -m Sub")[0].startswith("from the submodulex\n[main ")
    before = snapshot(project)
    assert all("nothing was changed" in reply for reply in do("mv vendor v", "rm -f vendor/sub"))
    assert snapshot(project) == before


def test_an_amend_is_asked_about_before_a_hook_can_reach_the_real_files(do, project):
    add_hook(project, "pre-commit", f"echo formatted > {project}/calc.py")
    before = snapshot(project)
    assert "needs approval" in do("commit --amend -m Again")[0] and snapshot(project) == before


@pytest.mark.parametrize("command", ["merge", "rebase"])
def test_a_conflict_never_leaves_the_users_work_in_an_autostash(do, project, command):
    git(project, "switch", "-c", "other")
    for branch in ("other", "main"):
        git(project, "switch", branch)
        write_files(project, {"calc.py": f"{branch}\n"})
        git(project, "commit", "-am", branch)
    write_files(project, {"b": "uncommitted\n"})
    before = snapshot(project)
    assert "Stash that first" in do(f"{command} --autostash other", allow=["git(rebase *)"])[0]
    assert snapshot(project) == before
