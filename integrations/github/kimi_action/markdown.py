"""Keeps text that others wrote from becoming markup, a mention, a link or a closing keyword."""

import re
import textwrap

MOST_CHARACTERS = 50_000
"""With our own words and the marks below, this stays under GitHub's 65,536."""

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WORDS = r"[A-Za-z0-9 ,.;:'?()$%·*|-]*"
_PLAIN_LINE = re.compile(rf"(?:#{{1,3}} )?{_WORDS}|<details><summary>{_WORDS}</summary>|</details>")
_LINKED = re.compile(r"(?i)www\.|gh-\d|mailto:|xmpp:|:\w+:")
_FENCE = re.compile(r"(`{3,})(\w*)")
_OPENS_REFERENCE = re.compile(r"(?i)[@#](?=\w)|gh(?=-\d)|/(?=(?:issues|pull)/\d)")
_CUT = "\n\nThe rest is left out here, and is in the run's artifact."


def fenced(text: str, language: str = "text") -> str:
    """Puts text in a code block that nothing in it can end."""
    text = re.sub("`{20,}", "`" * 20, _CONTROL.sub("\ufffd", text.replace("\r\n", "\n")))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def quoted(text: object, limit: int = 4000) -> str:
    """Fences prose, and wraps it, since a viewer does not wrap a code block."""
    whole = str(text)
    lines = (whole if len(whole) <= limit else whole[:limit] + "…").split("\n")
    return fenced("\n".join(textwrap.fill(line, 100, break_long_words=False) for line in lines))


def plain_title(text: str) -> str:
    """A title cannot be fenced, and may become a commit's subject, so it keeps only words."""
    words = re.sub(r"(?i)\S*://\S*|\bgh-|[^\w ,.'()-]", " ", text).split()
    return textwrap.shorten(" ".join(words), 80, placeholder="…")


def without_references(markdown: str) -> str:
    """Puts an invisible mark into mentions and issue numbers.

    A squash merge can make a pull request's body a commit message, where fences mean nothing.
    """
    return _OPENS_REFERENCE.sub("\\g<0>\u2060", markdown)


def checked_report(report: str) -> str:
    """Writes report.md afresh, since the job that made it ran the project's code.

    Headings, tables and plain sentences stay. Any other line is fenced.
    """
    blocks: list[str] = []
    lines = iter(report[: 2 * MOST_CHARACTERS].split("\n"))
    size = 0
    for line in lines:
        if opening := _FENCE.fullmatch(line):
            inside = []
            while (inner := next(lines, opening[1])) != opening[1]:
                inside.append(inner)
            # GitHub draws some languages, such as mermaid, and does not show them as text.
            language = opening[2] if opening[2] in ("diff", "sh") else "text"
            block = fenced("\n".join(inside), language)
        elif _PLAIN_LINE.fullmatch(line) and not _LINKED.search(line):
            block = line.strip()
        else:
            block = quoted(line)
        if block.startswith(("`", "<")):
            block = f"\n{block}\n"  # A fence that touches a tag would be a part of its HTML.
        size += len(without_references(block)) + 1
        if size > MOST_CHARACTERS:
            return "\n".join(blocks) + _CUT
        blocks.append(block)
    return "\n".join(blocks).strip()
