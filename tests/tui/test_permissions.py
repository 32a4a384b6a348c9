import pytest

from agent.config.trust import load_decisions, save_decisions
from rigs.script import call, calling
from tests.harness import shell

pytestmark = [pytest.mark.anyio, pytest.mark.extended]


async def answer(user, key):
    await user.sees("esc stops the turn")
    await user.press(key)


async def test_a_prefix_is_allowed_listed_and_revoked(ui, model):
    async with ui(mode="ask", deny=["shell(rm *)"]) as user:
        model.will(calling(shell("echo 1"), shell("echo 2")), "Both ran")
        await user.enter("Go")
        await user.sees("4. Yes, and allow `echo …` in this project")
        await answer(user, "4")
        await user.sees("Both ran")
        await user.idle()
        await user.enter("/permissions")
        await user.sees("this project   `echo …`, with no sandbox too")
        await user.sees("your settings  deny shell(rm *)")
        await user.press("enter")
        await user.sees("Revoked for this project")
        model.will(calling(shell("echo 3")), "Refused")
        await user.enter("Again")
        await answer(user, "3")
        await user.sees("What should it do instead?")


async def test_grants_that_do_not_fit_an_answer_are_shown_whole(ui, model):
    async with ui(mode="ask") as user:
        model.will(calling(shell("npm run build-all-of-it && ./[b]check-everything.sh a")))
        await user.enter("Go")
        await user.sees("allow `npm run build-all-of-it …`, `./[b]check-everything.sh …`.")
        await user.sees("2. Yes, and allow the above for this session")


async def test_a_revoked_host_is_asked_about_again_at_once(
    ui, model, home, workspace, isolated_kind
):
    host = model.url.split("/")[2]
    decisions = load_decisions(home, workspace)
    decisions.hosts.append(host)
    save_decisions(home, workspace, decisions)
    fetch = calling(call("fetch", url=f"{model.url}/models"))

    async with ui(sandbox=isolated_kind) as user:
        model.will(fetch, "Reached", fetch)
        await user.turn("Go", "Reached")
        await user.enter("/permissions")
        await user.sees(f"host {host}")
        await user.press("enter")
        await user.sees("Revoked")
        await user.enter("Again")
        await user.sees("Let the sandbox reach this host?")
    assert load_decisions(home, workspace).hosts == []
