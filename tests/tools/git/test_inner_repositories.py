"""`-C`, and submodules."""

import asyncio

import pytest

from agent.tools.git.private import PrivateFolder
from rigs.script import calling
from tests.harness import git, git_call, make_repository, say, snapshot, write_files
from tests.support.git import add_program, answering, commit_files

pytestmark = pytest.mark.usefixtures("identity")
UPDATE = ["git(submodule update *)"]


@pytest.fixture
def lib(repo, workspace):
    commit_files(workspace, {".gitignore": "lib/\n"})
    make_repository(workspace / "lib", {"a.txt": "1\n"})
    return lambda *arguments: git(workspace / "lib", *arguments).strip()


def test_an_inner_repository_is_worked_on_and_the_outer_left_alone(do, lib, workspace, kind):
    outer = snapshot(workspace / ".git")
    steps = ("$echo 2 > lib/a.txt", "-C lib add a.txt", "-C lib commit -m Second")
    *_, log = do(*steps, "-C lib log --format=%s", sandbox=kind)
    assert log == "Second\nFirst commit" and lib("status", "-s") == ""
    assert snapshot(workspace / ".git") == outer


def test_a_subfolder_of_the_same_repository_can_be_named(do, repo, workspace):
    write_files(workspace, {"src/c": "1\n", "src/d": "1\n", "e": "1\n"})
    do("-C src add c", f"-C {workspace} -C src mv c moved", "-C src clean -f")
    assert repo("status", "-s") == "A  src/moved\n?? e"


def test_undo_covers_an_inner_repository(do, lib, cli, workspace):
    write_files(workspace, {"lib/a.txt": "staged\n"})
    lib("add", "a.txt")
    write_files(workspace, {"lib/a.txt": "edited\n"})
    do("-C lib reset --hard", "-C lib commit --allow-empty -m Mine", "tag v1")
    assert "restored the index, for 1 file, in lib" in cli("undo").stdout
    assert (lib("show", ":a.txt"), lib("status", "-s")) == ("staged", "MM a.txt")
    assert cli("undo", "--git").code == 0 and lib("log", "--format=%s") == "First commit"
    assert git(workspace, "tag") == ""
    assert cli("redo").code == 0 and lib("log", "-1", "--format=%s") == "Mine"


def test_rules_and_secrets_hold_in_an_inner_repository(do, lib, workspace):
    write_files(workspace, {"lib/.env": "KEY=1\n"})
    before = snapshot(workspace)
    steps = ("-C lib rm a.txt", "-C lib tag v1", "$git -C lib tag v1", "-C lib commit --amend -m x")
    rules = {"deny": ["edit(/lib/a.txt)", "git(tag *)"], "allow": ["git(commit *--amend*)"]}
    edit, tag, shell, amend, _ = do(*steps, "-C lib add -A", secrets=[".env"], **rules)
    assert "rule edit(/lib/a.txt)" in edit and "rule git(tag *)" in tag and "rule git" in shell
    assert '"git(-C lib commit *--amend*)"' in amend and snapshot(workspace) == before
    do("-C lib commit --amend -m Again", allow=["git(-C lib commit *--amend*)"])
    assert lib("log", "--format=%s") == "Again"


def test_nothing_outside_the_workspace_can_be_written_to(do, workspace, tmp_path, kind):
    make_repository(tmp_path / "outside", {"a": "1\n"})
    (workspace / "link").symlink_to(tmp_path / "outside")
    replies = do("-C ../outside tag v1", "-C link tag v1", "-C missing tag v1", sandbox=kind)
    assert all("not a folder in the workspace" in reply for reply in replies)
    assert "in no repository" in do("tag v1")[0] and git(tmp_path / "outside", "tag") == ""


@pytest.mark.usefixtures("in_each_sandbox")
def test_a_repository_in_an_added_folder_can_be_reached(do, cli, tmp_path):
    make_repository(added := tmp_path / "added", {"a": "1\n", "x.lock": "1\n"})
    write_files(added, {".env": "KEY=1\n"})
    steps = ("-C ../added mv a b", "-C ../added add -A", f"-C {added} commit -m Mine")
    options = {"add_dir": [str(added)], "secrets": [".env"], "deny": ["edit(*.lock)"]}
    *_, denied = do(*steps, "-C ../added rm x.lock", **options)
    assert git(added, "ls-tree", "--name-only", "HEAD") == "b\nx.lock\n" and "rule edit" in denied
    assert cli("undo", "--git").code == 0 and git(added, "log", "--format=%s") == "First commit\n"
    assert git(added, "status", "-s") == "?? .env\n"


