"""What `write` and `edit` share: what the model has seen, encoding, and showing the change."""

import difflib
import hashlib

from agent.sandbox.sandbox import Refused
from agent.text.decoding import Decoded
from agent.text.escaping import well_formed
from agent.tools.base import ToolContext, ToolError
from agent.tools.files.lines import as_shown, body_of, common_length, split_lines, window

_MAX_DIFF_LINES = 400
_MAX_COMPARED_LINES = 600  # difflib is quadratic or worse on repetitive lines.
_CONTEXT_LINES = 3


def fingerprint(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


async def as_seen(path: str, data: bytes, context: ToolContext) -> dict[str, str]:
    """Returns the file's fingerprint under its real name, however the call spelled it.

    The result is empty for a file that the tools cannot reach.
    """
    try:
        return {well_formed(await context.sandbox.resolve(path)): fingerprint(data)}
    except Refused:
        return {}


async def changed_unseen(path: str, data: bytes, context: ToolContext) -> bool:
    """Tells whether the model has seen this file, but with other content than `data`."""
    known, now = context.seen(), await as_seen(path, data, context)
    return any(known.get(name, mark) != mark for name, mark in now.items())


def encode_like(original: Decoded, text: str, path: str) -> bytes:
    if original.is_doubtful and not "".join(set(text) - set(original.text)).isascii():
        raise ToolError(
            f"Not changed: {path} is not UTF-8, and has too little text to tell its encoding "
            f"(perhaps {original.encoding}). Add only ASCII, or use shell with iconv."
        )
    try:
        return original.encode(text)
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise ToolError(
            f"Not changed: {path} is in {original.encoding}, which cannot hold {character!r} "
            f"(U+{ord(character):04X}). Use an escape or another character."
        ) from None


def check_no_bytes_lost(before: str, after: str) -> None:
    """Refuses a change that would write U+FFFD, which the model sees in place of a stray byte."""
    if after.count("\ufffd") > before.count("\ufffd") and as_shown(before) != before:
        raise ToolError(
            "Not changed: \ufffd stands for bytes that are not text, and this would destroy them. "
            "Use edit, with an `old` and a `new` that leave those characters out."
        )


def unified_diff(path: str, before: str, after: str) -> str:
    """Makes a diff for display, in which long lines and long diffs are cut."""
    old, new = split_lines(before), split_lines(after)
    same = common_length(old, new)
    start = max(0, same - _CONTEXT_LINES)
    unchanged_end = max(0, common_length(old[same:][::-1], new[same:][::-1]) - _CONTEXT_LINES)
    old, new = old[start : len(old) - unchanged_end], new[start : len(new) - unchanged_end]
    cut = max(len(old), len(new)) > _MAX_COMPARED_LINES
    old, new = old[:_MAX_COMPARED_LINES], new[:_MAX_COMPARED_LINES]
    lines = [f"--- a/{path}", f"+++ b/{path}"]
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES):
        (_, a, _, b, _), (_, _, a_end, _, b_end) = group[0], group[-1]
        lines.append(f"@@ -{_span(start + a, a_end - a)} +{_span(start + b, b_end - b)} @@")
        for tag, i, i_end, j, j_end in group:
            lines += [_marked(" " if tag == "equal" else "-", line) for line in old[i:i_end]]
            lines += [_marked("+", line) for line in new[j:j_end] if tag != "equal"]
    if cut or len(lines) > _MAX_DIFF_LINES:
        lines[_MAX_DIFF_LINES:] = ["[… the rest is not shown]"]
    return "\n".join(lines)


def whole_diff(path: str, before: str, after: str) -> str:
    """Makes a diff for approval, from which nothing is left out."""
    old, new = (as_shown(text).replace("\r\n", "\n").split("\n") for text in (before, after))
    if max(len(old), len(new)) <= _MAX_COMPARED_LINES * 10:
        old, new = (lines[:-1] if lines[-1] == "" else lines for lines in (old, new))
        return "\n".join(difflib.unified_diff(old, new, f"a/{path}", f"b/{path}", lineterm=""))
    start = common_length(old, new)
    end = common_length(old[start:][::-1], new[start:][::-1])
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    heading = [
        f"--- a/{path}",
        f"+++ b/{path}",
        f"@@ -{_span(start, len(old))} +{_span(start, len(new))} @@",
    ]
    return "\n".join([*heading, *(f"-{line}" for line in old), *(f"+{line}" for line in new)])


def _span(start: int, length: int) -> str:
    return f"{start + 1 if length else start},{length}"


def _marked(mark: str, line: str) -> str:
    return mark + window(body_of(line), 0, 400)
