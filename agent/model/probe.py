"""Cheap checks that an endpoint answers and takes its key."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from agent.model.connect import make_transport, open_connections
from agent.model.endpoint import Endpoint
from agent.model.failures import Kind, ModelFailure
from agent.model.listing import list_models
from agent.model.transport import Request

if TYPE_CHECKING:
    from agent.model.transports.http import Connections

_LISTING_SECONDS, _REPLY_SECONDS = 15, 60


async def served_models(endpoint: Endpoint) -> list[str]:
    """Lists the endpoint's models, which costs nothing, or raises ModelError."""
    async with _connected(endpoint) as connections:
        return [model.id for model in await list_models(endpoint, connections, _LISTING_SECONDS)]


async def ask_for_a_token(endpoint: Endpoint) -> None:
    """Tries an endpoint that lists no models. It costs a few tokens, and may raise ModelError."""
    request = Request([{"role": "user", "content": "Say OK."}], [], max_output=16)
    async with _connected(endpoint) as connections:
        transport = await make_transport(endpoint, connections)
        try:
            async with (
                asyncio.timeout(_REPLY_SECONDS),
                contextlib.aclosing(transport.stream(request)) as chunks,
            ):
                async for _ in chunks:
                    pass
        except TimeoutError:
            raise ModelFailure(Kind.TRANSIENT, f"no reply in {_REPLY_SECONDS} s") from None


@contextlib.asynccontextmanager
async def _connected(endpoint: Endpoint) -> AsyncIterator["Connections"]:
    async with contextlib.AsyncExitStack() as cleanup:
        try:
            yield open_connections(endpoint, cleanup)
        except ModelFailure as failure:
            raise failure.explain(endpoint) from failure
