"""Reads a reply's chunks from server-sent events.

A parser that keeps to the standard would drop what some servers send: an error in a field named
`error`, or as a bare line of JSON.
"""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Any

from agent.model.classify import classify
from agent.model.failures import Kind, ModelFailure
from agent.model.stream.assembler import DONE


class EventReader:
    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._ends_in_return = False
        self._name = b""
        self._data: list[bytes] = []

    def add(self, block: bytes) -> Iterator[Any]:
        if self._ends_in_return:
            block = block.removeprefix(b"\n")
        self._ends_in_return = block.endswith(b"\r")
        for line in block.splitlines(keepends=True):
            self._unfinished.append(line)
            if line.endswith((b"\n", b"\r")):
                line, self._unfinished = b"".join(self._unfinished).strip(), []
                yield from self._read_line(line)

    def _read_line(self, line: bytes) -> Iterator[Any]:
        field, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
        if field == b"event":
            self._name = value.strip()
        elif field == b"data":
            self._data.append(value)
        elif field == b"error":
            raise classify(None, value)
        elif line.startswith(b"{"):
            self._data.append(line)
        elif not line:
            name, data = self._name, b"\n".join(self._data).strip()
            self._name, self._data = b"", []
            if name == b"error":
                raise classify(None, data)
            if data not in (b"", b"null") and name not in (b"ping", b"keepalive"):
                yield DONE if data == b"[DONE]" else _parse(data)


async def read_chunks(blocks: AsyncIterator[bytes]) -> AsyncGenerator[Any, None]:
    reader = EventReader()
    async for block in blocks:
        for chunk in reader.add(block):
            yield chunk
    for chunk in reader.add(b"\n\n\n"):  # The last event may lack its blank line.
        yield chunk


def _parse(data: bytes) -> Any:
    # Not msgspec: it refuses half of a surrogate pair, and a chunk may end in one.
    try:
        return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        raise ModelFailure(Kind.TRANSIENT, "the stream held a chunk that is not JSON") from None
