"""The contract for files, on all three sandboxes."""

import os

import pytest

from agent.sandbox.sandbox import Refused
from tests.harness import make_repository, write_files


def test_tools_and_host_see_the_same_files(tools, workspace):
    assert tools("write", path="new/文件 1.txt", content="one\n").text.startswith("Created")
    tools("edit", path=str(workspace / "new/文件 1.txt"), old="one", new="two")
    created = workspace / "new/文件 1.txt"
    assert created.read_text() == "two\n" and created.stat().st_uid == os.getuid()
    assert os.listdir(workspace / "new") == [created.name]
    assert tools("read", path="new/文件 1.txt").text == "1\ttwo"
    assert tools("search", pattern="tw.").text == "new/文件 1.txt:1:two"


def test_edit_keeps_mode_and_hard_links(tools, workspace):
    write_files(workspace, {"run.sh": "echo a", "first": "a"})
    (workspace / "run.sh").chmod(0o755)
    os.link(workspace / "first", workspace / "second")
    tools("edit", path="run.sh", old="echo a", new="echo b")
    tools("edit", path="first", old="a", new="b")
    assert (workspace / "run.sh").read_bytes() == b"echo b"
    assert (workspace / "run.sh").stat().st_mode & 0o777 == 0o755
    assert (workspace / "second").read_text() == "b"


def test_editing_a_symlink_changes_its_target_and_keeps_the_link(tools, workspace):
    (workspace / "target").write_text("a")
    (workspace / "link").symlink_to("target")
    tools("edit", path="link", old="a", new="b")
    assert (workspace / "link").is_symlink() and (workspace / "target").read_text() == "b"


def test_paths_that_lead_outside_are_refused_with_the_reason(tools, workspace):
    outside = workspace.with_name("project-secrets")
    outside.write_text("secret")
    (workspace / "link").symlink_to(outside)
    (workspace / "up").symlink_to("..")
    assert "is a symbolic link to" in tools("edit", path="link", old="secret", new="x").text
    for path in ["link", "../project-secrets", str(outside), "up/project-secrets"]:
        for result in [
            tools("read", path=path),
            tools("write", path=path, content="x"),
            tools("search", pattern="secret", path=path),
        ]:
            assert result.is_error and "outside the workspace" in result.text
    assert tools("search", pattern="secret").text.startswith("No ")
    assert outside.read_text() == "secret"


def test_odd_paths_get_an_error_that_says_what_to_do(tools, workspace):
    write_files(workspace, {"config.py": "a", "locked": "a", "folder/x": "a"})
    (workspace / "locked").chmod(0o444)
    (workspace / "loop").symlink_to("loop")
    os.mkfifo(workspace / "pipe")
    assert "config.py" in tools("read", path="confg.py").text
    assert "not a regular file" in tools("read", path="pipe").text
    assert "is a folder" in tools("write", path="folder", content="").text
    assert "read-only" in tools("edit", path="locked", old="a", new="b").text
    for path in ["loop", "a\0b", "config.py/x", "x" * 5000]:
        assert tools("write", path=path, content="x").is_error
    assert tools("read", path="config.py").text == "1\ta"


def test_write_is_refused_when_the_file_changed_meanwhile(tools, workspace):
    (workspace / "a").write_text("the user's edit")
    with pytest.raises(Refused, match="changed just now"):
        tools.runner.run(tools.sandbox.write_file("a", b"ours", replacing=b"older"))
    assert (workspace / "a").read_text() == "the user's edit"


def test_file_tools_leave_git_metadata_alone(open_tools, kind, workspace):
    make_repository(workspace, {"a": "1"})
    result = open_tools(kind)("write", path=".git/hooks/pre-commit", content="x")
    assert "git metadata" in result.text and not (workspace / ".git/hooks/pre-commit").exists()


def test_five_megabyte_line_gives_a_window_round_the_match(tools, workspace):
    (workspace / "bundle.js").write_text("é" * 1_000_000 + "NEEDLE" + "y" * 3_000_000)
    found = tools("search", pattern="NEEDLE").text
    assert len(found) < 600 and "éNEEDLEy" in found
    assert "[column 1000001] [… 999,900 characters omitted]" in found
    start = tools("read", path="bundle.js").text
    assert len(start) < 2500 and "3,998,006 characters omitted" in start
    around = tools("read", path="bundle.js", column=1_000_001).text
    assert len(around) < 2500 and "éNEEDLEy" in around


@pytest.mark.parametrize("without", [set(), {"rg"}])
def test_search_in_a_subfolder_honours_the_repositorys_rules(open_tools, kind, workspace, without):
    make_repository(workspace, {".gitignore": ".env\n/pkg/out/\n", "pkg/a": "needle"})
    write_files(workspace, {"pkg/.env": "needle", "pkg/out/b": "needle"})
    tools = open_tools(kind, workspace / "pkg")
    tools.sandbox.programs -= without
    assert tools("search", pattern="needle").text == "a:1:needle"
