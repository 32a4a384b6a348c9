"""The UI under Textual's pilot, with a real daemon."""

import psutil
import pytest
from PIL import Image
from textual import events

from agent.config.credentials import saved_key
from rigs.daemon_client import until
from rigs.documents import workbook
from rigs.script import Reply, call, calling, http_error
from tests.harness import shell, tool_replies, write_files
from tests.support.turns import UNTIL_GO, prompts

pytestmark = pytest.mark.anyio


def writing(content):
    return calling(call("write", path="a", content=content))


async def test_an_attached_file_goes_with_the_first_message(ui, model, workspace):
    write_files(workspace, {"a.xlsx": workbook(Codes=[["The code is 4471."]])})
    model.will("Read it")
    async with ui(attach=["a.xlsx"]) as user:
        await user.turn("Go", "Read it")
        assert "[Attached: a.xlsx]" in user.screen and "4471" not in user.screen
    assert b"The code is 4471." in model.requests[0].raw


async def test_a_turn_shows_its_reasoning_calls_diff_and_figures(ui, model, workspace):
    model.will(
        writing("new\n"), calling(UNTIL_GO), Reply("All **done**", reasoning="A secret plan")
    )
    async with ui() as user:
        await user.enter("Go")
        await user.sees("│ waiting")
        assert "+new" in user.screen and "Running" in user.screen
        (workspace / "go").touch()
        await user.sees("All done")
        await user.sees("kimi-k3.1-pro · high · auto · no sandbox")
        await user.sees("1k/1M ctx · 90% cached · $0.002")
        assert "Thought · ~4 tokens" in user.screen and "A secret plan" not in user.screen
        await user.press("ctrl+o")
        await user.sees("A secret plan")
        await user.enter("/cost")
        await user.sees("3,000 tokens in, of which 2,700 were cached; 60 out")


@pytest.mark.extended
async def test_a_retry_and_a_long_wait_are_explained_and_text_is_not_doubled(ui, model):
    limited = http_error(429, "rate_limit_reached_error", "Slow down", retry_after="1")
    cut = Reply("Half of it", fault="cut", fault_after=3)
    model.will(cut, limited, "Whole", Reply("Late", first_token_delay=60))
    async with ui() as user:
        await user.enter("Go")
        await user.sees("Slow down")
        await user.sees("Whole")
        assert "Half" not in user.screen
        await user.enter("Again")
        await user.sees("for the first token: the model reads 1k tokens")


@pytest.mark.extended
async def test_approvals_take_digits_but_not_from_someone_who_is_typing(ui, model, workspace):
    again = shell("echo x >> runs")
    model.will(calling(again, again, call("write", path="a", content="1\n"), pause=0.05), "Done")
    async with ui(mode="ask") as user:
        await user.enter("Go")
        user.app.composer.insert("draft ")
        await user.sees("Run this command?")
        await user.press("1")
        assert user.app.composer.text == "draft 1" and "echo x >> runs" in user.screen
        await user.press("ctrl+c", "tab", *"wait 2")
        assert user.app.composer.text == "wait 2" and not (workspace / "runs").exists()
        await user.press("ctrl+c", "tab", "2")
        await user.sees("+1")
        await user.sees("esc stops the turn")
        await user.press("3", *"No", "enter")
        await user.sees("Done")
    assert (workspace / "runs").read_text() == "x\nx\n" and not (workspace / "a").exists()
    assert tool_replies(model.requests[-1])[2].endswith("says: No")


async def test_a_long_question_says_that_there_is_more(ui, model):
    model.will(calling(shell("echo start" + "\n" * 15 + "touch hidden")))
    async with ui(mode="ask") as user:
        await user.enter("Go")
        await user.sees("more lines: page down")
        await user.press("pagedown")
        await user.sees("│ touch hidden")
        await user.press("escape")
        await user.sees("Not run")


async def test_escape_interrupts_and_gives_queued_messages_back(ui, model, workspace):
    model.will(calling(UNTIL_GO), calling(shell("sleep 60")))
    async with ui() as user:
        await user.enter("Go")
        await user.sees("│ waiting")
        await user.enter("Steered", "ctrl+s")
        await user.enter("Queued")
        await user.sees("queued: Queued")
        (workspace / "go").touch()
        await user.sees("sleep 60")
        await user.press("escape")
        await user.sees("Interrupted.")
        await until(lambda: user.app.composer.text == "Queued")
    assert prompts(model.requests[-1]) == ["Go", "Steered"]