@pytest.mark.usefixtures("in_each_sandbox")
@pytest.mark.parametrize(
    "plant", ["mkdir logs; ln -s {outside}/a logs/HEAD", "echo {outside}/.git > commondir"]
)
def test_a_repository_that_a_command_made_leads_the_host_nowhere_else(do, tmp_path, plant):
    make_repository(outside := tmp_path / "outside", {"a": "1\n"})
    before = snapshot(outside)
    made = f"$git init -q made; cd made/.git; {plant.format(outside=outside)}"
    assert "leads out of its repository" in do(made, "-C made commit --allow-empty -m x")[1]
    assert snapshot(outside) == before


def test_reading_a_made_repository_shows_nothing_of_another(do, tmp_path):
    make_repository(outside := tmp_path / "outside", {"a": "1\n"})
    git(outside, "branch", "-m", "private-plans")
    made = "$git init -q made; cd made; echo '* filter=x' > .gitattributes; git add ."
    shows = "git config filter.x.clean 'cat $GIT_DIR/packed-refs >&2; cat'; touch .gitattributes"
    plant = f"{made}; {shows}; echo {outside}/.git > .git/commondir"
    assert "private-plans" not in do(plant, "-C made diff")[1]


@pytest.mark.parametrize(
    "plant", ["git config core.hooksPath {hooks}", "rm -rf .git/hooks; ln -s {hooks} .git/hooks"]
)
def test_a_made_repository_gets_no_copy_of_hooks_that_it_names(do, tmp_path, plant):
    add_program(hooks := tmp_path / "other/pre-commit", "echo private")
    made = f"$git init -q made; cd made; {plant.format(hooks=hooks.parent)}"
    assert "skip the pre-commit hook" in do(made, "-C made commit --allow-empty -m x")[1]


@pytest.mark.parametrize(
    ("plant", "cause"),
    [
        ("mkfifo .git/index", "leads out of its repository"),
        ("mkfifo pipe; git config include.path ../pipe", "took more than"),
    ],
)
@pytest.mark.extended
def test_a_pipe_in_a_made_repository_does_not_hang_the_host(do, monkeypatch, plant, cause):
    monkeypatch.setattr("agent.workspace.git.config._TIMEOUT_SECONDS", 0.2)
    assert cause in do(f"$git init -q made; cd made; {plant}", "-C made tag v1")[1]


def test_a_repository_that_commands_can_change_is_not_written_to(do):
    made = "$git init -q node_modules/made"
    assert "does not guard" in do(made, "-C node_modules/made commit --allow-empty -m x")[1]


def test_an_inner_repository_cannot_redirect_the_users_credentials(do, lib, tmp_path):
    lib("remote", "add", "origin", tmp_path / "remote")
    lib("config", "http.sslVerify", "false")
    assert "sets http.sslverify" in do("-C lib fetch", allow=["git(-C lib fetch *)"])[0]


@pytest.fixture
def library(tmp_path):
    make_repository(tmp_path / "library", {"code": "1\n"})
    return tmp_path / "library"


@pytest.fixture
def superproject(library, workspace, tmp_path):
    """The workspace is a fresh clone of it. Its submodule has one of its own."""
    make_repository(tmp_path / "deep", {"leaf": "1\n"})
    make_repository(tmp_path / "super", {"a": "1\n"})
    for outer, inner in ((library, "deep"), (tmp_path / "super", "library")):
        git(outer, "submodule", "add", f"../{inner}", f"vendor/{inner}")
        git(outer, "commit", "-m", "Add a submodule")
    git(workspace, "clone", tmp_path / "super", ".")
    return tmp_path / "super"


@pytest.mark.usefixtures("in_each_sandbox", "superproject")
def test_submodules_are_filled_with_the_users_word(do, workspace):
    before, update = snapshot(workspace), "submodule update --init --recursive"
    assert "needs approval" in do(update)[0] and snapshot(workspace) == before
    filled, touched = do(update, "$echo x > vendor/library/.git", allow=UPDATE)
    assert filled.count("checked out") == 2 and "Read-only" in touched
    assert (workspace / "vendor/library/vendor/deep/leaf").exists()
    status = git(workspace, "submodule", "status", "--recursive").splitlines()
    assert [line[0] for line in status] == [" ", " "] and git(workspace, "status", "-s") == ""


@pytest.mark.extended
def test_a_submodule_follows_a_pull_and_takes_commits(do, workspace, superproject, library):
    git(workspace, "submodule", "update", "--init")
    commit_files(library, {"code": "2\n"})
    git(superproject, "submodule", "update", "--remote")
    git(superproject, "submodule", "add", "../deep", "second")
    git(superproject, "commit", "-am", "Move on")
    do("pull", "submodule update --init", allow=UPDATE)
    assert (workspace / "vendor/library/code").read_text() == "2\n"
    assert (workspace / "second/leaf").exists() and git(workspace, "status", "-s") == ""
    do("$echo 3 > vendor/library/code", "-C vendor/library commit -am Three", "commit -am Bump")
    assert git(workspace, "show", "--name-only", "--format=") == "vendor/library\n"
    assert git(workspace, "status", "-s") == ""


