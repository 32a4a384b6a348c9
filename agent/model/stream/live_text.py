"""Shows a reply's text as it comes, and holds back what may turn out to be markup."""

import re

from agent.model.stream.markup import OPENERS, THINK, THINK_END
from agent.protocol.events import Emit, ReasoningDelta, TextDelta
from agent.text.escaping import well_formed

_LONGEST_OPENER = max(map(len, OPENERS))
_BEGINNINGS = {opener[:end] for opener in OPENERS for end in range(1, len(opener))}
# Prose ends sentences with "functions.", so that opener counts only with a word behind it.
_OPENER = re.compile(
    "|".join(re.escape(opener) + (r"\w" if opener[-1] == "." else "") for opener in OPENERS)
)
_UNFINISHED = re.compile(f"(?:{'|'.join(map(re.escape, [*_BEGINNINGS, 'functions.']))})\\Z")


class LiveText:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._shown: list[str] = []
        self._held = ""
        self._is_thinking = self._has_thought = self._has_markup = False

    def add(self, piece: str) -> None:
        if self._has_markup:
            return
        text, self._held = self._held + piece, ""
        if not (self._shown or self._has_thought) and text.lstrip().startswith(THINK):
            text, self._is_thinking, self._has_thought = text.lstrip()[len(THINK) :], True, True
        if self._is_thinking:
            thought, ended, text = text.partition(THINK_END)
            if thought := thought if ended else self._hold_end(thought):
                self._emit(ReasoningDelta(well_formed(thought)))
            self._is_thinking = not ended
        if not self._shown and self._has_thought:
            text = text.lstrip()
        elif not self._shown and len(text) < 100 and THINK.startswith(text.lstrip()):
            self._held, text = text, ""
        if opener := _OPENER.search(text):
            self._has_markup = True
            self._show(text[: opener.start()])
        elif text:
            self._show(self._hold_end(text))

    def finish(self, text: str) -> None:
        """Shows the rest of the reply's final text."""
        shown = well_formed("".join(self._shown))
        if text.startswith(shown):
            self._show(text[len(shown) :])
        elif not shown.startswith(text):  # What was shown turned out to be reasoning.
            self._show(f"\n\n{text}")

    def _hold_end(self, text: str) -> str:
        if unfinished := _UNFINISHED.search(text, max(0, len(text) - _LONGEST_OPENER)):
            text, self._held = text[: unfinished.start()], unfinished[0]
        return text

    def _show(self, text: str) -> None:
        if text:
            self._shown.append(text)
            self._emit(TextDelta(well_formed(text)))
