"""Puts masks in the place of keys, whether a text holds them whole or cut short."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, quote_plus

from agent.workspace.keys.values import Key, label_for, looks_random

MASK = re.compile(r"\[masked:[a-z0-9-]+\]")
# The start or the end of a key is masked from these lengths.
_PART, _RANDOM_PART, _PART_AT_A_CUT = 20, 12, 6
_CUT = re.compile(r"[ \n]?\[…[^\]\n]{0,300}\][ \n]?|\n\[Cut here|…|\.{3,}")

_XML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


class _Span(NamedTuple):
    start: int
    end: int
    key: Key


class Masker:
    """Masks the keys that it was given. A key stays known, even if its file changes."""

    def __init__(self) -> None:
        self._forms: dict[str, Key] = {}
        """Each way in which a program may print a key."""
        self._joined = ""
        self._by_end: dict[str, list[str]] = {}
        self._masks: dict[str, str] = {}
        self._labels: Counter[str] = Counter()
        self._issued: set[str] = set()

    @property
    def has_keys(self) -> bool:
        return bool(self._forms)

    def add(self, keys: Iterable[Key]) -> None:
        for key in dict.fromkeys(keys):
            for form in dict.fromkeys(_forms_of(key)):
                if form not in self._forms:
                    self._forms[form] = key
                    ends = {form} if key.before else set(_ends_of(form))
                    for end in ends:
                        self._by_end.setdefault(end, []).append(form)
            self._mask_for(key.value, key.name)
        self._joined = "\0".join(["", *(f for f, key in self._forms.items() if not key.before), ""])

    def include(self, folders: Iterable[Path]) -> None:
        """Looks in these added folders too, from now on."""

    def survey(self) -> None:
        """Looks for new keys before a turn. This class has nowhere to look."""

    def look(self, mentions: str = "") -> None:
        """Looks quickly for new keys around a call. `mentions` may name their files."""

    def __call__(self, text: str) -> str:
        return self.reversibly(text)[0] if text else text

    def reversibly(self, text: str) -> tuple[str, dict[str, str]]:
        """Returns the masked text, and what each mask in it stands for."""
        pieces, hidden, done = [], {}, 0
        for start, end, key in self._spans(text):
            value = text[start:end]
            name = f"{key.name}-part" if len(value) < len(key.value) else key.name
            mask = self._mask_for(value, name)
            pieces += [text[done:start], mask]
            hidden[mask], done = value, end
        return "".join([*pieces, text[done:]]), hidden

    def excerpt(self, text: str) -> str:
        """Masks a text that may begin or end in the middle of a key."""
        return self(f"…{text}…")[1:-1]

    def data(self, data: bytes) -> bytes:
        return os.fsencode(self(os.fsdecode(data))) if self.has_keys else data

    def found_in(self, data: bytes) -> bool:
        found = [key for form, key in self._forms.items() if os.fsencode(form) in data]
        return not all(map(self._is_public, found))

    def masks_in(self, text: str) -> list[str]:
        """Returns the masks in a text that stand for a key."""
        return [mask for mask in MASK.findall(text) if mask in self._issued]

    def _is_public(self, key: Key) -> bool:
        return False

    def _mask_for(self, value: str, name: str) -> str:
        label = label_for(name)[-40:] or "key"
        while value not in self._masks:
            self._labels[label] += 1
            number = self._labels[label]
            mask = f"[masked:{label}-{number}]" if number > 1 else f"[masked:{label}]"
            if mask not in self._issued:
                self._masks[value] = mask
                self._issued.add(mask)
        return self._masks[value]

    def _spans(self, text: str) -> list[_Span]:
        """Returns the stretches to mask, in order and without overlaps."""
        if not self.has_keys:
            return []
        found = [*self._whole_or_long(text), *self._beside_cuts(text)]
        masks = (m for m in MASK.finditer(text) if m[0] in self._issued) if found else ()
        in_a_mask = {position for mask in masks for position in range(*mask.span())}
        spans: list[_Span] = []
        for span in sorted(found, key=lambda span: (span.start, -span.end)):
            if span.start in in_a_mask or self._is_public(span.key):
                continue
            if spans and span.start < spans[-1].end:
                spans[-1] = spans[-1]._replace(end=max(span.end, spans[-1].end))
            else:
                spans.append(span)
        return spans

    def _whole_or_long(self, text: str) -> Iterator[_Span]:
        ends = filter(text.__contains__, list(self._by_end))  # An edit runs in a thread.
        for form in dict.fromkeys(form for end in ends for form in self._by_end[end]):
            key = self._forms[form]
            if key.before:
                for at in _places(text, form):
                    yield _Span(at + len(key.before), at + len(form) - len(key.after), key)
                continue
            first, last = _ends_of(form)
            for at in _places(text, first):
                yield _Span(at, at + _shared(form, text[at : at + len(form)]), key)
            if last == form:
                continue
            for at in _places(text, last):
                end = at + len(last)
                length = _shared(form[::-1], text[max(0, end - len(form)) : end][::-1])
                yield _Span(end - length, end, key)

    def _beside_cuts(self, text: str) -> Iterator[_Span]:
        """Finds pieces of keys beside the mark of a cut, be it ours or a program's like pytest."""
        for cut in _CUT.finditer(text):
            for edge, step in ((cut.start(), -1), (cut.end(), 1)):
                probe = _beside(text, edge, step, _PART_AT_A_CUT)
                if len(probe) == _PART_AT_A_CUT and probe in self._joined:
                    yield from self._part_at(text, edge, step)

    def _part_at(self, text: str, edge: int, step: int) -> Iterator[_Span]:
        """Finds the longest piece of a key at `edge`, if it is an end of the key or is long."""
        part = ""
        while len(longer := _beside(text, edge, step, len(part) + 1)) > len(part):
            if "\0" in longer or longer not in self._joined:
                break
            part = longer
        wanted = part
        if len(part) < _PART:  # A short piece counts only as the start or the end of a key.
            wanted = f"\0{part}" if step < 0 else f"{part}\0"
        is_a_word = len(part) < _RANDOM_PART and part.isalpha() and part[1:].islower()
        if len(part) >= _PART_AT_A_CUT and not is_a_word and (at := self._joined.find(wanted)) >= 0:
            start = self._joined.rfind("\0", 0, at + 1) + 1
            key = self._forms[self._joined[start : self._joined.index("\0", start)]]
            yield _Span(min(edge, edge + step * len(part)), max(edge, edge + step * len(part)), key)


