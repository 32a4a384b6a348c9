import os
import shutil
import time

import pytest

from tests.harness import git, make_repository, write_files


@pytest.fixture(params=["ripgrep", "built-in"])
def search(request, host_tools, workspace, ripgrep):
    if request.param == "built-in":
        host_tools.sandbox.programs -= {"rg"}
    write_files(
        workspace,
        {
            ".gitignore": "*.log\n!keep.log\nbuild/\n/root-only.py\n",
            ".git/config": "needle",
            ".github/ci.yml": "needle\n",
            "a.log": "needle",
            "keep.log": "needle",
            "root-only.py": "needle",
            "build/out.py": "needle",
            "src/.gitignore": "generated.py\n",
            "src/generated.py": "needle",
            "src/trace.log": "needle",
            "src/root-only.py": "first\r\nNeedle\r\nneedle\r\n",
            "src/deep/needle_test.c": "-v",
            "blob": b"\0needle",
        },
    )
    return lambda pattern, **options: host_tools("search", pattern=pattern, **options).text


def test_content_and_names_are_found_and_ignored_files_are_not(search):
    assert search("needle").split("\n") == [
        ".github/ci.yml:1:needle",
        "keep.log:1:needle",
        "src/root-only.py:3:needle",
        "File names that match:",
        "src/deep/needle_test.c",
    ]


def test_parent_rules_hold_in_a_subfolder(search):
    assert search("(?i)^needle$", path="src").split("\n") == [
        "src/root-only.py:2:Needle",
        "src/root-only.py:3:needle",
    ]


@pytest.mark.parametrize(
    ("glob", "files"),
    [
        ("*.py", "src/root-only.py"),
        ("*.log", "keep.log"),
        ("src/**/*.{c,py}", "src/deep/needle_test.c\nsrc/root-only.py"),
        ("deep/*.c", "src/deep/needle_test.c"),
    ],
)
def test_glob_narrows_and_does_not_bring_ignored_files_back(search, glob, files):
    assert search("", glob=glob, path="src" if glob.startswith("deep") else ".") == files


def test_an_ignored_file_can_be_searched_by_name(search):
    assert search("needle", path="build/out.py") == "build/out.py:1:needle"


def test_patterns_and_names_are_never_options(search, workspace):
    write_files(workspace, {"-": "dash", "--files": "dash", "a:1:b": "dash"})
    assert search("^-v") == "src/deep/needle_test.c:1:-v"
    assert search("dash") == "-:1:dash\n--files:1:dash\na:1:b:1:dash"


def test_utf16_files_and_undecodable_names_are_searched(search, workspace):
    (workspace / "wide").write_bytes("x\r\nthé\r\n".encode("utf-16"))
    (workspace / os.fsdecode(b"odd\xff")).write_text("thé")
    assert search("thé") == "odd\udcff:1:thé\nwide:2:thé"


def test_bad_pattern_says_how_to_recover(search):
    assert "backslash" in search("call(") and "glob" in search("*.py")


def test_no_match_says_how_much_was_searched(search):
    assert search("absent", path="src").startswith("No match in 3 files.")


def test_many_matches_are_cut_and_counted(search, workspace):
    write_files(workspace, {f"many/{'n' * 40}{number}": "hit\n" * 2 for number in range(600)})
    lines = search("hit").split("\n")
    assert len(lines) == 201 and lines[-1].startswith("[200 of 1,200 matching lines.")


@pytest.mark.parametrize("glob", ["{a,b}" * 9, "a" * 1001])
def test_too_large_a_glob_is_refused_and_not_cut_short(search, glob):
    assert "1,000 characters or 256 alternatives" in search("", glob=glob)


def test_a_search_is_stopped_once_it_has_found_too_much(host_tools, workspace, monkeypatch):
    monkeypatch.setattr("agent.tools.files.finder._CAPTURE_BYTES", 3000)
    host_tools.sandbox.programs -= {"rg"}
    # The last line would take the pattern years.
    write_files(workspace, {"a": "aa\n" * 9000 + "a" * 60 + "b"})
    began = time.monotonic()
    text = host_tools("search", pattern="(a+)+$").text
    assert text.startswith("a:1:aa") and "too large to finish" in text
    assert time.monotonic() - began < 30


@pytest.mark.parametrize("others", [0, 700], ids=["few files", "many files"])
def test_what_git_tracks_is_searched_though_ignored(search, workspace, tmp_path, others):
    shutil.rmtree(workspace / ".git")
    make_repository(tmp_path / "library", {"deep/lib.c": "haystack\n"})
    make_repository(workspace, {f"a-name-that-is-long-enough-{n}": "" for n in range(others)})
    write_files(workspace, {"build/kept": "haystack\n", "build/dropped": "haystack\n"})
    (workspace / "build/link").symlink_to(tmp_path / "library/deep/lib.c")
    git(workspace, "add", "-f", "build/kept", "build/link")
    adding = ("-c", "protocol.file.allow=always", "submodule", "add", "-f")
    git(workspace, *adding, str(tmp_path / "library"), "build/lib")
    assert search("haystack").split("\n") == [
        "build/kept:1:haystack",
        "build/lib/deep/lib.c:1:haystack",
    ]


def test_a_word_that_only_an_ignored_file_has_can_be_reached(search, workspace, host_tools):
    write_files(workspace, {"build/deep/x": "haystack\n"})
    answer = search("haystack")
    assert "Ignored files were left out" in answer and "`path`" in answer
    assert ("build/deep/x" in answer) == ("rg" in host_tools.sandbox.programs)
    assert "that match" not in search("nowhere")
    for path in ("build", "build/deep/x"):
        assert search("haystack", path=path) == "build/deep/x:1:haystack"


def test_lines_of_context_come_once_each(search, workspace):
    write_files(workspace, {"a": "hit\r\nb\r\nhit\r\nd\r\ne\r\nf\r\nhit\r\n", "b": "x\nhit"})
    assert search("^hit", context=1).split("\n") == [
        *("a:1:hit", "2-b", "a:3:hit", "4-d", "--", "6-f", "a:7:hit", "--", "1-x", "b:2:hit")
    ]


def test_documents_are_said_to_be_left_out(search, workspace):
    write_files(workspace, {"terms.PDF": b"%PDF\0"})
    assert "use read with `find`" in search("haystack")


def test_a_match_is_shown_in_the_files_own_encoding(search, workspace):
    write_files(workspace, {"m.c": "int haystack; // Вычисляет сумму".encode("cp1251")})
    assert search("haystack") == "m.c:1:int haystack; // Вычисляет сумму"
    assert "only UTF-8" in search("сумму")
