import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.context.pack.sources import read_sources
from agent.errors import UsageError
from agent.workspace.ignore.excludes import MOST_BYTES, Excludes
from agent.workspace.ignore.gitignore import IgnoreRules
from tests.harness import git, make_repository, write_files

FOLDERS = ["", "a/", "b/", "a/a/", "a/b/", "a/b/a/", "b/ab/"]
FILES = [folder + name for folder in FOLDERS for name in ("aab", "b.1", "a*", "ba ")]
PIECES = ["a", "b", "*", "?", "[ab]", "[!a]", "[a-c]", "[[:digit:]]", "[", ".", r"\*", r"\ ", " "]
NAMES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join)
LINES = st.builds(
    lambda sign, start, names, end: f"{sign}{start}{'/'.join(names)}{end}",
    st.sampled_from(["", "", "!"]),
    st.sampled_from(["", "", "/"]),
    st.lists(
        st.sampled_from(["a", "b", "*", "**"]) | NAMES.filter(lambda name: "**" not in name),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from(["", "", "/"]),
)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tree")
    write_files(folder, dict.fromkeys(FILES, ""))
    git(folder, "init")
    return folder


@given(st.lists(LINES, min_size=1, max_size=4).map("\n".join))
def test_the_same_files_are_ignored_as_by_git(tree, text):
    (tree / ".git/rules").write_text(text)
    listed = git(tree, "ls-files", "-z", "--others", "--exclude-from=.git/rules").split("\0")
    rules = IgnoreRules().extended(text.encode())
    assert {path for path in FILES if not rules.ignores(path)} == set(listed[:-1])


@pytest.mark.parametrize(
    ("pattern", "path"),
    [("*a" * 25 + "b", "a" * 80), ("**/a/" * 25 + "b", "a/" * 80 + "a"), ("[" * 10**5, "a")],
    ids=["stars", "folders", "brackets"],
)
def test_no_pattern_makes_matching_hang(pattern, path):
    rules = IgnoreRules().extended(f"{pattern}\nb".encode())
    assert not rules.ignores(path) and rules.ignores(f"{path}/b")


def test_a_pattern_of_many_stars_holds_up_neither_a_start_nor_a_pack_nor_a_search(
    agent, model, workspace, host_tools
):
    pattern = "*a" * 25 + "b"
    write_files(workspace, {".gitignore": pattern, "a" * 80: "kept", "a" * 80 + "b": "LEAK"})
    model.will("Done")
    agent.run(pack=True, secrets=[pattern])
    assert b"kept" in model.requests[0].raw and b"LEAK" not in model.requests[0].raw
    assert "No files" in host_tools("search", pattern="", glob=pattern).text


def test_a_folder_goes_with_all_its_content_and_odd_names_do_not_escape():
    rules = IgnoreRules().extended(b"\xef\xbb\xbfvault/**\r\n*.key\r\n")
    assert all(map(rules.ignores, ["vault/", "vault/a/b", "a\nb/c.key", "\udcff.key"]))
    assert not any(map(rules.ignores, ["vault", "a/vault/b", "a.key\n"]))


@pytest.fixture(params=["global setting", "local setting", "default file", "info/exclude"])
def checkout(request, workspace, tmp_path, monkeypatch):
    """A subfolder of a linked worktree, where a rule from outside it ignores what says LEAK."""
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"):
        monkeypatch.delenv(name, raising=False)
    make_repository(workspace, {"app/a.py": "ok", "app/.gitignore": "!back.mine\n"})
    git(workspace, "worktree", "add", tmp_path / "linked")
    rules = "*.mine\n/app/private/\n"
    if request.param == "info/exclude":
        write_files(workspace, {".git/info/exclude": rules})
    elif request.param == "default file":
        write_files(tmp_path, {"user/.config/git/ignore": rules})
    else:
        write_files(tmp_path, {"user/my rules": rules})
        scope = f"--{request.param.split()[0]}"
        git(workspace, "config", scope, "core.excludesFile", "~/my rules")
    folder = tmp_path.resolve() / "linked/app"
    write_files(folder, {"notes.mine": "LEAK", "private/a.txt": "LEAK", "back.mine": "ok"})
    assert git(folder, "status", "--short") == "?? back.mine\n"
    return folder


def test_all_of_gits_ignore_rules_hold_for_a_pack(checkout):
    assert set(read_sources(checkout, (), ()).texts) == {".gitignore", "a.py", "back.mine"}


def test_all_of_gits_ignore_rules_hold_for_a_search(checkout, open_tools, bwrap, ripgrep):
    tools = open_tools("bwrap", checkout)
    assert "rg" in tools.sandbox.programs
    assert tools("search", pattern="LEAK", path="private").text == "private/a.txt:1:LEAK"
    for _ in ("ripgrep", "built-in"):
        assert tools("search", pattern="LEAK|ok").text == "a.py:1:ok\nback.mine:1:ok"
        tools.sandbox.programs -= {"rg"}


def test_a_tracked_file_is_searched_whatever_the_users_rules_say(open_tools, workspace, tmp_path):
    make_repository(workspace, {"a.mine": "ok"})
    write_files(tmp_path, {"rules": "*.mine", "project/b.mine": "ok"})
    git(workspace, "config", "core.excludesFile", tmp_path / "rules")
    assert open_tools("none")("search", pattern="ok").text == "a.mine:1:ok"


def test_an_inner_repositorys_rules_and_gits_view_of_case_hold(workspace):
    make_repository(workspace, {".gitignore": "Notes.txt"})
    make_repository(workspace / "lib", {"a.py": ""})
    write_files(workspace, {"lib/.git/info/exclude": "/mine"})
    assert Excludes(workspace).ignores("lib/mine") and not Excludes(workspace).ignores("notes.TXT")
    git(workspace, "config", "core.ignoreCase", "true")
    assert Excludes(workspace).ignores("notes.TXT")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [(".gitignore", "a\n" * MOST_BYTES, "larger than 1 MiB"), (".git/config", "[", "bad config")],
    ids=["too large", "bad settings"],
)
def test_rules_that_cannot_be_read_stop_a_pack(workspace, name, content, said):
    make_repository(workspace, {"a.py": "ok"})
    write_files(workspace, {name: content})
    with pytest.raises(UsageError, match=said):
        read_sources(workspace, (), ())
