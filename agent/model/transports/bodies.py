"""Bounding an HTTP body beneath its parser, which would hold an endless line whole."""

import re
from collections.abc import AsyncIterator

import httpx

from agent.model.failures import Kind, ModelFailure

MOST_EVENT_BYTES = 8 * 2**20
MOST_EVENT_LINES = 1000  # OpenAI's SDK, which LiteLLM uses, copies the event for each line.
MOST_BODY_BYTES = 32 * 2**20
MOST_ERROR_BYTES = 2**16
_EVENT_END = re.compile(rb"\n\r?\n|\r\r")


def is_event_stream(response: httpx.Response) -> bool:
    return "text/event-stream" in response.headers.get("content-type", "")


async def bounded(response: httpx.Response, blocks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yields a response's decompressed `blocks`, up to a limit.

    An error's body is cut there, and any other body raises ModelFailure.
    """
    is_stream = is_event_stream(response)
    most, part = (MOST_EVENT_BYTES, "one event") if is_stream else (MOST_BODY_BYTES, "the body")
    is_success = response.is_success
    size, lines, tail = 0, 0, b""
    async for block in blocks:
        if not is_success and size + len(block) >= MOST_ERROR_BYTES:
            yield block[: MOST_ERROR_BYTES - size]
            return
        size += len(block)
        if size > most:
            raise ModelFailure(Kind.ENDLESS, f"{part} of the reply passed {most // 2**20} MiB")
        if is_stream and is_success and _EVENT_END.search(tail + block):
            size = lines = 0
        elif is_stream and (lines := lines + block.count(b"\n")) > MOST_EVENT_LINES:
            raise ModelFailure(
                Kind.ENDLESS, f"{part} of the reply passed {MOST_EVENT_LINES:,} lines"
            )
        tail = (tail + block[-2:])[-2:]
        yield block
