"""Doors in a session of the daemon."""

import psutil
import pytest

from rigs.daemon_client import until
from tests.support.ports import client_command, free_port, greeter, is_listening

pytestmark = [pytest.mark.anyio, pytest.mark.extended]


async def test_doors_close_with_a_killed_worker_and_the_next_has_the_same(join, bwrap, monkeypatch):
    port = free_port()
    with greeter("the database") as closed:
        monkeypatch.setenv("KIMI_AGENT_CONNECT", str(closed))
        client = await join(flags={"sandbox": "bwrap"})
        await client.call("open_door", kind="port", target=str(port))
        await client.call("close_door", kind="service", target=str(closed))
        (worker,) = psutil.Process((await client.daemon.call("daemon.status"))["pid"]).children()
        worker.kill()
        await client.wait_for("failure")
        await until(lambda: not is_listening(port))
        said = await client.call("shell", command=client_command(closed))
        assert "refused" in said["text"] and is_listening(port)
