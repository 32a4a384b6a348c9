"""Assembles tool calls from their fragments.

Servers leave out, repeat and renew both `index` and `id`, so neither says where a call ends.
Its arguments do: a call is open until they are whole JSON.
"""

import contextlib
import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from agent.model.stream.values import storable, string
from agent.storage.records import ToolCall
from agent.text.escaping import well_formed

MOST_CALLS = 256
MOST_ROUNDS = 6
REPEATED, TOO_MANY_CALLS = "repeated", "too_many_calls"
"""The values of `finish` for a reply that the assembler cut short."""
_LONGEST_CYCLE = 8
_EXTRAS = ("provider_specific_fields", "extra_content")
_STRUCTURE = re.compile(r'\\.?|["{}\[\]]', re.DOTALL)
_BARE_NAME = re.compile(r"\s*(?:functions\.)?([\w-]*)")


class _Arguments:
    """JSON text that grows, and knows when it is whole without being parsed again."""

    def __init__(self) -> None:
        self.is_whole = False
        self.length = 0
        self._parts: list[str] = []
        self._depth = 0
        self._in_string = self._escaping = False

    def __str__(self) -> str:
        self._parts[:] = ["".join(self._parts)]
        return self._parts[0]

    def add(self, piece: str) -> None:
        self._parts.append(piece)
        self.length += len(piece)
        start, self._escaping = int(self._escaping), False
        for mark in _STRUCTURE.findall(piece, start):
            if mark[0] == "\\":
                self._escaping = mark == "\\"
            elif mark == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self._depth += 1 if mark in "{[" else -1
                self.is_whole = self._depth <= 0


@dataclass
class _Call:
    index: int | None
    id: str = ""
    name: str = ""
    arguments: _Arguments = field(default_factory=_Arguments)
    extra: dict[str, Any] = field(default_factory=dict)
    fragments: int = 0
    is_cumulative: bool = False
    """Each fragment repeats all the arguments so far."""

    def extend(self, piece: str) -> str:
        """Adds to the arguments, and returns what was new."""
        if piece.startswith("{") and self.arguments.length:
            so_far = str(self.arguments)
            # After a colon or in a list, an object may begin as the one around it did.
            may_nest = so_far.rstrip().endswith((":", "[", ",")) and not self.is_cumulative
            if so_far == "{}":  # A placeholder.
                self.arguments = _Arguments()
            elif self.arguments.is_whole and piece == "{}":
                piece = ""
            elif piece.startswith(so_far) and not may_nest:
                self.is_cumulative, piece = True, piece[len(so_far) :]
        if piece:
            self.arguments.add(piece)
        return piece


