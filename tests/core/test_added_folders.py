"""Which folders may be added to a session."""

import pytest

from agent.core.runtime.added_folders import FolderLeftOut, check_added_folder
from agent.errors import UsageError
from tests.harness import git


@pytest.fixture
def library(workspace):
    (workspace.parent / "library/src").mkdir(parents=True)
    return workspace.parent / "library"


def test_a_name_may_be_relative_or_from_home_or_a_link_of_the_users(
    workspace, library, home, monkeypatch
):
    monkeypatch.setenv("HOME", str(workspace.parent))
    (workspace.parent / "shortcut").symlink_to(library)
    for name in ("../library", "../library/src/../", "~/library", str(library), "../shortcut"):
        assert check_added_folder(name, workspace, home) == library


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("/", "the whole disk"),
        ("~", "your home folder"),
        ("~/..", "your home folder"),
        ("/etc", "a system folder"),
        ("/usr/bin", "a system folder"),
        ("/var", "a system folder"),
        ("../home", "kimi-agent's own files"),
        ("../home/sessions", "kimi-agent's own files"),
        ("../library/.git/refs", "git's own files"),
        ("../bare/refs", "git's own files"),
        ("link", "a link that the agent can change"),
        ("link/src", "a link that the agent can change"),
        ("../by-way-of-link", "a link that the agent can change"),
    ],
)
def test_a_folder_that_would_give_away_more_is_refused(
    workspace, library, home, monkeypatch, name, cause
):
    (workspace.parent / "users/me").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(workspace.parent / "users/me"))
    home.sessions.mkdir(parents=True)
    (library / ".git/refs").mkdir(parents=True)
    git(workspace.parent, "init", "--bare", "bare")
    (workspace / "link").symlink_to(library)
    (workspace.parent / "by-way-of-link").symlink_to(workspace / "link")
    with pytest.raises(UsageError, match=cause) as refusal:
        check_added_folder(name, workspace, home)
    assert not isinstance(refusal.value, FolderLeftOut)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("../gone", "does not exist"),
        ("../loop", "does not exist"),
        ("a\0b", "does not exist"),
        ("../file", "is not a folder"),
        (".", "open already"),
        ("docs", "open already"),
        ("../library/src", "open already"),
        ("../library", "it holds .*/library/src"),
        ("..", "it holds .*/app"),
    ],
)
def test_a_missing_or_nested_folder_is_only_left_out(workspace, home, name, cause):
    app, added = workspace / "app", workspace / "library/src"
    (app / "docs").mkdir(parents=True)
    added.mkdir(parents=True)
    (workspace / "file").touch()
    (workspace / "loop").symlink_to("loop")
    with pytest.raises(FolderLeftOut, match=cause):
        check_added_folder(name, app, home, [added])
