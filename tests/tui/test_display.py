"""Scrolling, copying, and text that must stay text."""

import pytest

from rigs.daemon_client import until
from rigs.long_session import store_long_session
from rigs.script import Reply, call, calling
from tests.harness import shell, write_files

pytestmark = pytest.mark.anyio
HOSTILE = "[/x] [type=a] \x1b]0;title\x07\x1b[2J"
SHOWN = r"[/x] [type=a] \x1b]0;title\x07\x1b[2J"


@pytest.mark.extended
async def test_the_position_holds_during_a_stream_and_a_resize(ui, model):
    text = "".join(f"Part{n} {'word ' * 25}\n\n" for n in range(60))
    model.will(Reply(text + "The end", pieces=60, pause=0.04))
    async with ui() as user:
        await user.enter("Go")
        await until(lambda: user.app.conversation.max_scroll_y > 40)
        await user.press("pageup")
        await user.settle()
        held = [line[:70] for line in user.lines[:10]]
        await user.idle()
        await user.settle()
        assert [line[:70] for line in user.lines[:10]] == held and "The end" not in user.screen
        first = next(line.split()[0] for line in held if "Part" in line)
        for width in (40, 150):
            await user.pilot.resize_terminal(width, 24)
            await user.settle()
            assert f"{first} " in "".join(user.lines[:6])
        await user.press(*["pagedown"] * 12)
        await user.sees("The end")


@pytest.mark.parametrize("where", ["call", "fence"])
async def test_a_copied_command_is_the_source_text_unwrapped(ui, model, where):
    command = ("true " + "--some-option=value " * 10)[:196] + "LAST"
    model.will(
        *(
            [calling(shell(command)), "Done"]
            if where == "call"
            else [f"```sh\n{command}\n```\nDone"]
        )
    )
    async with ui() as user:
        await user.turn("Go", "Done")
        await user.settle()

        def place(word):
            return next((line.index(word), y) for y, line in enumerate(user.lines) if word in line)

        end = (place("LAST")[0] + 4, place("LAST")[1])
        await user.pilot.mouse_down(offset=place("true"))
        await user.pilot.hover(offset=end)
        await user.pilot.mouse_up(offset=end)
        assert len(command) == 200 and user.app.clipboard == command


@pytest.mark.extended
async def test_history_adds_no_widgets_and_can_be_scrolled_back_into(ui, home, workspace):
    sizes = []
    for messages in (100, 2000):
        async with ui(resume=store_long_session(home, workspace, messages)) as user:
            await user.sees(f"Reply {messages // 4 - 1} has")
            await user.settle()
            sizes.append(len(user.app.query("*")))
            while messages == 2000 and "Message 490" not in user.screen:
                assert "Message 48" not in user.screen
                await user.press("pageup")
                await user.settle()
    assert sizes[0] == sizes[1]


async def test_markup_and_escapes_are_shown_as_text(ui, model, workspace):
    name = HOSTILE.replace("/", "")
    write_files(workspace, {name: HOSTILE})
    model.will(calling(call("edit", path=name, old="x", new="y")), f"{HOSTILE} List<T>")
    async with ui(mode="ask") as user:
        user.app.composer.put_back(HOSTILE, [])
        assert "\x1b" not in user.app.composer.text
        await user.press("enter")
        await user.sees("Make this change?")
        assert f"-{SHOWN}" in user.screen and SHOWN.replace("/", "") in user.screen
        await user.sees("esc stops the turn")
        await user.press("1")
        await user.sees(f"{SHOWN} List<T>")
        await user.idle()
        for command, title in (
            ("/diff", "Changes for"),
            ("/rewind", "Rewind"),
            ("/sessions", "Sessions"),
        ):
            await user.enter(command)
            await user.sees(title)
            assert SHOWN in user.screen and "\x1b" not in user.screen
            await user.press("escape")
        await user.press(*"@title")
        await user.sees("❯ [x]")
        await user.press("tab")
        assert "\x1b" not in user.screen + user.app.composer.text
