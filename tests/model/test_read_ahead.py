import asyncio
from contextlib import ExitStack

import httpx
import pytest

from agent.model.failures import ModelFailure
from agent.model.transports import read_ahead
from agent.model.transports.read_ahead import ReadAhead
from rigs.flood import event

pytestmark = pytest.mark.anyio
BLOCK = event(content="word") * 100


async def arriving(blocks, error=None):
    for block in blocks:
        await asyncio.sleep(0)
        yield block
    if error:
        raise error


async def test_a_flood_is_refused_long_before_its_chunks_are_handed_on():
    handed_on = 0
    with ExitStack() as cleanup, pytest.raises(ModelFailure, match="200,000 chunks"):
        async for _ in ReadAhead(arriving([BLOCK] * 2001), cleanup).blocks():
            handed_on += 1
    assert handed_on < 500


async def test_the_longest_real_reply_passes_whole_though_it_comes_at_once_and_then_breaks():
    sent, got = [b"%b: %d\n\n" % (BLOCK, number) for number in range(1311)], []
    with ExitStack() as cleanup, pytest.raises(httpx.ReadError):
        async for block in ReadAhead(arriving(sent, httpx.ReadError("")), cleanup).blocks():
            got.append(block)
    assert got == sent


async def test_reading_holds_a_bounded_amount_and_ends_with_the_request(monkeypatch):
    monkeypatch.setattr(read_ahead, "_MOST_HELD_BYTES", 10 * len(BLOCK))
    source, tasks = iter([BLOCK] * 1000), asyncio.all_tasks()
    with ExitStack() as cleanup:
        blocks = ReadAhead(arriving(source), cleanup).blocks()
        for _ in range(25):
            await anext(blocks)
        await asyncio.sleep(0.1)
    await asyncio.sleep(0)
    assert asyncio.all_tasks() == tasks and len(list(source)) >= 1000 - 25 - 11
