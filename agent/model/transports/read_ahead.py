"""Reads a long reply ahead of LiteLLM, which spends 0.4 ms on each chunk.

A flood of tiny chunks would otherwise take over a minute to reach the limit on their number.
A limit on their rate would not do, since a proxy may deliver a whole, real reply at once.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

from agent.model.failures import Kind, ModelFailure
from agent.model.stream.assembler import MOST_CHUNKS

_READ_IN_STEP_BYTES = 2**18
_MOST_HELD_BYTES = 64 * 2**20
# LiteLLM never pauses while it has blocks, so the reader is given turns.
_BYTES_BETWEEN_TURNS, _TURN_SECONDS = 2**14, 0.015
_CHUNK_START = b"\ndata:"


class ReadAhead:
    """Passes a body's blocks on unchanged, and fails as soon as what has come is over a limit."""

    def __init__(self, blocks: AsyncIterator[bytes], cleanup: AsyncExitStack) -> None:
        """`cleanup` ends the reading, since LiteLLM does not close a body that it leaves."""
        self._blocks = self._counted(blocks)
        self._cleanup = cleanup
        self._held: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._held_bytes = 0
        self._error: Exception | None = None

    async def blocks(self) -> AsyncIterator[bytes]:
        size = 0
        async for first in self._blocks:
            yield first
            if (size := size + len(first)) > _READ_IN_STEP_BYTES:
                break
        else:
            return
        reading = asyncio.create_task(self._read())
        self._cleanup.callback(reading.cancel)
        size = 0
        while (block := await self._held.get()) is not None:
            self._held_bytes -= len(block)
            if (size := size + len(block)) >= _BYTES_BETWEEN_TURNS and not reading.done():
                size = 0
                await asyncio.sleep(_TURN_SECONDS)
            if isinstance(self._error, ModelFailure):
                break
            yield block
        if self._error:  # A broken connection comes in its turn, since the reply may be whole.
            raise self._error

    async def _read(self) -> None:
        try:
            async for block in self._blocks:
                self._held.put_nowait(block)
                self._held_bytes += len(block)
                while self._held_bytes > _MOST_HELD_BYTES:
                    await asyncio.sleep(0.05)
        except Exception as error:
            self._error = error
        finally:
            self._held.put_nowait(None)

    @staticmethod
    async def _counted(blocks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        chunks, tail = 0, b"\n"
        async for block in blocks:
            chunks += (tail + block).count(_CHUNK_START)
            if chunks > MOST_CHUNKS:
                raise ModelFailure(Kind.ENDLESS, f"the reply passed {MOST_CHUNKS:,} chunks")
            tail = (tail + block)[1 - len(_CHUNK_START) :]
            yield block