def _forms_of(key: Key) -> list[str]:
    value = key.value
    if key.before:
        return [f"{key.before}{value}{key.after}"]
    data = value.encode(errors="replace")
    escaped = [json.dumps(value)[1:-1], repr(value)[1:-1], value.translate(_XML)]
    # A page's snapshot folds white space, and quotes as JSON does, perhaps within YAML's quotes.
    folded = json.dumps(" ".join(value.split()), ensure_ascii=False)[1:-1]
    escaped += [folded, folded.replace("'", "''")] if len(folded) >= 6 else []
    return [value, quote(data), quote(data, safe=""), quote_plus(data), *escaped]


def _ends_of(form: str) -> tuple[str, str]:
    """Returns the start and the end by which a key is found.

    They are longer where a short one could be a common prefix, such as sk-ant-api03.
    """
    first, last, is_random = form[:_RANDOM_PART], form[-_RANDOM_PART:], looks_random(form)
    if form.startswith("eyJ") and "." in form:  # Most JSON web tokens share their first part.
        return form[: form.index(".") + _PART], last
    return (
        first if is_random and first.isalnum() else form[:_PART],
        last if is_random else form[-_PART:],
    )


def _places(text: str, part: str) -> Iterator[int]:
    at = text.find(part)
    while at >= 0:
        yield at
        at = text.find(part, at + len(part))


def _shared(a: str, b: str) -> int:
    return len(a) if a == b else len(os.path.commonprefix([a, b]))  # noqa: RUF071


def _beside(text: str, edge: int, step: int, length: int) -> str:
    return text[edge : edge + length] if step > 0 else text[max(0, edge - length) : edge]
