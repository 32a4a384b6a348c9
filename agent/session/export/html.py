"""Export to one HTML page that loads nothing and runs nothing."""

import html
from pathlib import Path
from string import Template

from markdown_it import MarkdownIt

from agent.protocol.transcript import Block, Transcript
from agent.session.export.markdown import is_inline_image
from agent.storage.records import Header
from agent.text.escaping import printable
from agent.text.wording import count

_PAGE = Path(__file__).with_name("page.html")
_DIFF_CLASSES = {"+": "added", "-": "removed", "@": "hunk"}


def to_html(header: Header, transcript: Transcript) -> str:
    markdown = MarkdownIt("js-default").disable("image")
    spending = transcript.spending
    facts = [
        header.workspace,
        header.created,
        count(spending.requests, "request"),
        spending.cost,
    ]
    return Template(_PAGE.read_text(encoding="utf-8")).substitute(
        title=_text(f"Session {header.id}"),
        facts=_text(" · ".join(facts)),
        body="\n".join(_block(block, markdown) for block in transcript.blocks),
    )


def _block(block: Block, markdown: MarkdownIt) -> str:
    images = "".join(f'<img alt="" src="{url}">' for url in block.images if is_inline_image(url))
    if block.kind == "text":
        return f'<div class="reply">{markdown.render(printable(block.text))}</div>'
    if block.kind == "reasoning":
        return _folded("reasoning", "Reasoning", _text(block.text))
    if block.kind == "tool":
        title = f"<b>{_text(block.name)}</b> {_text(block.summary)}"
        body = _diff(block.diff) if block.diff else _text(block.text)
        return (
            _folded("tool failed" if block.is_error else "tool", title, body, bool(block.diff))
            + images
        )
    return f'<div class="plain {block.kind}">{_text(block.text)}</div>{images}'


def _folded(classes: str, title: str, body: str, shown: bool = False) -> str:
    opening = f'<details class="{classes}"{" open" if shown else ""}>'
    return f"{opening}<summary>{title}</summary><pre>{body}</pre></details>"


def _diff(diff: str) -> str:
    return "\n".join(
        f'<span class="{_DIFF_CLASSES.get(line[:1], "same")}">{_text(line)}</span>'
        for line in diff.split("\n")[2:]
    )


def _text(text: str) -> str:
    return html.escape(printable(text))
