"""Describes the browser's answer for the model, in few words."""

import difflib
import json

from agent.text.escaping import without_escapes
from agent.text.wording import count, shorten
from agent.tools.base import ToolContext
from agent.tools.browser.process import BrowserReply

_MOST_PROBLEMS, _LONGEST_PROBLEM = 5, 800
_LONGEST_LINE, _MOST_LINES_TO_COMPARE = 2000, 5000
_CHANGING = ("click", "type", "press")
_AS_A_FUNCTION = "Write it as a function: async () => { …; return value }"
_HINTS = {
    "ERR_CONNECTION_REFUSED": (
        "Nothing listens there. Start the server with shell in the background, and wait for it"
    ),
    "ERR_UNSAFE_PORT": "Chromium refuses that port. Serve on another",
    "await is only valid": _AS_A_FUNCTION,
    "Illegal return statement": _AS_A_FUNCTION,
    "Download is starting": "That is a file and no page. Use fetch, or curl in shell",
}


def describe_reply(
    reply: BrowserReply, context: ToolContext, action: str, offset: int, *, is_part: bool
) -> str:
    """Keys are masked before anything is cut, since half a key would not be recognised."""

    def clean(text: str) -> str:
        return context.masker.excerpt(without_escapes(text))

    lines = [shorten(clean(reply.error), _LONGEST_PROBLEM)] if reply.error else []
    if reply.url and action not in ("evaluate", "console"):
        title = json.dumps(shorten(clean(reply.title), 200), ensure_ascii=False)
        lines.append(f"Page: {title} at {shorten(clean(reply.url), 300)}")
    notes = [*map(clean, reply.notes), *(h for word, h in _HINTS.items() if word in reply.error)]
    body = clean(reply.text or "")
    if reply.snapshot is not None:
        body = tree = _compact(clean(reply.snapshot))
        if action in _CHANGING:
            body = _changes(context.browser.snapshot, tree, shows_focus=action == "press")
        if not is_part:
            context.browser.snapshot = tree
    if reply.text is not None or reply.snapshot is not None:
        end = offset + context.output_limit // 2
        if end < len(body):
            end = body.rfind("\n", (offset + end) // 2, end) + 1 or end
        lines.append(
            body[offset:end].rstrip("\n") or ("(empty)" if action == "evaluate" else "(blank page)")
        )
        if end < len(body):
            again = action if action in ("evaluate", "console") else "snapshot"
            notes.append(f"{len(body):,} characters in all; go on with {again} and offset={end}")
    if reply.problems:
        lines.append("New errors:")
        lines += [shorten(clean(p), _LONGEST_PROBLEM) for p in reply.problems[:_MOST_PROBLEMS]]
        if (more := len(reply.problems) - _MOST_PROBLEMS) > 0:
            notes.append(f"`console` has {count(more, 'further error')}")
    notes += context.sandbox.take_problems()
    return "\n".join([*lines, *(f"[{note}]" for note in notes)])


def _compact(snapshot: str) -> str:
    """Cuts long lines, and drops the pointer's shape from links and buttons, which all have it."""
    lines = []
    for line in snapshot.split("\n"):
        if line.lstrip(" -'").startswith(("link", "button")):
            line = line.replace(" [cursor=pointer]", "")
        lines.append(shorten(line, _LONGEST_LINE))
    return "\n".join(lines)


def _changes(before: str, after: str, shows_focus: bool) -> str:
    """Returns the lines that differ, or the whole of `after` if that is hardly longer."""
    if not shows_focus:
        before, after = before.replace(" [active]", ""), after.replace(" [active]", "")
    if before == after:
        return "Nothing changed in the page's tree."
    old, new = before.split("\n"), after.split("\n")
    if max(len(old), len(new)) > _MOST_LINES_TO_COMPARE:
        return after
    differences = list(difflib.unified_diff(old, new, n=1, lineterm=""))[3:]
    text = "\n".join("…" if line.startswith("@@") else line for line in differences)
    return f"Changes:\n{text}" if len(text) < len(after) * 0.6 else after
