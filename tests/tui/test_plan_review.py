import pytest

from rigs.script import call, calling

pytestmark = [pytest.mark.anyio, pytest.mark.extended]
QUESTION = "Build this plan?"
WRITE = calling(call("write", path="made.txt", content="1"))


async def answer(user, key, question=QUESTION):
    await user.sees(question)
    await user.sees("esc stays in plan mode")
    await user.press(key)


def last_prompt(model):
    return [m for m in model.requests[-1].body["messages"] if m["role"] == "user"][-1]["content"]


async def test_approving_a_plan_starts_the_work_in_the_same_session(ui, model, workspace, kind):
    async with ui(sandbox=kind) as user:
        await user.idle()
        model.will("1. Make the file", WRITE, "Built")
        await user.enter("/plan Make a file")
        session = user.app.link.session
        await answer(user, "1")
        await user.sees("Built")
        await user.idle()
        assert (user.app.link.session, user.app.state.started.mode) == (session, "auto")
        assert QUESTION not in user.screen
    assert (workspace / "made.txt").exists()


async def test_a_plan_is_sent_back_then_edited_then_built_with_approvals(ui, model, monkeypatch):
    monkeypatch.setattr("agent.tui.app.edit_in_editor", lambda _, text, __: f"{text} [b]mine")

    async with ui(mode="plan") as user:
        model.will("First plan", "Second plan", WRITE)
        await user.turn("Plan", "First plan")
        await answer(user, "3")
        await user.press(*"less", "enter")
        await user.sees("Second plan")
        assert last_prompt(model).endswith("less") and user.app.state.started.mode == "plan"
        await answer(user, "2")
        await user.sees("Second plan [b]mine")
        await answer(user, "4", "Build your edited plan?")
        await user.sees("Make this change?")
        assert "Second plan [b]mine\n\nI approve" in last_prompt(model)


async def test_a_plan_waits_for_a_later_terminal_and_an_edit_is_not_lost(ui, model, monkeypatch):
    monkeypatch.setattr("agent.tui.app.edit_in_editor", lambda *_: "My own plan")

    async with ui() as user:
        model.will("An answer", "A plan")
        await user.turn("Hello", "An answer")
        await user.press("shift+tab")
        await user.sees("plan")
        await user.idle()
        await user.settle()
        assert QUESTION not in user.screen
        await user.turn("Plan", "A plan")
        session = user.app.link.session
    async with ui(resume=session, mode="plan") as user:
        await answer(user, "2")
        await answer(user, "escape", "Build your edited plan?")
        await user.sees("Build your edited plan?", present=False)
        assert user.app.composer.text.endswith("My own plan")
        assert user.app.state.started.mode == "plan"
