"""Sessions through the daemon's protocol."""

import asyncio
import io
import json
import os

import pytest
from PIL import Image

from agent.protocol.wire import RpcError, encode
from rigs.daemon_client import Client, until
from rigs.script import Reply, call, calling, http_error
from tests.harness import assert_each_extends_the_last, shell, tool_replies, write_files
from tests.support.turns import UNTIL_GO, prompts

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("forked_daemon")]


async def test_a_client_reattaches_from_a_number_and_misses_nothing(join, home, model, workspace):
    model.will(calling(UNTIL_GO), Reply("word " * 200, pieces=200))
    first = await join()
    witness = await join(resume=first.session)
    await first.call("send", text="Go")
    assert (await first.wait_for("tool_output"))["text"] == "waiting\n"
    first.daemon.close()
    (workspace / "go").touch()
    await witness.wait_for("result")
    second = await Client.connect(home)
    second.session = first.session
    await second.call("attach", after=first.frames[-1]["seq"])
    await until(lambda: first.frames + second.frames == witness.frames)
    numbers = [frame["seq"] for frame in witness.frames]
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
    assert "".join(event["text"] for event in second.of("text_delta")) == "word " * 200


async def test_a_client_that_never_reads_holds_up_nobody(join, home, model):
    client = await join()
    reader, writer = await asyncio.open_unix_connection(home.socket, limit=1024)
    writer.write(encode(id=1, method="hello", params={"protocol": 1}))
    writer.write(encode(id=2, method="session.attach", params={"session": client.session}))
    await reader.readline()
    model.will(Reply("x" * 3_000_000, pieces=30), "Second")
    await client.turn()
    assert (await client.turn())["text"] == "Second"
    writer.close()


async def test_each_session_has_its_own_folder_settings_and_environment(join, model, tmp_path):
    clients = []
    for name in ("one", "two"):
        write_files(tmp_path / name, {".kimi-agent/config.toml": 'env = ["WORD"]'})
        environment = {**os.environ, "WORD": name, "KIMI_AGENT_API_KEY": f"key-{name}"}
        clients.append(await join(tmp_path / name, environment=environment, trust=True))
    for name, client in zip(("one", "two"), clients, strict=True):
        model.will(calling(shell("echo $WORD ${PWD##*/}")), "Done")
        await client.turn()
        assert tool_replies(model.requests[-1]) == [f"{name} {name}"]
        assert model.requests[-1].headers["authorization"] == f"Bearer key-{name}"


async def test_an_approval_waits_for_whoever_attaches(join, model, workspace):
    write_files(workspace, {"a": "old\n"})
    model.will(calling(call("edit", path="a", old="old", new="new"), shell("rm a")), "Done")
    first = await join(flags={"mode": "ask"})
    await first.call("send", text="Go")
    await first.wait_for("approval")
    first.daemon.close()
    second = await join(latest=True)
    asked = await second.wait_for("approval")
    assert asked["diff"].endswith("-old\n+new") and (workspace / "a").read_text() == "old\n"
    await second.call("answer", approval=asked["approval"], answer="once")
    with pytest.raises(RpcError, match="no longer open"):
        await second.call("answer", approval=asked["approval"], answer="no")
    asked = await second.wait_for("approval", 2)
    await second.call("answer", approval=asked["approval"], answer="no", reason="Keep it")
    await second.wait_for("result")
    assert asked["subject"] == "rm a" and tool_replies(model.requests[-1])[1].endswith("Keep it")
    assert (workspace / "a").read_text() == "new\n"


async def test_messages_are_queued_or_steered_in(join, model, workspace):
    model.will(calling(UNTIL_GO), "First done", "Second done")
    write_files(workspace, {".kimi-agent/commands/say.md": "$ARGUMENTS"})
    client = await join()
    await client.call("send", text="First")
    await client.wait_for("tool_call")
    await client.call("send", text="Queued")
    await client.call("send", text="/say Steered", steer=True)
    (workspace / "go").touch()
    await client.wait_for("result", 2)
    assert [prompts(r)[-1] for r in model.requests] == ["First", "Steered", "Queued"]
    assert_each_extends_the_last(model.requests)