async def test_undo_redo_diff_and_the_rewind_picker(ui, model, workspace):
    model.will(writing("one\n"), "Wrote one", writing("two\n"), "Wrote two", "Fresh")
    async with ui() as user:
        await user.turn("First", "Wrote one")
        await user.turn("Second", "Wrote two")
        await user.enter("/diff")
        await user.sees("Changes for: Second")
        await user.press("escape")
        (workspace / "a").write_text("mine\n")
        await user.enter("/undo")
        await user.sees("Changed since: a")
        await user.press("2")
        await user.sees("Wrote two", present=False)
        assert (workspace / "a").read_text() == "one\n"
        await user.turn("/redo", "Redid")
        assert (workspace / "a").read_text() == "mine\n"
        await user.press("escape", "escape")
        await user.sees("Rewind")
        await user.press(*"fir", "enter")
        await user.sees("Undid 2 turns")
        assert user.app.composer.text == "First" and not (workspace / "a").exists()
        await user.turn(" again", "Fresh")
    assert prompts(model.requests[-1]) == ["First again"]


async def test_changing_effort_first_says_what_the_cache_was_worth(ui, model):
    model.will("One", "Two")
    async with ui() as user:
        await user.turn("Go", "One")
        await user.press(*"/eff", "tab", "l", "enter")
        await user.sees("1k tokens are read afresh, for $0.0020")
        await user.press("1")
        await user.sees("· low · auto")
        await user.press("shift+tab")
        await user.sees("· low · plan")
        await user.turn("Plan it", "Two")
        await user.press("shift+tab")
        await user.sees("· low · auto")
    assert [request.body["reasoning_effort"] for request in model.requests] == ["high", "low"]


async def test_new_sessions_fork_export_and_init(ui, model, workspace):
    model.will("Answer A", "Answer B", "Answer C")
    async with ui() as user:
        await user.turn("Topic A", "Answer A")
        await user.enter("/new")
        await user.sees("Answer A", present=False)
        await user.turn("/init", "Answer B")
        await user.enter("/sessions")
        await user.sees("Topic A")
        await user.press(*"topic", "enter")
        await user.sees("Answer A")
        await user.turn("/fork", "This is a copy")
        await user.turn("More", "Answer C")
        await user.turn("/export out.html", "Wrote")
        await user.turn("/nonsense x", "There is no /nonsense")
        assert user.app.composer.text == "/nonsense x"
    assert "AGENTS.md" in prompts(model.requests[1])[0]
    assert prompts(model.requests[2]) == ["Topic A", "More"]
    assert "Answer C" in (workspace / "out.html").read_text()


async def test_the_composer_has_files_commands_images_lines_and_history(
    ui, model, workspace, tmp_path
):
    write_files(workspace, {"src/cart.py": "", ".gitignore": "built", "built/cart.o": ""})
    Image.new("RGB", (20, 20), "red").save(tmp_path / "my shot.png")
    model.will("Seen")
    async with ui() as user:
        await user.turn("!echo $((6 * 7))", "│ 42")
        await user.press(*"@crt")
        await user.sees("src/cart.py")
        assert "cart.o" not in user.screen
        await user.press("enter", "ctrl+j")
        user.app.post_message(events.Paste(f"'{tmp_path}/my shot.png' "))
        await user.sees("[Image #1]")
        await user.turn("", "Seen")
        assert "▀" * 20 in user.screen
        await user.press("x", "up", "up", "up")
        assert user.app.composer.text == "!echo $((6 * 7))"
        await user.press("down", "down")
        assert user.app.composer.text == "x"
    text, image = prompts(model.requests[0])[1]
    assert text["text"] == "@src/cart.py \n[Image #1]" and image["type"] == "image_url"


async def test_the_first_run_leads_to_a_model(ui, model, home):
    model.key = "right"
    model.will("Connected")
    async with ui(keyless=True) as user:
        await user.sees("A Moonshot key")
        assert "A server's URL" in user.screen and "The local model" in user.screen
        await user.press("2")
        user.app.focused.value = model.url
        await user.press("tab", "x", "enter")
        await user.sees("Nothing was saved")
        await user.press("backspace", *"right", "enter")
        await user.sees("Saved as your default")
        await user.turn("Go", "Connected")
        session = user.app.link.session
    assert saved_key(home, model.url) == "right" and model.url in home.settings_file.read_text()
    async with ui(resume=session, keyless=True) as user:
        await user.sees("Connected")
        await user.settle()
        await user.settle()
        assert "A Moonshot key" not in user.screen


@pytest.mark.parametrize("in_a_field", [False, True])
async def test_ctrl_d_leaves_the_first_run(ui, in_a_field):
    async with ui(keyless=True) as user:
        await user.sees("A Moonshot key")
        if in_a_field:
            await user.press("2", "x", "left", "ctrl+d")
            assert user.app.focused.value == "" and user.app.return_code is None
        await user.press("ctrl+d")
        assert user.app.return_code == 0


async def test_the_ui_outlives_its_daemon(ui, model):
    model.will("Before", "After")
    async with ui() as user:
        await user.turn("One", "Before")
        state = user.app.state
        psutil.Process((await user.app.link.call("daemon.status"))["pid"]).kill()
        await until(lambda: user.app.state is not state)
        await user.turn("Two", "After")
        assert user.screen.count("Before") == 1
