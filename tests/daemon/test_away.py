"""How the daemon comes to take the user to be away, and back."""

import asyncio

import psutil
import pytest

from rigs.daemon_client import until
from rigs.script import call, calling, http_error
from tests.harness import tool_replies, write_files
from tests.support.turns import UNTIL_GO

pytestmark = pytest.mark.anyio

ASK = call("ask", question="Which colour?")


def is_away(client):
    return client.of("activity")[-1].get("away", False)


async def test_a_question_after_the_terminal_closed_is_told_and_then_settled(
    join, model, home, tmp_path
):
    hook = f'[[hooks]]\nevent = "waiting"\nhost = true\ncommand = "cat > {tmp_path}/told"'
    write_files(home.config, {"config.toml": hook})
    model.will(calling(ASK), "Assumed red", "Second done")
    client = await join(flags={"away_after": 1})
    await client.call("send", text="First")
    await client.call("send", text="Second")
    await client.wait_for("approval")
    client.daemon.close()
    await until(lambda: len(model.requests) == 3)
    assert tool_replies(model.requests[1])[0].startswith("The user is away")
    await until(lambda: (told := tmp_path / "told").exists() and "colour" in told.read_text())


async def test_a_forgotten_client_does_not_hold_the_work_and_a_message_is_a_return(join, model):
    model.will(calling(ASK), "Assumed red", "Hello")
    client = await join(flags={"away_after": 0.05})
    await client.call("focus", focused=True)
    assert (await client.turn())["text"] == "Assumed red"
    assert client.of("approval_closed")[0]["answer"] is None and is_away(client)
    await client.turn()
    assert not is_away(client)


async def test_with_no_client_a_failed_task_does_not_strand_the_next(join, model, workspace):
    model.will(calling(UNTIL_GO), http_error(400, "content_filter", "High risk"), "Second done")
    client = await join()
    await client.call("send", text="First")
    await client.call("send", text="Second")
    await client.call("detach")
    await client.call("settings")  # The worker answers in order, so it knows of the detaching.
    (workspace / "go").touch()
    await until(lambda: len(model.requests) == 3)


@pytest.mark.parametrize("was_seen", [False, True])
async def test_a_held_queue_goes_on_when_the_connection_drops_unless_the_user_saw_it(
    join, model, workspace, was_seen
):
    model.will(calling(UNTIL_GO), http_error(400, "content_filter", "High risk"), "Second done")
    client = await join()
    await client.call("send", text="First")
    await client.call("send", text="Second")
    (workspace / "go").touch()
    await client.wait_for("result")
    await until(lambda: not client.of("activity")[-1]["busy"])
    if was_seen:
        await client.call("here")
    await client.call("detach")
    async with asyncio.timeout(60):
        while (await client.daemon.call("daemon.status"))["sessions"]:
            await asyncio.sleep(0.02)
    assert len(model.requests) == (2 if was_seen else 3)
    model.forget_script()


async def test_being_away_outlasts_the_worker_until_a_key_is_pressed(join, model):
    model.will(calling(ASK), "Assumed red")
    client = await join()
    await client.call("away")
    await until(lambda: client.of("activity") and is_away(client))
    psutil.Process((await client.daemon.call("daemon.status"))["pid"]).children()[0].kill()
    await client.wait_for("failure")
    assert (await client.turn())["text"] == "Assumed red" and not client.of("approval")
    assert is_away(client)
    await client.call("here")
    await until(lambda: not is_away(client))