async def test_what_waits_is_held_after_a_failure(join, model, workspace):
    model.will(calling(UNTIL_GO), http_error(401, "invalid_authentication_error", "No"))
    client = await join()
    await client.call("send", text="First")
    await client.call("send", text="Queued")
    (workspace / "go").touch()
    assert (await client.wait_for("result"))["status"] == "error"
    await until(lambda: not client.of("activity")[-1]["busy"])
    assert (await client.call("unqueue"))["messages"] == [{"text": "Queued", "images": []}]


async def test_images_and_own_commands_reach_the_model(join, model):
    buffer = io.BytesIO()
    Image.new("RGB", (8, 8)).save(buffer, "GIF")
    client = await join()
    with pytest.raises(RpcError, match="Image 1 is no PNG"):
        await client.call("send", text="Look", images=[b"nonsense"])
    assert (await client.call("shell", command="echo mine"))["text"] == "mine"
    model.will("Seen")
    await client.call("send", text="Look", images=[buffer.getvalue()])
    await client.wait_for("result")
    command, (text, image) = prompts(model.requests[0])
    assert command.endswith("$ echo mine\nmine") and text["text"] == "Look"
    assert image["image_url"]["url"].startswith("data:image/png;base64,")


async def test_other_commands_can_have_a_session_that_nobody_uses(join, model, cli):
    model.will("One", "Two", "Three")
    client = await join()
    await client.turn()
    await client.call("detach")
    assert cli.run("Headless", "--continue").code == 0
    await client.call("attach", after=client.frames[-1]["seq"])
    await client.wait_for("reset", 2)
    await until(lambda: client.of("user")[-1]["text"] == "Headless")
    await client.call("send", text="Back")
    await until(lambda: len(model.requests) == 3)
    assert_each_extends_the_last(model.requests)


async def test_a_setting_that_does_not_work_leaves_the_session_as_it_was(join, model):
    model.will("One", "Two")
    client = await join(flags={"transport": "direct"})
    await client.turn()
    quote = await client.call("quote", model="kimi-k3.1-pro-highspeed")
    assert quote == {"jobs": 0, "tokens": 1000, "cached_usd": 0.0002, "fresh_usd": 0.004}
    for wrong in ({"effort": "huge"}, {"model": "local:/missing.gguf"}):
        with pytest.raises(RpcError):
            await client.call("configure", **wrong)
    await client.turn()
    assert model.requests[-1].body["model"] == "kimi-k3.1-pro"


async def test_a_fork_shares_the_cached_prefix_and_nothing_later(join, model):
    model.will("One", "Two")
    client = await join()
    await client.turn()
    fork = await join(resume=(await client.call("fork"))["session"])
    await fork.wait_for("result")
    await fork.turn("Only here")
    assert_each_extends_the_last(model.requests)
    assert "Only here" not in json.dumps(client.frames)


async def test_an_unused_session_leaves_no_log(join, home):
    client = await join()
    await client.wait_for("session")
    await client.call("detach")
    await until(lambda: not list(home.sessions.glob("*/*")))


async def test_changes_of_settings_keep_jobs_or_say_that_they_end_them(
    join, model, docker, workspace
):
    model.will(calling(call("shell", command="sleep 60", background=True)), "Started")
    client = await join(flags={"sandbox": "docker", "mode": "ask", "allow": ["shell"]})
    await client.turn()
    await client.call("configure", effort="low", model="kimi-k3.1-pro-highspeed")
    assert (await client.call("quote", mode="plan"))["jobs"] == 1
    await client.call("configure", mode="plan")
    assert "Read-only" in (await client.call("shell", command="touch a"))["text"]
    await client.call("detach")
    client.frames.clear()
    await client.daemon.call("session.open", workspace=str(workspace), resume=client.session)
    await until(lambda: len(client.of("session")) == 4)
    now = await client.call("settings")
    assert (now["settings"]["mode"], now["other_mode"]) == ("plan", "ask")
    assert (now["settings"]["effort"], now["settings"]["base_url"]) == ("low", model.url)


async def test_a_rewind_that_meets_a_conflict_changes_nothing(join, model, workspace):
    client = await join()
    for name in "ab":
        model.will(calling(shell(f"touch {name}")), "Done")
        await client.turn()
    (workspace / "a").write_text("mine")
    with pytest.raises(RpcError, match="Conflict"):
        await client.call("rewind", turn=client.of("turn")[0]["turn"])
    assert sorted(os.listdir(workspace)) == ["a", "b"]
    assert [event["removed"] for event in client.of("rewind")] == [True, False]
