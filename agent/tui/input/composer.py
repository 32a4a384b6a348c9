"""The text area in which the user writes messages."""

import asyncio

from textual import events
from textual.message import Message
from textual.widgets import TextArea

from agent.errors import UsageError
from agent.tui.input.attachments import Attachments, clipboard_image, image_at
from agent.tui.input.completion import Completion
from agent.tui.input.editor import edit_in_editor
from agent.tui.input.history import History

_LINE_BREAKS = ("ctrl+j", "shift+enter", "alt+enter", "newline")


class Composer(TextArea):
    class Submitted(Message):
        def __init__(self, text: str, images: list[bytes], steer: bool) -> None:
            super().__init__()
            self.text, self.images, self.steer = text, images, steer

    class WantsQueued(Message):
        pass

    def __init__(self, history: History, completion: Completion) -> None:
        super().__init__(
            compact=True,
            highlight_cursor_line=False,
            placeholder="Describe a task.   / commands   @ files   ! shell",
        )
        self.cursor_blink = False
        self.attachments = Attachments()
        self.has_queued = False
        self._sent = history
        self._completed_for = ""
        self._completion = completion

    def put_back(self, text: str, images: list[bytes]) -> None:
        """Puts a message back into the composer, before whatever has been typed since."""
        draft = self.attachments.editable(self.attachments.relabel(text, images))
        self._replace_all("\n".join(filter(None, [draft, self.text])))
        self._completion.put_away()

    def discard(self) -> None:
        self._sent.add(self.attachments.text_of(self.text))
        self._replace_all("")

    def complete(self, value: str) -> None:
        row, column = self.cursor_location
        start = (row, column - len(self._completion.token))
        edit = self.replace(self.attachments.editable(value) + " ", start, (row, column))
        self.move_cursor(edit.end_location)
        self._update_completion()

    def on_key(self, event: events.Key) -> None:
        """Handles the composer's keys. Bindings would run only after keys that were typed later."""
        if self._on_completion_key(event.key) or self._on_editing_key(event.key):
            event.stop()
            event.prevent_default()

    def on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.prevent_default()
        text = event.text.replace("\r\n", "\n").replace("\r", "\n")  # Terminals send CR for LF.
        image = image_at(text)
        self._type(self.attachments.add_image(image) if image else self.attachments.editable(text))

    def on_text_area_selection_changed(self) -> None:
        self._update_completion()

    def _update_completion(self) -> None:
        (row, column), edited = self.cursor_location, self.text != self._completed_for
        self._completed_for = self.text
        self._completion.follow(
            self.document.get_line(row)[:column], self.document.line_count == 1, edited
        )

    def _on_completion_key(self, key: str) -> bool:
        if key not in ("up", "down", "tab", "enter", "escape"):
            return False
        self._update_completion()
        completion, choice = self._completion, self._completion.current
        if choice is None:
            return False
        if key in ("up", "down"):
            completion.move(-1 if key == "up" else 1)
        elif key == "escape":
            completion.put_away()
        elif key == "tab" or choice.value != completion.token:
            self.complete(choice.value)
            return key == "tab" or not self.text.startswith("/")
        else:
            return False
        return True

    def _on_editing_key(self, key: str) -> bool:
        at = self.cursor_location
        if key in ("enter", "ctrl+s"):
            self._submit(steer=key == "ctrl+s")
        elif key in _LINE_BREAKS:
            self._type("\n")
        elif key == "up" and self.has_queued and not self.text:
            self.post_message(self.WantsQueued())
        elif key == "up" and self.navigator.is_first_wrapped_line(at):
            self._recall(-1)
        elif key == "down" and self.navigator.is_last_wrapped_line(at):
            self._recall(1)
        elif key == "ctrl+v":
            self.run_worker(self._paste_image())
        elif key == "ctrl+g":
            self._open_editor()
        else:
            return False
        return True

    def _submit(self, steer: bool) -> None:
        text = self.attachments.text_of(self.text)
        if text.strip():
            self._sent.add(text)
            self._replace_all("")
        if text.strip() or steer:
            self.post_message(self.Submitted(text, self.attachments.images_of(text), steer))

    def _recall(self, direction: int) -> None:
        text = self._sent.step(direction, self.attachments.text_of(self.text))
        if text is not None:
            self._replace_all(self.attachments.editable(text))
            self._completion.put_away()

    def _type(self, text: str) -> None:
        self.move_cursor(self.replace(text, *self.selection).end_location)

    def _replace_all(self, text: str) -> None:
        self.move_cursor(self.replace(text, (0, 0), self.document.end).end_location)
        self._update_completion()

    async def _paste_image(self) -> None:
        try:
            self._type(self.attachments.add_image(await asyncio.to_thread(clipboard_image)))
        except UsageError as error:
            self.notify(str(error), severity="warning", markup=False)

    def _open_editor(self) -> None:
        edited = edit_in_editor(self.app, self.attachments.text_of(self.text), "message.md")
        if edited is not None:
            self._replace_all(self.attachments.editable(edited))
