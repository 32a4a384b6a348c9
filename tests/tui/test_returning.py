"""Coming back in the UI: earlier options, undoing one half of a turn, and watching a `run`."""

import psutil
import pytest

from agent.storage.paths import is_locked
from rigs.daemon_client import until
from rigs.script import call, calling
from tests.harness import UNSANDBOXED, shell, tool_replies
from tests.support.turns import UNTIL_GO, prompts

pytestmark = pytest.mark.anyio
OFFER = "earlier options again?"


def writes(path):
    return calling(call("write", path=path, content="x")), f"Wrote {path}"


@pytest.mark.parametrize(
    ("key", "seen"), [("2", "blue"), pytest.param("enter", "unset", marks=pytest.mark.extended)]
)
async def test_earlier_options_return_only_on_a_yes(ui, cli, model, home, monkeypatch, key, seen):
    monkeypatch.setenv("COLOUR", "blue")
    model.will("Before", calling(shell("echo ${COLOUR:-unset}")), "After")
    cli.run("One", "--env", "COLOUR")
    async with ui(resume=next(home.sessions.glob("*/*.jsonl")).stem) as user:
        await user.sees(OFFER)
        await until(lambda: user.app.questions.current.is_choosing)
        await user.press(key)
        await user.sees(OFFER, present=False)
        if key == "2":
            await user.sees("has these again: --env COLOUR")
        await user.turn("Two", "After")
    assert tool_replies(model.requests[-1]) == [seen]


async def test_the_files_or_the_conversation_go_back_alone(ui, model, workspace):
    model.will(*writes("a"), *writes("b"), "Noted")
    async with ui() as user:
        await user.turn("First", "Wrote a")
        await user.turn("Second", "Wrote b")
        for command, names in [
            ("/undo --files-only", {"a"}),
            ("/undo --files-only", set()),
            ("/redo", {"a"}),
            ("/redo", {"a", "b"}),
        ]:
            shown = len(user.app.state.transcript.blocks)
            await user.enter(command)
            await until(lambda n=shown: len(user.app.state.transcript.blocks) > n)
            await user.idle()
            assert {path.name for path in workspace.glob("[ab]")} == names
            assert len(user.app.state.transcript.live_prompts()) == 2
        await user.turn("/undo --conversation-only", "only the conversation of 1 turn")
        await user.turn("Third", "Noted")
    assert (workspace / "b").exists() and prompts(model.requests[-1]) == ["First", "Third"]
    assert "Added: b" in str(model.requests[-1].body["messages"][-2])


@pytest.mark.extended
@pytest.mark.parametrize("is_killed", [False, True])
async def test_a_run_is_watched_and_then_taken_over(ui, cli, model, home, workspace, is_killed):
    second = shell("touch second; until [ -e end ]; do sleep 0.02; done")
    model.will(calling(UNTIL_GO), calling(second, text="Halfway there"))
    run = cli.start("run", *cli.endpoint, *UNSANDBOXED, "The task")
    await until(lambda: model.requests)
    log = next(home.sessions.glob("*/*.jsonl"))
    async with ui(resume=log.stem) as user:
        await user.sees("Watching another kimi-agent · read-only")
        await user.sees("The task")
        (workspace / "go").touch()
        await user.sees("Halfway there")
        await user.enter("Mine")
        await user.sees("is in use by another")
        if is_killed:
            psutil.Process(run.pid).kill()
            await user.sees("cut short")
        else:
            model.will("The run is done")
            (workspace / "end").touch()
            await user.sees("The run is done")
        await user.sees("takes the session over")
        await user.sees("read-only", present=False)
        await until(lambda: not is_locked(log))
        assert [b.text for b in user.app.state.transcript.blocks].count("Halfway there") == 1
        model.will("Taken over")
        await user.press("enter")
        await user.sees("Taken over")
    assert prompts(model.requests[-1]) == ["The task", "Mine"]


@pytest.mark.extended
async def test_rewinding_only_the_files_keeps_every_message(ui, model, workspace):
    model.will(*writes("a"), *writes("b"))
    async with ui() as user:
        await user.turn("First", "Wrote a")
        await user.turn("Second", "Wrote b")
        await user.enter("/rewind --files-only")
        await user.sees("Only the files go back")
        await user.press("down", "enter")
        await user.sees("only the files of 2 turns")
        assert len(user.app.state.transcript.live_prompts()) == 2 and not user.app.composer.text
    assert not any(workspace.glob("[ab]"))
