"""Plans, questions, compaction and custom commands in the UI."""

import pytest
from PIL import Image
from textual import events

from rigs.script import Reply, call, calling
from tests.harness import tool_replies, write_files

pytestmark = pytest.mark.anyio


async def test_a_plan_is_shown_and_questions_take_a_digit_or_words(ui, model):
    plan = call("plan", steps=["Read [it]", "Mend it", "Test it"], done=1)
    choice = call("ask", question="Which [colour]?", options=["Red", "Blue"])
    model.will(calling(plan, choice), calling(call("ask", question="Why?")), "Paused")
    async with ui() as user:
        await user.enter("Go")
        await user.sees("3. Something else")
        await user.sees("esc stops the turn")
        await user.press("2")
        await user.sees("Your answer.")
        await user.sees("esc stops the turn")
        await user.press(*"sky", "enter")
        await user.sees("Paused")
        await user.sees("▸ Mend it")
        assert "✓ Read [it]" in user.screen and "Plan: 1 of 3 done" in user.screen
        await user.idle()
        await user.enter("/undo")
        await user.sees("Plan: 1 of 3", present=False)
    assert tool_replies(model.requests[-1])[1:] == ["The user says: Blue", "The user says: sky"]


async def test_compact_cost_and_a_custom_command(ui, model, workspace):
    write_files(workspace, {".kimi-agent/commands/ship-it.md": "Release version $ARGUMENTS."})
    model.will(Reply("Released", usage=(90_000, 80_000, 20)), "A summary", "Again")
    async with ui() as user:
        await user.idle()
        await user.press(*"/shi")
        await user.sees("Release version $ARGUMENTS.")
        await user.press("ctrl+c")
        await user.turn("/ship-it 2", "Released")
        await user.turn("/compact keep the version", "Compacted the conversation from about 90,0")
        await user.sees("90k/1M ctx", present=False)
        await user.turn("More", "Again")
        await user.enter("/cost")
        await user.sees("Caching saved $0.147")
        await user.sees("Cache misses: 1 compacted")
    assert (
        b"Release version 2." in model.requests[0].raw
        and b"keep the version" in model.requests[1].raw
    )


async def test_long_options_can_be_read_and_leave_room_for_the_rest(ui, model):
    options = [f"{'Keep the old interface. ' * 4}END{n}" for n in range(8)]
    model.will(calling(call("ask", question="Which way?", options=options)), "Over")
    async with ui() as user:
        await user.enter("Go")
        await user.sees("END0")
        await user.sees("page down")
        assert "9. Something else" in user.screen and "kimi-k3.1-pro" in user.lines[-1]


async def test_a_custom_command_takes_its_images_along(ui, model, workspace):
    write_files(workspace, {".claude/commands/look.md": "Judge $ARGUMENTS"})
    Image.new("RGB", (8, 8)).save(workspace / "a.png")
    model.will("Seen")
    async with ui() as user:
        await user.idle()
        user.app.composer.insert("/look ")
        user.app.post_message(events.Paste(str(workspace / "a.png")))
        await user.sees("[Image #1]")
        await user.turn("", "Seen")
    assert b"Judge" in model.requests[0].raw and b"data:image" in model.requests[0].raw
