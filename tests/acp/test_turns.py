"""What an editor sends in a turn, and what it sees."""

import asyncio
import base64
import io

import pytest
from acp import RequestError, schema
from PIL import Image

from rigs.daemon_client import until
from rigs.script import Call, Reply, call, calling, http_error
from tests.acp.editor import last_prompt, shown
from tests.harness import running, shell, tool_replies, unique_sleep, write_files

pytestmark = pytest.mark.anyio


def png():
    Image.new("RGB", (4, 4), "red").save(buffer := io.BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def embedded(uri, **content):
    kind = schema.TextResourceContents if "text" in content else schema.BlobResourceContents
    return schema.EmbeddedResourceContentBlock(resource=kind(uri=uri, **content))


async def test_a_turn_shows_thoughts_calls_diffs_live_output_and_usage(start, model, workspace):
    lines = [f"line {n}\n" for n in range(1, 31)]
    write_files(workspace, {"__init__.py": "".join(lines), "dot.png": base64.b64decode(png())})
    model.will(
        calling(call("read", path="__init__.py", offset=7), call("read", path="dot.png")),
        calling(call("edit", path="__init__.py", old="line 20\n", new="-- twenty\n")),
        calling(call("write", path=".envrc", content="true\n"), Call("edit", "{broken")),
        calling(shell("echo '``` *early*'; until [ -e go ]; do sleep 0.02; done; echo late")),
        Reply("All **done**. " * 50, pieces=50, reasoning="Finally."),
    )
    editor = await start()
    session = await editor.new()
    turn = asyncio.create_task(editor.say(session, "Tidy\nup"))
    await until(lambda: len(editor.calls()) == 6 and "early" in shown(editor.calls()[5]))
    assert editor.calls()[5]["status"] == "in_progress"
    (workspace / "go").touch()
    response = await turn

    assert response.stop_reason == "end_turn"
    assert "result" in editor.received[-1], "an update came after the turn's end"
    named_at = next(n for n, m in enumerate(editor.received) if "sessionId" in m.get("result", {}))
    assert not any("method" in message for message in editor.received[:named_at])
    assert editor.said().startswith("All **done**. " * 50)
    assert "read them first: .envrc" in editor.said()
    assert editor.said("agent_thought_chunk") == "Let me think." * 4 + "Finally."
    assert editor.updates("session_info_update")[0]["title"] == "Tidy up"
    read, picture, edit, write, broken, command = editor.calls()
    path = str(workspace / "__init__.py")
    assert (read["kind"], read["title"]) == ("read", "Read `__init__.py`")
    assert read["locations"] == [{"path": path, "line": 7}]
    assert picture["content"][-1]["content"]["data"] == png()
    assert (edit["kind"], edit["locations"]) == ("edit", [{"path": path, "line": 17}])
    after = "".join([*lines[16:19], "-- twenty\n", *lines[20:23]])
    assert edit["content"] == [
        {"type": "diff", "path": path, "oldText": "".join(lines[16:23]), "newText": after}
    ]
    assert write["content"] == [
        {"type": "diff", "path": str(workspace / ".envrc"), "newText": "true\n"}
    ]
    assert broken["status"] == "failed" and "not valid JSON" in shown(broken)
    assert (command["kind"], command["status"]) == ("execute", "completed")
    assert shown(command) == "````text\n``` *early*\nlate\n````"
    usage = editor.updates("usage_update")[-1]
    assert (usage["used"], usage["size"]) == (1020, 1_048_576)
    assert usage["cost"] == {"amount": pytest.approx(5 * 0.00058), "currency": "USD"}
    assert (response.usage.total_tokens, response.usage.cached_read_tokens) == (5100, 4500)
    assert response.usage.input_tokens == 5000

    await editor.say(session, "/undo")
    assert (workspace / "__init__.py").read_text() == "".join(lines)
    await editor.say(session, "/redo")
    assert "twenty" in (workspace / "__init__.py").read_text()
    assert r"Put back the turn: restored .envrc, restored \_\_init\_\_.py" in editor.said()


async def test_prompts_carry_images_links_and_resources_and_bad_ones_are_explained(
    start, model, workspace, tmp_path
):
    (alias := tmp_path / "alias").symlink_to(workspace)
    model.will(calling(call("write", path="a", content="a")), "Seen")
    editor = await start()
    session = await editor.new(alias)
    await editor.say(
        session,
        "Compare",
        schema.ResourceContentBlock(name="x", uri=(alias / "my 文件.py").as_uri()),
        " with ",
        embedded(f"{(workspace / 'b.md').as_uri()}#L2:3", text="unsaved\n```\n"),
        ".",
        schema.ImageContentBlock(data=png(), mime_type="image/png"),
        embedded("zed:///shot", blob=png()),
    )
    parts = last_prompt(model.requests[0])
    assert [part["text"] for part in parts if part["type"] == "text"] == [
        "Compare my 文件.py with b.md#L2:3. zed:///shot\n\n"
        "b.md#L2:3, as the editor has it:\n````\nunsaved\n```\n````"
    ]
    urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    assert urls == [f"data:image/png;base64,{png()}"] * 2
    assert editor.calls()[0]["locations"][0]["path"] == str(alias / "a")

    for block, message in [
        (" ", "prompt is empty"),
        ("/undo 3", "takes only --force"),
        (schema.ImageContentBlock(data="abc", mime_type="image/png"), "not valid base64"),
        (schema.ImageContentBlock(data="abcd", mime_type="image/png"), "Image 1 is no PNG"),
        (schema.AudioContentBlock(data="abcd", mime_type="audio/wav"), "cannot hear audio"),
        (embedded("file:///x.bin", blob="AAAAAQ=="), "neither text nor an image"),
    ]:
        with pytest.raises(RequestError, match=message):
            await editor.say(session, block)
    assert len(model.requests) == 2


async def test_permissions_cancelling_and_modes(start, model, workspace):
    write_files(workspace, {"a.txt": "old\n"})
    edit, long = call("edit", path="a.txt", old="old", new="new"), f"echo {'x' * 300} >> b"
    model.will(calling(edit), calling(edit), calling(shell(long)), calling(shell(long)), "Done")
    editor = await start("--mode", "ask")
    session = await editor.new()
    editor.answers = ["no", "once", "always"]
    await editor.say(session, "Go")
    assert [c["status"] for c in editor.calls()] == ["failed", *["completed"] * 3]
    assert "Denied by the user" in tool_replies(model.requests[1])[0]
    assert (workspace / "b").read_text().count("\n") == 2
    (first, options), _, (command, _) = editor.asked
    assert [option.kind for option in options[:3]] == ["allow_once", "allow_always", "reject_once"]
    assert [option.name for option in options[3:]] == [
        "Allow all edits for this session",
        "Allow all edits in this project",
    ]
    assert (first.tool_call_id, first.status) == (editor.calls()[0]["toolCallId"], "pending")
    assert (first.content[0].old_text, first.content[0].new_text) == ("old\n", "new\n")
    assert long in command.content[0].content.text

    async def dismiss():
        return schema.DeniedOutcome()

    async def fail():
        raise RequestError.internal_error()

    model.will(*(calling(shell(f"touch no{n}")) for n in range(4)))
    editor.answers = ["not an option", fail, dismiss]
    assert (await editor.say(session, "Again")).stop_reason == "cancelled"
    turn = asyncio.create_task(editor.say(session, "And again"))
    await until(lambda: len(editor.asked) == 7)
    await editor.agent.cancel(session)
    assert (await turn).stop_reason == "cancelled"
    assert not list(workspace.glob("no*"))
    assert [c["status"] for c in editor.calls()[4:]] == ["failed"] * 4

    await editor.agent.set_session_mode(session, "auto")
    model.will(calling(shell(sleep := unique_sleep())), calling(shell("touch no")), "Planned")
    turn = asyncio.create_task(editor.say(session, "Wait"))
    await until(lambda: running(sleep))
    await editor.agent.set_config_option("mode", session, "plan")
    await editor.agent.cancel(session)
    following = asyncio.create_task(editor.say(session, "Plan"))
    assert [r.stop_reason for r in (await turn, await following)] == ["cancelled", "end_turn"]
    assert not running(sleep) and "plan mode" in shown(editor.calls()[-1])
    assert "changes to plan when this turn ends" in editor.said()
    assert [u["currentModeId"] for u in editor.updates("current_mode_update")] == ["auto", "plan"]


async def test_limits_failures_and_options(start, model):
    notices = schema.ClientSessionCapabilities(notices=schema.NoticeCapabilities())
    editor = await start("--max-steps", "4", can=schema.ClientCapabilities(session=notices))
    opened = await editor.agent.new_session(str(editor.workspace))
    session = opened.session_id
    assert [mode.id for mode in opened.modes.available_modes] == ["ask", "auto", "plan"]
    assert [o.current_value for o in opened.config_options] == ["auto", "kimi-k3.1-pro", "high"]
    await editor.agent.set_config_option("model", session, "kimi-k3.1-pro-highspeed")

    model.will(*(calling(shell(f"echo {n}")) for n in range(4)))
    assert (await editor.say(session, "Go")).stop_reason == "max_turn_requests"
    assert "limit of 4 steps" in editor.said()
    model.will(*[Reply("and", finish="length")] * 4)
    assert (await editor.say(session, "Go")).stop_reason == "max_tokens"
    model.will(http_error(402, "payment", "No credit"))
    with pytest.raises(RequestError, match=r"No credit.\nTop up"):
        await editor.say(session, "Go")

    changed = await editor.agent.set_config_option("effort", session, "low")
    assert changed.config_options[2].current_value == "low"
    for name, value, message in [("effort", True, "low, high or max"), ("image", "x", "no option")]:
        with pytest.raises(RequestError, match=message):
            await editor.agent.set_config_option(name, session, value)
    model.will(Reply("Half of it", fault="cut", fault_after=3), "Whole")
    assert (await editor.say(session, "Go")).stop_reason == "end_turn"
    assert "was cut off" in editor.said().partition("Half")[2] and editor.said().endswith("Whole")
    assert "loses the prompt cache" in editor.updates("notice")[0]["title"]
    assert {request.body["model"] for request in model.requests} == {"kimi-k3.1-pro-highspeed"}
    assert [model.requests[n].body["reasoning_effort"] for n in (0, -1)] == ["high", "low"]


async def test_commands_plans_questions_subagents_packs_and_compaction(start, model, workspace):
    review = "---\ndescription: Review a file\n---\nReview $ARGUMENTS closely."
    write_files(workspace, {".kimi-agent/commands/review.md": review, "a.py": "packed = 1\n"})
    editor = await start("--pack", "--mode", "ask")
    session = await editor.new()
    await until(lambda: "review" in str(editor.updates("available_commands_update")))
    offered = editor.updates("available_commands_update")[-1]["availableCommands"]
    names = [command["name"] for command in offered]
    assert names == ["review", "compact", "undo", "redo", "away", "back"]
    assert offered[0]["description"] == "Review a file"
    with pytest.raises(RequestError, match="nothing new to compact"):
        await editor.say(session, "/compact")

    model.will(
        calling(
            call("plan", steps=["Read", "Ask", "Report"], done=1),
            call("ask", question="Which?", options=["Red", "Blue"]),
            call("ask", question="Sure?"),
        ),
        calling(call("task", prompt="Break it", write=True)),
        calling(shell("touch helped")),
        Reply("Helped", usage=(5000, 900, 20)),
        calling(call("edit", path="a.py", old="1", new="(")),
        calling(call("ask", question="Its name?")),
    )
    editor.answers = ["option-2", "no", "once", "once", "once", "stop"]
    assert (await editor.say(session, "/review a.py")).stop_reason == "cancelled"
    assert last_prompt(model.requests[0]) == "Review a.py closely."
    assert b"packed = 1" in model.requests[0].raw
    (plan,) = editor.updates("plan")
    assert [(entry["content"], entry["status"]) for entry in plan["entries"]] == [
        ("Read", "completed"),
        ("Ask", "in_progress"),
        ("Report", "pending"),
    ]
    calls = {c["toolCallId"]: c for c in editor.calls()}
    which, sure, _, subagents, edit, _ = (calls[asked.tool_call_id] for asked, _ in editor.asked)
    assert [option.name for option in editor.asked[0][1][:2]] == ["Red", "Blue"]
    assert "The user says: Blue" in shown(which) and "gave no answer" in shown(sure)
    assert (subagents["title"], subagents["status"]) == ("touch helped", "completed")
    assert (workspace / "helped").exists()
    assert edit["content"][0]["type"] == "diff" and "yntax" in shown(edit)
    assert {update["used"] for update in editor.updates("usage_update")} == {1020}

    model.will("The summary.", "Going on")
    assert (await editor.say(session, "/compact the colour")).stop_reason == "end_turn"
    assert "the colour" in last_prompt(model.requests[-1])
    assert "Compacted the conversation from about" in editor.said()
    assert editor.calls()[-1]["status"] == "completed"
    await editor.say(session, "Go on")
    assert b"The summary." in model.requests[-1].raw

    await editor.forget()
    await editor.agent.load_session(str(workspace), session)
    assert editor.updates("plan") == [plan] and "Compacted the conversation." in editor.said()
    for _ in range(2):
        await editor.say(session, "/undo")
    assert editor.updates("plan")[-1]["entries"] == []
