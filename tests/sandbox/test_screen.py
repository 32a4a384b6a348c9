"""What a terminal's screen makes of a program's output."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.sandbox.terminal.screen import COLUMNS, ROWS, TerminalScreen


def drawn(*pieces):
    screen = TerminalScreen()

    async def draw():
        for piece in pieces:
            await screen.draw(piece, after_a_gap=False)

    asyncio.run(draw())
    return screen


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ("\x1b[38:5:1mred\x1b[0m \x1b[>4;2m\x1b[=1u\x1b[2 qplain", "red plain"),
        ("\x1b]0;title\x07\x1bP+q544e\x1b\\\x1b]8;;http://a\x1b\\link", "link"),
        ("shell\x1b[?1049h\x1b[Heditor\x1b[?1049l prompt", "shell prompt"),
        ("a\r\nb\r\nc\x1b[S", "b\nc"),
        ("a\r\nb\x1b[2T", "\n\na\nb"),
        ("a\r\n\r\nc\x1b[H\x1b[M", "\nc"),
        ("-\x1b[4b", "-----"),
        ("\x1b(0lqk\x1b(Blqk", "┌─┐lqk"),
        ("✔\ufe0f done e\u0301 你好", "✔ done é 你好"),
        ("old\x1b[H\x1b[2Jnew\x1b[3J", "new"),
        ("a\x1b[?4m\x1b[1;2;3;4H\x1b[9Kb", "ab"),
        ("k" * 250 + "\r\nnext", "k" * 250 + "\nnext"),
        ("k" * 150 + "\x1b[A\rshort\x1b[K", "short\n" + "k" * 50),
    ],
)
def test_output_is_drawn_alike_however_it_is_split(output, text):
    data = output.encode()
    assert drawn(data).text() == text
    assert drawn(*(bytes([byte]) for byte in data)).text() == text


def test_a_line_that_began_above_the_screen_is_whole():
    screen = drawn(b"k" * 150 + b"\r\n" * (ROWS - 1))
    assert screen.report() == screen.report() == ("k" * 150, True)
    assert screen.text() == "k" * 150


def test_the_cursor_is_placed_in_the_text_and_not_in_the_rows():
    assert drawn(b"k" * 150 + b"\r\n" + b"m" * 120).cursor() == (2, 121)


def test_what_is_too_slow_to_draw_is_left_out(monkeypatch):
    monkeypatch.setattr("agent.sandbox.terminal.screen._MOST_DRAWING_SECONDS", -1)
    text, is_whole = drawn(b"first " * 1000 + b"\r\nlast").report()
    assert text.endswith("\nlast") and len(text) < 1000 and not is_whole


_SEQUENCES = st.builds(
    "\x1b[{}{}{}".format,
    st.sampled_from(["", "?", ">"]),
    st.lists(st.sampled_from(["", "0", "1", "3", "6", "39", "1049", "99999"])).map(";".join),
    st.characters(min_codepoint=64, max_codepoint=126),
)
_OTHERS = st.sampled_from(["\x1b7", "\x1b8", "\x1bM", "\x1bc", "\x1b]", "\n", "你" * 60, "\u0301"])


@given(st.lists(st.binary(max_size=20) | (_SEQUENCES | _OTHERS).map(str.encode), max_size=40))
def test_any_output_gives_a_screen_of_plain_text(pieces):
    screen = drawn(*pieces)
    text = screen.text()
    assert text.count("\n") < ROWS and "\x1b" not in text
    assert (screen.emulator.lines, screen.emulator.columns) == (ROWS, COLUMNS)
