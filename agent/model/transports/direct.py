"""The direct transport: one HTTP stream to an OpenAI-style endpoint."""

import asyncio
import contextlib
import json
import re
from collections.abc import AsyncGenerator, Mapping
from typing import Any

import httpx
import msgspec

from agent.model.endpoint import Endpoint
from agent.model.failures import Kind, ModelFailure
from agent.model.profiles import Profile
from agent.model.stream.assembler import DONE
from agent.model.transport import Request
from agent.model.transports.events import read_chunks
from agent.model.transports.http import Connections, json_headers, raise_for_status

_EVENT_STREAM = "text/event-stream"
_FIRST_EVENT = re.compile(rb"\s*(data|event|id)?:")


class DirectTransport:
    def __init__(self, endpoint: Endpoint, connections: Connections) -> None:
        self._endpoint = endpoint
        self._connections = connections

    def profile(self) -> Profile:
        # A self-hosted Kimi may be served under any name.
        return Profile(takes_effort=True)

    def stream(self, request: Request) -> AsyncGenerator[Any, None]:
        endpoint = self._endpoint
        return stream_completion(
            self._connections,
            f"{endpoint.base_url}/chat/completions",
            json_headers(endpoint.key) | request.headers() | {"Accept": _EVENT_STREAM},
            msgspec.json.encode({"model": endpoint.model, **request.fields()}),
        )


async def stream_completion(
    connections: Connections, url: str, headers: Mapping[str, str], body: bytes
) -> AsyncGenerator[Any, None]:
    async with connections.open("POST", url, headers, body) as response:
        await raise_for_status(response)
        if _EVENT_STREAM not in (content_type := response.headers.get("content-type", "")):
            whole = await response.aread()
            if not _FIRST_EVENT.match(whole):
                yield _unstreamed(whole, content_type)
                yield DONE
                return
        async with contextlib.aclosing(read_chunks(response.aiter_bytes())) as chunks:
            async for chunk in chunks:
                yield chunk
                if chunk is DONE:
                    await _drain(chunks)
                    return


def _unstreamed(body: bytes, content_type: str) -> Any:
    """Reads the reply of a server or a proxy that does not stream, as one chunk."""
    if not body.strip():
        raise ModelFailure(Kind.TRANSIENT, "the reply was empty")
    with contextlib.suppress(ValueError, RecursionError):
        reply = json.loads(body)
        if isinstance(reply, dict) and (reply.get("choices") or reply.get("error")):
            return reply
    start = body[:200].decode(errors="replace") if "json" in content_type else ""
    raise ModelFailure(
        Kind.NOT_FOUND, f"the reply is {content_type or 'untyped'}, not an event stream {start}"
    )


async def _drain(events: AsyncGenerator[Any, None]) -> None:
    """Reads the stream to its end, so that the connection can be used again."""
    with contextlib.suppress(TimeoutError, httpx.HTTPError, ModelFailure):
        async with asyncio.timeout(0.2):
            async for _ in events:
                pass
