"""Seeded: every run tries the same examples."""

import codecs
import re

from hypothesis import assume, given
from hypothesis import strategies as st

from agent.text.decoding import decode
from agent.tools.base import ToolError
from tests.tools.editing import edited

ENCODINGS = st.sampled_from(
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ]
)
PIECES = st.sampled_from(["a", "b", " ", "\t", "\n", "\r\n", "'", '"', "é", "你", "😀", "\x0c"])
TEXT = st.lists(PIECES, max_size=25).map("".join)


def unix(text):
    return text.replace("\r\n", "\n")


@given(ENCODINGS, TEXT, TEXT, TEXT, TEXT, TEXT)
def test_only_the_matched_bytes_change(form, before, left, right, after, new):
    mark, encoding = form
    old = f"{left}UNIQUE{right}"
    head, tail = mark + before.encode(encoding), after.encode(encoding)
    result = edited(head + old.encode(encoding) + tail, unix(old), unix(new))
    assert result.startswith(head) and result.endswith(tail)
    assert unix(result[len(head) : len(result) - len(tail)].decode(encoding)) == unix(new)


@given(st.sampled_from(["\n", "\r\n"]), TEXT, TEXT, TEXT)
def test_a_file_with_one_line_ending_keeps_it(ending, text, old, new):
    text, old, new = unix(text) + "\n", unix(old), unix(new)
    old = old if old and old in text else text[:2]
    assume(old != new and text.replace(old, new) != text)
    result = edited(text.replace("\n", ending).encode(), old, new, all=True)
    assert result.decode() == text.replace(old, new).replace("\n", ending)


@given(st.binary(max_size=40), st.binary(max_size=40))
def test_arbitrary_bytes_round_the_match_survive(head, tail):
    head, tail = b"x" + head.replace(b"\0", b""), tail.replace(b"\0", b"")
    assume(b"OLD" not in head + tail)
    assert edited(head + b"<OLD>" + tail, "OLD", "NEW") == head + b"<NEW>" + tail


@given(st.sampled_from([b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE]), st.binary(max_size=60))
def test_whatever_decodes_encodes_to_the_same_bytes(mark, data):
    decoded = decode(mark + data)
    assume(decoded)
    assert decoded.encode(decoded.text) == mark + data


@given(
    st.lists(st.integers(-2, 1), min_size=2, max_size=8),
    st.permutations(["\t", "  ", "    "]),
    st.data(),
)
def test_an_edit_in_other_indentation_lands_in_the_files_own(moves, units, data):
    depths = [0, 1]
    for move in moves:
        depths.append(max(0, depths[-1] + move))
    lines = [(depth, f"line{number}") for number, depth in enumerate(depths)]
    at = data.draw(st.integers(0, len(lines) - 1))
    changed = [*lines[: at + 1], (lines[at][0] + 1, "added"), *lines[at + 1 :]]

    def render(entries, unit):
        return "".join(f"{unit * depth}{text}\n" for depth, text in entries)

    ours, theirs = units[:2]
    result = edited(render(lines, ours).encode(), render(lines, theirs), render(changed, theirs))
    assert result.decode() == render(changed, ours)


@given(TEXT, TEXT, TEXT)
def test_any_edit_is_applied_or_refused_and_loses_no_other_word(text, old, new):
    try:
        result = edited(text.encode(), old, new).decode()
    except ToolError:
        return

    def letters(value):
        return len(re.findall(r"\w", value))

    assert letters(result) == letters(text) - letters(old) + letters(new)