@pytest.mark.usefixtures("superproject")
def test_a_url_that_the_model_wrote_is_not_covered_by_a_rule_for_updates(do, workspace, tmp_path):
    steps = ("$sed -i s,[.][.]/library,../deep, .gitmodules", "commit -am Redirect")
    *_, refused = do(*steps, "submodule update --init", allow=UPDATE)
    assert f'"git(clone {tmp_path}/deep)"' in refused
    assert not (workspace / ".git/modules").exists()


@pytest.mark.extended
def test_a_rule_for_updates_copies_no_folder_that_a_project_names(do, repo, library):
    repo("submodule", "add", library, "lib")
    repo("commit", "-m", "Add")
    repo("submodule", "deinit", "lib")
    assert f'"git(clone {library})"' in do("submodule update --init", allow=UPDATE)[0]
    do("submodule update --init", allow=[f"git(clone {library})"])
    assert repo("-C", "lib", "ls-files") == "code" and repo("status", "-s") == ""


@pytest.mark.extended
def test_a_planted_submodule_folder_leads_the_host_nowhere_else(do, library, tmp_path):
    before = (tmp_path / "gitconfig").read_text()
    declare = f"git config -f .gitmodules submodule.x.path x; git config submodule.x.url {library}"
    stage = f"git add .; git update-index --add --cacheinfo 160000,{'1' * 40},x"
    link = f"mkdir -p .git/modules/x; ln -s {tmp_path}/gitconfig .git/modules/x/config"
    made = f"$git init -q made; cd made; {declare}; {stage}; {link}"
    _, reply = do(made, "-C made submodule update", approver=answering("once", []))
    assert "leads out" in reply and (tmp_path / "gitconfig").read_text() == before


@pytest.mark.usefixtures("superproject")
@pytest.mark.extended
def test_an_interruption_as_the_files_arrive_leaves_a_whole_submodule(
    agent, model, bwrap, workspace, monkeypatch
):
    apply_files = PrivateFolder.apply_files

    async def interrupted(private):
        session.interrupt()
        await apply_files(private)

    async def turn():
        async with session:
            return await say(session, "Go", is_last=True)

    monkeypatch.setattr(PrivateFolder, "apply_files", interrupted)
    model.will(calling(git_call("submodule update --init")))
    session = agent.session(sandbox="bwrap", allow=UPDATE)
    assert asyncio.run(turn()).status == "interrupted"
    assert git(workspace, "submodule", "status")[0] == " " and git(workspace, "status", "-s") == ""


@pytest.mark.extended
def test_several_submodules_are_one_question(do, workspace, superproject):
    git(superproject, "submodule", "add", "../deep", "second")
    git(superproject, "commit", "-m", "Add another")
    git(workspace, "pull")
    asked = []
    do("submodule update --init", approver=answering("no", asked))
    assert "into second" in asked[0].reason and "into vendor/library" in asked[0].reason


@pytest.mark.usefixtures("superproject")
def test_a_submodules_name_cannot_leave_the_git_folder(do, workspace):
    rename = """$sed -i 's,"vendor/library","../hooks/x",' .gitmodules"""
    *_, refused = do(rename, "add -u", "submodule update --init", allow=["git(clone *)"])
    assert "cannot be the name" in refused and not (workspace / ".git/hooks/x").exists()


@pytest.mark.extended
@pytest.mark.usefixtures("superproject")
def test_undo_empties_a_submodule_that_the_turn_filled(do, cli, workspace):
    before = snapshot(workspace, {".git"})
    do("submodule update --init --recursive", allow=UPDATE)
    after = snapshot(workspace, {".git"})
    assert cli("undo").code == 0 and git(workspace, "status", "-s") == ""
    assert snapshot(workspace, {".git"}) == before
    assert cli("redo").code == 0 and git(workspace, "status", "-s") == ""
    assert snapshot(workspace, {".git"}) == after
    assert "they stay" not in cli("undo").stdout
    git(workspace, "submodule", "update", "--init", "--recursive")
    assert snapshot(workspace, {".git"}) == after


@pytest.mark.usefixtures("in_each_sandbox")
def test_a_submodule_is_added(do, repo, library, tmp_path):
    asked = []
    do(
        f"submodule add -b main {library} vendor/lib",
        "commit -m Add",
        approver=answering("once", asked),
    )
    assert [request.subject for request in asked] == [f"submodule add {library}"]
    assert repo("status", "-s") == "" and "branch = main" in repo("show", "HEAD:.gitmodules")
    repo("clone", "--recurse-submodules", ".", tmp_path / "copy")
    assert (tmp_path / "copy/vendor/lib/code").exists()
