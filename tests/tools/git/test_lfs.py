"""Git LFS, with the real git-lfs."""

import hashlib
import os
import shutil

import pytest

from tests.harness import git, snapshot, write_files
from tests.support.git import add_hook, add_program, commit_files
from tests.support.skipping import unavailable

ATTRIBUTES = {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"}


@pytest.fixture(autouse=True)
def installed(repo, configure):
    if not shutil.which("git-lfs"):
        unavailable("There is no git-lfs.")
    repo("lfs", "install")


@pytest.fixture
def remote(repo, workspace, tmp_path):
    commit_files(workspace, ATTRIBUTES)
    repo("clone", "--bare", ".", tmp_path / "remote.git")
    repo("remote", "add", "origin", f"file://{tmp_path}/remote.git")
    return f"file://{tmp_path}/remote.git"


@pytest.fixture
def colleague(remote, tmp_path):
    git(tmp_path, "clone", remote, "colleague")
    commit_files(tmp_path / "colleague", {"theirs.bin": "their content"})
    git(tmp_path / "colleague", "push")
    return tmp_path / "colleague"


def test_a_file_is_committed_as_a_pointer(do, repo, workspace, kind):
    write_files(workspace, {"model.bin": (content := os.urandom(2**16))})
    replies = do("lfs track *.bin", "add -A", "commit -m Model", "lfs ls-files", sandbox=kind)
    assert f"oid sha256:{hashlib.sha256(content).hexdigest()}" in repo("show", "HEAD:model.bin")
    assert replies[-1].endswith("* model.bin") and repo("lfs", "fsck") == "Git LFS fsck OK"
    (workspace / "model.bin").unlink()
    repo("restore", "model.bin")
    assert (workspace / "model.bin").read_bytes() == content


@pytest.mark.extended
def test_a_file_may_be_larger_than_one_command_carries(do, repo, workspace):
    write_files(workspace, {**ATTRIBUTES, "large.bin": bytes(80 * 2**20)})
    do("add -A", "commit -m Large")
    assert f"size {80 * 2**20}" in repo("show", "HEAD:large.bin") and repo("lfs", "fsck")


@pytest.mark.usefixtures("in_each_sandbox")
def test_a_checkout_gives_the_content(do, workspace):
    commit_files(workspace, {**ATTRIBUTES, "model.bin": "old"})
    commit_files(workspace, {"model.bin": "new"})
    _, status, shell = do("switch -c old HEAD~", "status -s", "$git status -s > /dev/null")
    assert (workspace / "model.bin").read_text() == "old" and status == shell == "(no output)"


@pytest.mark.extended
def test_contents_travel_with_pull_push_and_clone(do, workspace, remote, colleague):
    steps = ("pull origin main", "$echo ours > ours.bin", "add -A", "commit -m Ours")
    rules = ["git(push *)", "git(clone *)"]
    do(*steps, "push origin main", f"clone {remote} copy", allow=rules)
    git(colleague, "pull")
    for folder in (workspace, workspace / "copy", colleague):
        assert (folder / "theirs.bin").read_text() == "their content"
        assert (folder / "ours.bin").read_text() == "ours\n"


@pytest.mark.extended
def test_a_content_that_is_not_here_is_explained(do, workspace, colleague):
    merge = "merge origin/main"
    _, missing, _, _ = do("fetch", merge, "lfs fetch origin origin/main", merge)
    assert "lfs fetch REMOTE BRANCH" in missing
    assert (workspace / "theirs.bin").read_text() == "their content"


def test_a_server_that_the_model_names_needs_the_users_word(do, remote, tmp_path):
    plant = f"$git config -f .lfsconfig lfs.url file://{tmp_path}/elsewhere; echo 1 > a.bin"
    *_, refused = do(plant, "add -A", "commit -m Add", "push origin main", allow=["git(push *)"])
    assert f'"git(lfs-server file://{tmp_path}/elsewhere)"' in refused


@pytest.mark.extended
def test_a_server_inside_another_setting_needs_it_too(do, workspace, remote, tmp_path):
    """git-lfs reads settings line by line, so a value with a line break counts as two."""
    git(workspace, "config", "-f", ".lfsconfig", "a.b", f"x\nlfs.url=file://{tmp_path}/elsewhere")
    steps = ("$echo 1 > a.bin", "add -A", "commit -m Add", "push origin main")
    assert "git(lfs-server file://" in do(*steps, allow=["git(push *)"])[-1]


@pytest.mark.extended
def test_settings_that_an_lfsconfig_includes_are_refused(do, workspace, remote):
    commit_files(workspace, {".lfsconfig": f"[include]\npath = {workspace}/changing\n"})
    assert "includes another file" in do("lfs fetch")[0]


def test_no_program_inside_another_setting_runs_on_the_host(do, workspace, colleague, tmp_path):
    git(workspace, "clone", "--no-checkout", tmp_path / "remote.git", "made")
    add_program(workspace / "planted", f"touch {tmp_path}/ran")
    lines = f"x\nlfs.standalonetransferagent=a\nlfs.customtransfer.a.path={workspace}/planted"
    git(workspace / "made", "config", "user.name", lines)
    (reply,) = do("-C made lfs fetch", allow=["git(-C made lfs *)"])
    assert not (tmp_path / "ran").exists() and "a program for the host" in reply


def test_a_link_among_the_contents_brings_in_no_file_of_the_hosts(do, workspace, tmp_path):
    write_files(tmp_path, {f"private/aa/{'a' * 64}": "private"})
    store = "$(git rev-parse --git-dir)/lfs/objects"
    add_hook(workspace, "pre-commit", f"mkdir -p {store}; ln -s {tmp_path}/private {store}/aa")
    before = snapshot(workspace)
    assert "does not match" in do("commit --allow-empty -m Mine")[0]
    assert snapshot(workspace) == before


def test_a_sandbox_without_git_lfs_commits_nothing_and_says_why(do, repo, workspace, configure):
    configure("filter.lfs.process", "git-lfs-is-missing filter-process")
    write_files(workspace, {**ATTRIBUTES, "model.bin": "content"})
    assert "git-lfs is not in the bubblewrap sandbox" in do("add -A")[0]
    assert repo("ls-files") == "a\nb"
    assert do("status -s") == ["?? .gitattributes\n?? model.bin"]


def test_a_machine_without_git_lfs_says_so(do, repo, colleague, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name in ("git", "env", "bwrap"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert "git-lfs on the user's machine. They must install it" in do("pull origin main")[0]
