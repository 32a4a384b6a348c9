"""The dialog of /diff: the changed files, and the diff of the one that is chosen."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Container, Vertical
from textual.content import Content
from textual.widgets import Static

from agent.errors import AgentError
from agent.protocol.wire import Json, RpcError
from agent.text.wording import count
from agent.tui.link import DaemonLink
from agent.tui.widgets.choices import Choice, Choices
from agent.tui.widgets.content import MUTED, one_line, plain
from agent.tui.widgets.dialogs import Dialog, Picker
from agent.tui.widgets.diff.view import DiffView

_WIDE = 120
_SIDE_COLUMNS = 44
_ROWS_ABOVE = 4
_CUT = "The rest is too long to show here. `kimi-agent diff` has all of it."


class DiffBrowser(Dialog):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        ("q", "close"),
        ("left,p", "choose(-1)"),
        ("right,n", "choose(1)"),
        ("up,k", "lines(-1)"),
        ("down,j", "lines(1)"),
        ("pageup", "pages(-1)"),
        ("pagedown,space", "pages(1)"),
        ("home", "pages(-1000000)"),
        ("end", "pages(1000000)"),
        ("a", "other_scope"),
        ("r", "put_back"),
    ]

    def __init__(self, link: DaemonLink, changes: Json, whole_session: bool) -> None:
        super().__init__()
        self.done: list[str] = []
        """A sentence on each file that was put back, or brought back."""
        self._link = link
        self._changes = changes
        self._whole_session = whole_session
        self._is_asking = False
        self._heading = Static(classes="title")
        self._files = Choices()
        self._files.can_focus = False
        self._caption = Static(classes="caption")
        self._view = DiffView()
        self._hint = Static(classes="hint")

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog page"):
            yield self._heading
            with Container(classes="panes"):
                yield self._files
                with Vertical():
                    yield self._caption
                    yield self._view
            yield self._hint

    def on_resize(self) -> None:
        self.set_class(self.size.width >= _WIDE, "wide")
        self._list_files()

    def on_mount(self) -> None:
        self._list_files()
        self._show_file()

    def on_choices_chosen(self, event: Choices.Chosen) -> None:
        event.stop()
        self._show_file()

    def action_choose(self, step: int) -> None:
        self._files.move(step)
        self._show_file()

    def action_lines(self, lines: int) -> None:
        """Scrolls, and from either end of a diff goes on to the neighbouring file."""
        view, files = self._view, self._changes["files"]
        at_the_end = view.scroll_y >= view.max_scroll_y if lines > 0 else view.scroll_y <= 0
        if not at_the_end:
            view.scroll_relative(y=lines, animate=False, immediate=True)
        elif files and self._file is not files[-1 if lines > 0 else 0]:
            self.action_choose(lines)

    def action_pages(self, pages: int) -> None:
        lines = pages * max(1, self._view.size.height - 1)
        self._view.scroll_relative(y=lines, animate=False, immediate=True)

    def action_other_scope(self) -> None:
        self.run_worker(self._load(not self._whole_session), group="list", exclusive=True)

    def action_put_back(self) -> None:
        if self._file and not self._is_asking:
            self._is_asking = True
            self.run_worker(self._put_back(self._file))

    @property
    def _file(self) -> Json | None:
        chosen = self._files.current
        return next(
            (f for f in self._changes["files"] if chosen and f["path"] == chosen.value), None
        )

    async def _load(self, whole_session: bool) -> None:
        try:
            self._changes = await self._link.call("session.changes", all=whole_session)
        except AgentError as error:
            self._explain(str(error), "$text-error")
            return
        self._whole_session = whole_session
        self._list_files()
        self._show_file()

    async def _put_back(self, file: Json) -> None:
        request = {"path": file["path"], "all": self._whole_session, "reverse": file["put_back"]}
        try:
            if outcome := await self._ask_if_need_be(request):
                self.done.append(outcome["text"])
                await self._load(self._whole_session)
                self._explain(f"{outcome['text']} Press r to reverse that.", "$text-success")
        except AgentError as error:
            self._explain(str(error), "$text-error")
        finally:
            self._is_asking = False

    async def _ask_if_need_be(self, request: Json) -> Json | None:
        try:
            return await self._link.call("session.put_back", **request)
        except RpcError as error:
            if error.tag != "changed_by_others":
                raise
            choices = [
                Choice("", "Leave it as it is"),
                Choice("yes", "Overwrite; it is saved first"),
            ]
            question = Picker("Not only the agent changed this", choices, str(error))
        if await self.app.push_screen_wait(question):
            return await self._link.call("session.put_back", **request, force=True)
        return None

    def _list_files(self) -> None:
        files, chosen = self._changes["files"], self._files.current
        is_wide = self.has_class("wide")
        room = max(12, (_SIDE_COLUMNS if is_wide else self.size.width - 4) - 18)
        self._files.rows = max(1, self.size.height - 6) if is_wide else _ROWS_ABOVE
        self._files.offer(
            [
                Choice(f["path"], f"{f['status']} {_end_of(f['path'], room)}", _size(f))
                for f in files
            ]
        )
        if chosen and any(file["path"] == chosen.value for file in files):
            self._files.point_at(chosen.value)
        kept = [file for file in files if not file["put_back"]]
        added, removed = (sum(file[side] for file in kept) for side in ("added", "removed"))
        totals = plain(
            f"  {count(len(kept), 'file')}, +{added:,} -{removed:,}", f"not bold {MUTED}"
        )
        scope = f"for: {self._changes['prompt']}"
        if self._whole_session:
            scope = "of the whole session"
        heading = plain(f"Changes {one_line(scope)}")
        room = max(20, self.size.width - 4 - totals.cell_length)
        self._heading.update(heading.truncate(room, ellipsis=True) + totals)

    def _show_file(self) -> None:
        file = self._file
        self._explain()
        if file is None:
            self._caption.update("No file that undo covers was changed.")
            self._view.show("", "")
            return
        state = "  put back: this change is no longer in the file" if file["put_back"] else ""
        self._caption.update(plain(one_line(file["path"]), "bold") + plain(state, "$text-warning"))
        if file["patch"] is None:
            self.run_worker(self._fetch(file), group="file", exclusive=True)
        self._show_diff(file)

    def _show_diff(self, file: Json) -> None:
        parts = [
            file["note"],
            (file["patch"] or "").removesuffix("\n"),
            _CUT if file["cut"] else "",
        ]
        self._view.show(file["path"], "\n".join(filter(None, parts)))

    async def _fetch(self, file: Json) -> None:
        """Asks for a diff that had no room beside the others."""
        try:
            one = await self._link.call(
                "session.changes", all=self._whole_session, path=file["path"]
            )
        except AgentError as error:
            self._explain(str(error), "$text-error")
            return
        file.update(next(iter(one["files"]), {"patch": ""}))
        if file is self._file:
            self._show_diff(file)

    def _explain(self, text: str = "", style: str = "") -> None:
        file = self._file
        keys = [
            "←→ file",
            "↑↓ scroll",
            "r: bring back" if file and file["put_back"] else "r: put back",
            "a: last turn" if self._whole_session else "a: whole session",
            "esc closes",
        ]
        lines = [plain(one_line(text), style)] if text else []
        self._hint.update(Content("\n").join([*lines, plain(" · ".join(keys))]))


def _size(file: Json) -> str:
    if file["put_back"]:
        return "put back"
    return f"+{file['added']} -{file['removed']}" if file["added"] or file["removed"] else ""


def _end_of(path: str, room: int) -> str:
    return path if len(path) <= room else f"…{path[1 - room :]}"
