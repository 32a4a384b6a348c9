"""A scrolling diff of any length. Only the rows in view are coloured."""

from rich.cells import cell_len, chop_cells
from textual.content import Content
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.visual import Visual

from agent.tui.widgets.diff.colours import TINTS, code_of, gutter
from agent.tui.widgets.diff.rows import DiffRow, number_width, rows_of

_ROWS_AT_ONCE = 200
_TAB = 4


class DiffView(ScrollView, can_focus=False):
    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self._path = ""
        self._rows: list[DiffRow] = []
        self._digits = self._width = 0
        self._lines: list[tuple[int, int, int]] = []
        """Each line of the screen: its row, and the part of that row's text which it shows."""
        self._code: dict[int, list[Content]] = {}

    def show(self, path: str, diff: str) -> None:
        rows = rows_of(diff)
        if "\t" in diff:
            rows = [row._replace(text=row.text.expandtabs(_TAB)) for row in rows]
        self._path, self._rows, self._digits, self._code = path, rows, number_width(rows), {}
        self._wrap()
        self.scroll_home(animate=False, immediate=True)

    def on_resize(self) -> None:
        if self.scrollable_content_region.width != self._width:
            self._wrap()

    def render_line(self, y: int) -> Strip:
        y += self.scroll_offset.y
        if y >= len(self._lines):
            return Strip.blank(self._width, self.rich_style)
        index, start, end = self._lines[y]
        row, (batch, place) = self._rows[index], divmod(index, _ROWS_AT_ONCE)
        if batch not in self._code:
            rows = self._rows[index - place : index - place + _ROWS_AT_ONCE]
            self._code[batch] = code_of(rows, self._path)
        lead = Content(" " * (self._digits + 2)) if start else gutter(row, self._digits)
        line = (lead + self._code[batch][place][start:end]).truncate(self._width, pad=True)
        line = line.stylize_before(TINTS.get(row.mark, ""))
        return Visual.to_strips(self, line, self._width, 1, self.visual_style)[0]

    def _wrap(self) -> None:
        self._width = self.scrollable_content_region.width
        room = max(8, self._width - self._digits - 2)
        self._lines = []
        for index, row in enumerate(self._rows if self._width else ()):
            start = 0
            for part in [row.text] if cell_len(row.text) <= room else chop_cells(row.text, room):
                self._lines.append((index, start, start + len(part)))
                start += len(part)
        self.virtual_size = Size(self._width, len(self._lines))
        self.refresh()
