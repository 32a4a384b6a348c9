"""How a diff is drawn, and the browser of /diff."""

import pytest

from agent.tools.files.changes import whole_diff
from agent.tui.widgets.content import coloured_diff
from rigs.script import call, calling
from tests.harness import shell, write_files

pytestmark = pytest.mark.anyio


def drawn(before, after, path="a.py"):
    return coloured_diff(whole_diff(path, before, after))


def styled(content, style):
    return [content.plain[span.start : span.end] for span in content.spans if style in span.style]


def test_lines_have_their_numbers_and_hunks_a_gap_between_them():
    before = [f"line {n}\n" for n in range(1, 21)]
    after = ["new\n", *before[:18], before[19]]
    lines = drawn("".join(before), "".join(after), "notes").plain.split("\n")
    assert lines[:2] == [" 1 +new", " 2  line 1"] and lines[4].strip() == "⋮"
    assert lines[-3:] == ["19  line 18", "19 -line 19", "20  line 20"]


def test_lines_that_look_like_a_heading_are_shown():
    assert drawn("-- a\n", "++ b\n@@ -1 +1 @@\n").plain == "1 --- a\n1 +++ b\n2 +@@ -1 +1 @@"


def test_changed_words_are_marked_only_in_lines_that_are_alike(monkeypatch):
    before, after = "total = price * count\n", "import os\ntotal = cost * count\n"
    assert styled(drawn(before, after), "bold on") == ["price", "cost"]
    assert styled(drawn("今天天气很好\n", "今天天气不好\n"), "bold on") == ["很", "不"]
    monkeypatch.setenv("NO_COLOR", "1")
    assert styled(drawn(before, after), "underline") == ["price", "cost"]


@pytest.mark.parametrize(
    ("path", "line", "keywords"),
    [
        ("src/a.py", "def f(): pass", ["def", "pass"]),
        ("a b.rs", "fn f() {}", ["fn"]),
        ("Dockerfile", "FROM debian", ["FROM"]),
        ("a.unknown", "def f(): pass", []),
    ],
)
def test_the_file_name_gives_the_syntax_colours(path, line, keywords):
    assert styled(drawn("", f"{line}\n", path), "$text-accent") == keywords


def test_a_hunk_that_begins_in_a_docstring_is_coloured_as_one():
    start = 'def f():\n    """One.\n\n    Two\n    for three.\n    """\n'
    assert styled(drawn(f"{start}    pass\n", f"{start}    return\n"), "$text-accent") == [
        "pass",
        "return",
    ]


def test_a_long_diff_loses_colours_but_no_text():
    lines = [f"x = {n}" for n in range(3000)] + ["y = '" + "z" * 9000 + "'"]
    content = drawn("", "\n".join(lines) + "\n")
    assert [line[6:] for line in content.plain.split("\n")] == lines and len(content.spans) < 2000


async def test_a_question_and_a_card_have_numbers_and_colours(ui, model, workspace):
    write_files(workspace, {"a.py": "import os\nsize = 1\n"})
    model.will(calling(call("edit", path="a.py", old="= 1", new="= 2")), "Done")

    def is_coloured():
        segments = [s for strip in user.app.screen._compositor.render_strips() for s in strip]
        keyword, name = (next(s for s in segments if w in s.text) for w in ("import", "size"))
        return keyword.text == "import" and keyword.style.color != name.style.color

    async with ui(mode="ask") as user:
        await user.enter("Go")
        await user.sees("esc stops the turn")
        assert "2 +size = 2" in user.screen and is_coloured()
        await user.press("1")
        await user.sees("Done")
        assert "2 -size = 1" in user.screen and is_coloured()


async def test_the_browser_goes_by_file_and_puts_one_back(ui, model, workspace):
    write_files(workspace, {"b": "old b\n", "c": "old c\n"})
    model.will(calling(shell("echo first > a")), "One")
    model.will(calling(shell("seq 5000 > b; echo new c > c")), "Two")
    async with ui() as user:
        await user.turn("First", "One")
        await user.turn("Second", "Two")
        await user.enter("/diff")
        await user.sees("Changes for: Second  2 files, +5,001 -2")
        await user.sees("1 -old b")
        await user.press("end")
        await user.sees("5000 +5000")
        await user.press("down")
        await user.sees("1 +new c")
        await user.press("r")
        await user.sees("Put back c.")
        assert (workspace / "c").read_text() == "old c\n"
        await user.press("r")
        await user.sees("Brought back the changes to c.")
        assert (workspace / "c").read_text() == "new c\n"

        (workspace / "a").write_text("mine\n")
        await user.press("a")
        await user.sees("Changes of the whole session  3 files")
        await user.pilot.resize_terminal(150, 40)
        await user.press("right")
        await user.sees("1 +first")
        await user.press("r")
        await user.sees("a also has changes by you")
        await user.press("enter")
        await user.settle()
        assert (workspace / "a").read_text() == "mine\n"
        await user.press("r")
        await user.sees("Overwrite")
        await user.press("2")
        await user.sees("Removed a, which was new.")
        assert not (workspace / "a").exists()
        await user.press("escape")
        await user.sees("Put back c.")


async def test_after_a_question_the_browser_shows_the_session_with_its_large_diffs(ui, model):
    model.will(calling(shell("seq 100000 > a; seq 2 100001 > b")), "Wrote", "Because")
    async with ui() as user:
        await user.turn("Write", "Wrote")
        await user.turn("Why?", "Because")
        await user.enter("/diff")
        await user.sees("Changes of the whole session")
        await user.press("right")
        await user.sees(" 1 +2 ")
