import json

import pytest

from tests.support.keys import KEY, pieces_in

pytestmark = pytest.mark.anyio


async def test_a_client_of_the_daemon_sees_no_key(forked_daemon, join, home, handles_the_key):
    client = await join()
    await client.turn(f"Is {KEY} right?")
    # A queued prompt goes back to the composer as it was typed.
    shown = json.dumps([frame for frame in client.frames if frame["event"]["type"] != "activity"])
    assert "API_KEY=[masked:api-key]" in client.of("tool_result")[1]["diff"]
    # Undo must give back the real file.
    files = [p for p in home.state.rglob("*") if p.is_file() and "checkpoints" not in p.parts]
    stored = [path.read_bytes() for path in files]
    assert not pieces_in(f"{shown} {stored}", KEY)
