"""A widget for each block of the conversation."""

import re
import time

from textual import events
from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.content import Content
from textual.style import Style
from textual.widget import Widget
from textual.widgets import Static

from agent.protocol.transcript import Block
from agent.tui.state import tokens_in
from agent.tui.widgets.content import MUTED, coloured_diff, excerpt, more, plain
from agent.tui.widgets.pictures import picture

_MOST_LINES, _WIDEST = 2000, 30_000
_DIFF_HEADING_LINES = 3
_LOCAL_URL = re.compile(r"http://localhost:[0-9]+(?!\S)")
_QUIET_TOOLS = ("read", "search", "fetch", "skill", "plan")
_TONES = {
    "plain": "",
    "bold": "bold",
    "dim": MUTED,
    "red": "$text-error",
    "green": "$text-success",
    "yellow": "$text-warning",
}


class Card(VerticalGroup):
    """A heading, a body that may be folded, and images."""

    def __init__(self, block: Block, expanded: bool) -> None:
        super().__init__(classes=block.kind)
        self.block = block
        self.expanded = expanded
        self._head = Static(classes="head", markup=False)
        self._body = Static(classes="body", markup=False)
        self._shown: tuple[Content, Content] | None = None
        self._drawn_from: object = None
        self._pictured = False

    def compose(self) -> ComposeResult:
        yield self._head
        yield self._body

    async def sync(self) -> None:
        block = self.block
        source = (block.text, block.running, self.expanded, block.running and _seconds(block) // 1)
        if source == self._drawn_from:
            return
        self._drawn_from = source
        draw = {"reasoning": _reasoning, "tool": _tool, "report": _report}.get(block.kind, _message)
        parts = draw(block, self.expanded)
        for widget, part in zip((self._head, self._body), parts, strict=True):
            widget.update(part)
            widget.display = bool(part)
        if block.images and not self._pictured:
            self._pictured = True
            await self.mount_all([picture(url, self.app.no_color) for url in block.images])

    async def on_click(self, event: events.Click) -> None:
        if event.chain == 1 and not self.screen.get_selected_text():
            self.expanded = not self.expanded
            await self.sync()


class ReplyCard(VerticalGroup):
    def __init__(self, block: Block, expanded: bool) -> None:
        super().__init__(classes="reply")
        from agent.tui.widgets.reply import ReplyView

        self.block = block
        self.expanded = expanded
        self._reply = ReplyView()

    def compose(self) -> ComposeResult:
        yield self._reply

    async def sync(self) -> None:
        await self._reply.show(self.block.text)

    def parts(self) -> list[Widget]:
        return list(self._reply.children)


def make_card(block: Block, expanded: bool) -> Card | ReplyCard:
    return (ReplyCard if block.kind == "text" else Card)(block, expanded)


def _seconds(block: Block) -> float:
    end = time.time() if block.running else block.ended
    return max(0.0, end - block.began) if block.began and end else 0.0


def _message(block: Block, expanded: bool) -> tuple[Content, Content]:
    most, width = (_MOST_LINES, _WIDEST) if expanded else (16, 4000)
    text, left_out = excerpt(block.text, most, width)
    head = plain(text)
    for url in _LOCAL_URL.finditer(head.plain):
        head = head.stylize(Style(link=url[0], underline=True), *url.span())
    return head, more(left_out, expanded) if left_out else Content()


def _report(block: Block, _: bool) -> tuple[Content, Content]:
    from agent.protocol.report_text import tone_of

    lines = (plain(line, _TONES[tone_of(line)]) for line in block.text.split("\n"))
    return Content("\n").join(lines), Content()


def _reasoning(block: Block, expanded: bool) -> tuple[Content, Content]:
    facts = ["Thinking" if block.running else "Thought", tokens_in(len(block.text))]
    if _seconds(block) >= 1 or block.running:
        facts.append(f"{_seconds(block):.0f} s")
    head = plain(f"{'▾' if expanded else '▸'} {' · '.join(facts)}", MUTED)
    most = 20_000 if block.running else 400_000
    return head, plain(block.text[-most:].strip(), f"italic {MUTED}") if expanded else Content()


def _tool(block: Block, expanded: bool) -> tuple[Content, Content]:
    mark = ("○", "$text-warning") if block.running else ("✓", "$text-success")
    most, width = (_MOST_LINES, _WIDEST) if expanded else (3, 400)
    summary, cut = excerpt(block.summary, most, width)
    head = Content.assemble(
        ("✗", "$text-error") if block.is_error else mark,
        plain(f" {block.name[:40]} ", "bold"),
        plain(f"{summary} …" if cut else summary),
        plain(f"  {_seconds(block):.0f} s" if _seconds(block) >= 2 else "", MUTED),
    )
    if block.name in _QUIET_TOOLS and not (expanded or block.is_error):
        return head, Content()
    lines = 20 if block.diff or block.by_user else 5
    most, width = (_MOST_LINES, _WIDEST) if expanded else (lines, 400)
    if block.diff:
        text, left_out = excerpt(block.diff, most + _DIFF_HEADING_LINES, width)
        parts = [coloured_diff(text)]
        if left_out:
            parts.append(more(left_out, expanded))
    else:
        text, left_out = excerpt(block.text, most, width, from_end=True)
        if not expanded:
            text = re.sub(" {24,}", " " * 8, text)  # The program padded it for a wider terminal.
        earlier = [more(left_out, expanded)] if left_out and not block.running else []
        parts = [*earlier, plain(text, "" if block.is_error else MUTED)]
    return head, Content("\n").join(parts)
