"""The Python API, which is a promise to users."""

import asyncio
import inspect
import io
import re
from pathlib import Path

import pytest
from PIL import Image

from agent import api
from rigs.script import call, calling, http_error
from tests.harness import (
    assert_each_extends_the_last,
    running,
    shell,
    tool_replies,
    unique_sleep,
    write_files,
)
from tests.support.containers import containers_of

MANUAL = (Path(__file__).parents[1] / "docs/python.md").read_text()


@pytest.fixture(autouse=True)
def own_settings(home, model, workspace, monkeypatch):
    settings = f'base_url = "{model.url}"\nsandbox = "none"\nmode = "auto"\n'
    write_files(home.config, {"config.toml": settings})
    monkeypatch.chdir(workspace)


def signature(function):
    whole = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in whole.parameters.values()]
    return str(inspect.Signature(bare))


def test_the_promised_names_stay_as_they_are():
    names = "AgentError ApprovalRequest ModelError Refusal Reply Result SandboxError Session Usage"
    assert api.__all__ == [*names.split(), "UsageError", "open_session", "run"]
    assert [name for name in api.__all__ if f"`{name}" not in MANUAL] == []
    shared = "resume=None, trust=False, on_event=None, approve=None, doors=False, **settings)"
    assert signature(api.run) == f"(prompt, workspace='.', *, images=(), {shared}"
    assert signature(api.open_session) == f"(workspace='.', *, {shared}"
    assert signature(api.Session.send) == "(self, prompt, *, images=())"
    members = [name for name in dir(api.Session) if name[0] != "_"]
    assert members == ["id", "interrupt", "send", "set_away", "workspace"]
    for kind, fields in {
        api.Result: "status session text steps usage cost_usd error",
        api.Usage: "input cached output",
        api.ApprovalRequest: "kind subject tool arguments reason diff options",
        api.Refusal: "reason",
        api.Reply: "text",
    }.items():
        assert " ".join(kind.__struct_fields__).startswith(fields)


def test_the_manuals_examples_run(model, workspace, capsys):
    blocking, attended = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    model.will("Fixed", "Added")
    exec(blocking, {})
    assert capsys.readouterr().out == "done Fixed\ndone Added\n"
    assert_each_extends_the_last(model.requests)

    write_files(workspace, {"cart.py": "total = 0\n"})
    edit = call("edit", path="cart.py", old="total", new="subtotal")
    model.will(calling(edit, shell("rm cart.py"), call("ask", question="How?")), "Renamed", "No")
    exec(attended, {})
    assert capsys.readouterr().out == "edit cart.py\nshell rm cart.py\nask How?\ndone No\n"
    assert (workspace / "cart.py").read_text() == "subtotal = 0\n"
    _, refused, answered = tool_replies(model.requests[-1])
    assert "Only edit files." in refused and "Choose the simplest." in answered


def test_run_sends_images_and_reports_usage_and_failure(model):
    Image.new("RGB", (4, 4)).save(image := io.BytesIO(), "PNG")
    model.will("Black", http_error(402, "payment", "No credit"))
    events = []
    result = api.run("Colour?", images=[image.getvalue()], on_event=events.append, effort=None)
    assert (result.text, result.steps, result.usage) == ("Black", 1, api.Usage(1000, 900, 20))
    assert b"data:image/png;base64," in model.requests[0].raw
    assert (events[0]["type"], events[-1]["type"]) == ("session", "result")
    failed = api.run("Again")
    assert failed.status == "error" and "No credit" in failed.error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompt": " "}, "prompt is empty"),
        ({"workspace": "missing"}, "is no folder"),
        ({"max_step": 3}, "Did you mean `max_steps`"),
        ({"effort": "huge"}, "low, high or max"),
        ({"mounts": [Path("missing")]}, "Cannot mount missing"),
        ({"images": ["cat.png"]}, "files' contents"),
        ({"resume": "nothing"}, "There is no session"),
        ({"on_event": asyncio.sleep}, "cannot be async"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(api.UsageError, match=message):
        api.run(**{"prompt": "Go"} | arguments)


@pytest.mark.parametrize("answer", [False, None, "nope", api.Reply("no"), 1])
def test_only_a_clear_yes_approves(model, workspace, answer):
    model.will(calling(shell("touch made")), "Denied")
    if answer is False:
        assert api.run("Go", mode="ask", approve=lambda _: answer).text == "Denied"
    else:
        with pytest.raises(api.UsageError, match="`approve` returned"):
            api.run("Go", mode="ask", approve=lambda _: answer)
    assert not (workspace / "made").exists()


@pytest.mark.anyio
async def test_turns_end_by_interruption_cancellation_a_fault_and_leaving(model, docker, workspace):
    sleep, breaks_on = unique_sleep(), []

    def watch(event):
        if event["type"] in breaks_on:
            raise KeyError(breaks_on.pop())

    async def sleeping():
        model.will(calling(shell(sleep)))
        turn = asyncio.create_task(session.send("Wait"))
        while not running(sleep):
            await asyncio.sleep(0.02)
        return turn

    with pytest.raises(api.UsageError, match="would block"):
        api.run("Go")
    async with api.open_session(workspace, sandbox="docker", on_event=watch) as session:
        turn = await sleeping()
        with pytest.raises(api.UsageError, match="A turn is running"):
            await session.send("Me too")
        session.interrupt()
        assert (await turn).status == "interrupted"

        (turn := await sleeping()).cancel()
        with pytest.raises(asyncio.CancelledError):
            await turn

        model.will(calling(shell("touch made")))
        breaks_on.append("tool_call")
        with pytest.raises(KeyError, match="tool_call"):
            await session.send("Go")
        assert not running(sleep) and not (workspace / "made").exists()
        turn = await sleeping()
    assert (await turn).status == "interrupted" and not running(sleep)
    with pytest.raises(api.UsageError, match=f"resume='{session.id}'"):
        await session.send("Hello?")
    while containers_of(docker, workspace):
        await asyncio.sleep(0.02)


def test_a_session_that_is_away_does_not_ask_its_program(model):
    asked = []

    async def turn():
        async with api.open_session(approve=asked.append, mode="ask") as session:
            session.set_away()
            return await session.send("Go")

    model.will(calling(shell("true")), "Left undone")
    assert asyncio.run(turn()).text == "Left undone" and not asked
    assert tool_replies(model.requests[-1])[0].startswith("Refused for now")