class CallAssembler:
    def __init__(self, tools: Collection[str]) -> None:
        self.cut: str | None = None
        """Why the rest of the reply is not wanted."""
        self.other_characters = 0
        """The size of what is kept beside names and arguments."""
        self._tools = tools
        self._calls: list[_Call] = []
        self._at_index: dict[int | None, _Call] = {}

    def add(self, fragment: dict[str, Any]) -> tuple[str, str]:
        """Returns the name of the fragment's call, and what it added to the arguments."""
        function = fragment.get("function") or {}
        index, name = fragment.get("index"), string(function.get("name"))
        call_id = str(fragment["id"]) if type(fragment.get("id")) is int else fragment.get("id")
        call_id, piece = string(call_id), function.get("arguments")
        if isinstance(piece, dict):
            piece = json.dumps(storable(piece), ensure_ascii=False)
        piece = string(piece)
        extra = {key: storable(fragment[key], 1) for key in _EXTRAS if fragment.get(key)}
        if not (call_id or name or piece or extra):
            return "", ""
        call = self._candidate(index, call_id, name)
        if call is None or self._begins_another(call, call_id, name, piece):
            self._cut_if_endless()
            if self.cut:
                return "", ""
            call = _Call(index)
            self._calls.append(call)
        if index is not None:
            self._at_index[index] = call
        call.fragments += 1
        if not call.id:
            call.id = call_id
            self.other_characters += len(call_id)
        if name and name != call.name:
            call.name += name
            self.other_characters += len(name)
        if extra and extra != call.extra:
            call.extra |= extra
            self.other_characters += len(str(extra))
        return call.name, call.extend(piece)

    def finish(self, step: int) -> tuple[ToolCall, ...]:
        self._cut_repeats()
        filled = {(call.index, call.name) for call in self._calls if call.arguments.length}
        calls: dict[str, ToolCall] = {}
        name, sent = "", set[tuple[str, str, str]]()
        for call in self._calls:
            if not call.arguments.length and (call.index, call.name) in filled:
                continue  # The server named a finished call once more.
            name = self._declared(call) or call.name or (name if not call.id else "")
            whole = (call.id, name, _canonical(str(call.arguments)))
            if call.id and whole in sent:
                continue  # Or it sent all of one once more.
            sent.add(whole)
            call_id = well_formed(call.id)
            if not call_id or call_id in calls:
                call_id = f"call_{step}_{len(calls)}"
            while call_id in calls:
                call_id += "_"
            arguments = well_formed(_decoded_once(str(call.arguments)))
            calls[call_id] = ToolCall(call_id, well_formed(name), arguments, call.extra)
        return tuple(calls.values())

    def _candidate(self, index: int | None, call_id: str, name: str) -> _Call | None:
        """Returns the call that a fragment would continue."""
        at_index = self._at_index.get(index)
        if at_index and (not call_id or call_id == at_index.id):
            return at_index
        with_id = next((c for c in reversed(self._calls) if call_id and c.id == call_id), None)
        if at_index:
            return with_id if with_id and not with_id.arguments.is_whole else at_index
        if not self._calls or (name and index is not None):
            return None
        # Only a call's first fragment has an index, or each fragment has another.
        last = with_id or self._calls[-1]
        is_foreign = bool(call_id) and not with_id and index is not None
        return None if is_foreign or (last.arguments.is_whole and index is not None) else last

    def _begins_another(self, call: _Call, call_id: str, name: str, piece: str) -> bool:
        if name and call.name and name != call.name:
            is_rest_of_name = any(tool.startswith(call.name + name) for tool in self._tools)
            return bool(call.arguments.length) or not is_rest_of_name
        if not call.arguments.is_whole:
            return False
        has_other_id = bool(call_id and call.id) and call_id != call.id
        if not piece.lstrip().startswith("{"):
            return not piece and bool((name and call.name) or has_other_id)
        so_far = str(call.arguments)
        if name and call.name:  # Some servers send a finished call once more.
            return has_other_id or piece != so_far or not (call_id or call.fragments > 1)
        return has_other_id or (piece != so_far and "{}" not in (piece, so_far))

    def _declared(self, call: _Call) -> str | None:
        """Finds the tool in a name or an id such as `functions.shell:0`."""
        if call.name in self._tools:
            return call.name
        match = _BARE_NAME.match(call.name or call.id)
        return match[1] if match and match[1] in self._tools else None

    def _cut_if_endless(self) -> None:
        self._cut_repeats()
        if len(self._calls) == MOST_CALLS:
            self.cut = TOO_MANY_CALLS

    def _cut_repeats(self) -> None:
        """Cuts the reply if a call, or a cycle of calls, repeats too often. One round is kept."""
        if len(self._calls) <= MOST_ROUNDS:
            return
        # A server may open all its calls first, and fill them later.
        calls = [
            call.arguments.is_whole and (call.name, str(call.arguments))
            for call in self._calls[-_LONGEST_CYCLE * (MOST_ROUNDS + 1) :]
        ]
        for length in range(1, _LONGEST_CYCLE + 1):
            rounds = calls[-length:] * (MOST_ROUNDS + 1)
            if all(rounds) and calls[-len(rounds) :] == rounds:
                del self._calls[-length * MOST_ROUNDS :]
                self.cut = REPEATED
                return


def _canonical(arguments: str) -> str:
    with contextlib.suppress(ValueError, RecursionError):
        return json.dumps(json.loads(arguments), sort_keys=True)
    return arguments


def _decoded_once(arguments: str) -> str:
    """Unwraps arguments that the server encoded as JSON twice."""
    if arguments.startswith('"'):
        with contextlib.suppress(ValueError):
            return str(json.loads(arguments))
    return arguments
