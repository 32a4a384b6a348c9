"""Typing into a terminal is held to all that binds a command."""

import asyncio

import pytest

from agent.core.rules import Rules
from agent.protocol.events import FilesChanged
from agent.session.undo import UndoRequest
from rigs.script import call, calling
from tests.harness import git, make_repository, say, tool_replies, write_files

BASH = call("shell", command="bash --norc", terminal=True)


def typing(text):
    return call("job", id=1, input=text)


@pytest.mark.parametrize(
    ("rule", "allowed"),
    [
        ("shell", True),
        ("shell(*)", True),
        ("job(type *)", True),
        ("job(type *: n<Enter>)", False),
        ("shell(make *)", False),
        ("job", False),
        ("job(*)", False),
    ],
)
def test_only_a_rule_for_any_command_or_for_typing_allows_it(rule, allowed):
    assert Rules(allow=[rule]).allows("job", "type 1: make test<Enter>") == allowed


@pytest.mark.parametrize(
    "text", ["rm -r a\n", "ls<Enter>cd . && rm<Space>-r a", "<Esc>:!rm -r a<CR>", "git push\r"]
)
def test_a_denied_command_is_not_typed(agent, model, workspace, text):
    write_files(workspace, {"a": "1"})
    model.will(calling(BASH, typing(text), typing("echo fine $((6 * 7))\n")), "Done.")
    agent.run(deny=["shell(rm -r *)", "git(push *)"])
    _, denied, other = tool_replies(model.requests[-1])
    assert denied.startswith("Denied by the user's rule") and "fine 42" in other
    assert (workspace / "a").exists()


def test_each_input_is_shown_for_approval_with_its_program(agent, model, workspace):
    asked = []

    async def approver(request):
        asked.append(request)
        return "no" if "second" in request.subject else "once"

    model.will(calling(BASH, typing("touch first\n"), typing("touch second\x1b\n")), "Done.")
    agent.run(mode="ask", allow=["shell(bash *)", "job"], approver=approver)
    subjects = [request.subject for request in asked]
    assert subjects == ["type 1: touch first<Enter>", "type 1: touch second\\x1b<Enter>"]
    assert "`bash --norc`" in asked[0].reason
    assert [path.name for path in workspace.iterdir()] == ["first"]


def test_in_plan_mode_typing_cannot_change_the_workspace(agent, model, workspace, bwrap):
    model.will(calling(BASH, typing("touch made\n")), "Done.")
    agent.run(mode="plan", sandbox="bwrap")
    assert "Read-only file system" in tool_replies(model.requests[-1])[1]
    assert not (workspace / "made").exists()


def test_a_hook_for_shell_sees_what_is_typed(agent, model, workspace, home):
    hook = """
[[hooks]]
event = "before_tool"
tools = ["shell"]
command = '''! grep -F '"command":"touch made"' '''
"""
    write_files(home.config, {"config.toml": hook})
    model.will(calling(BASH, typing("touch made<Enter>")), "Done.")
    agent.run()
    assert tool_replies(model.requests[-1])[1].startswith("Not run. The hook")
    assert not (workspace / "made").exists()


def test_undo_takes_back_what_was_typed_in_a_later_turn(agent, model, workspace):
    write_files(workspace, {"a": "mine\n"})
    model.will(calling(BASH), "Started.", calling(typing("echo theirs > a\n")), "Typed.")
    events = []

    async def turns():
        async with agent.session(events.append) as session:
            await say(session, "Start it.")
            await say(session, "Type.")
            assert (workspace / "a").read_text() == "theirs\n"
            await session.undo(UndoRequest(undo=True))

    asyncio.run(turns())
    assert [event.files for event in events if isinstance(event, FilesChanged)] == [{"a": "M"}]
    assert (workspace / "a").read_text() == "mine\n"


def test_a_key_is_masked_across_rows_and_its_mask_is_not_typed(agent, model, workspace):
    key = "sk_live_4eC39HqLyjWDarjtT1zdp7dcQ8x"
    write_files(workspace, {".env": f"STRIPE_KEY={key}\n"})
    show = typing("printf '%80s' ''; cat .env\n")
    model.will(calling(BASH, show, typing("echo [masked:stripe-key]\n")), "Done.")
    agent.run()
    _, shown, refused = tool_replies(model.requests[-1])
    assert " STRIPE_KEY=[masked:stripe-key]\n" in shown and "is a mask" in refused


def test_the_way_to_stage_hunks_that_a_sandbox_names_works(agent, model, workspace, bwrap):
    make_repository(workspace, {"a": "1\n"})
    write_files(workspace, {"a": "2\n"})
    model.will(
        calling(
            call("shell", command="git add -p", terminal=True),
            call("shell", command="git add -p"),
            call("shell", command="git diff > /tmp/hunks"),
            call("git", args=["apply", "--cached", "/tmp/hunks"]),
        ),
        "Done.",
    )
    agent.run(sandbox="bwrap")
    for reply in tool_replies(model.requests[-1])[:2]:
        assert 'git tool: ["apply", "--cached"' in reply
    assert "+2" in git(workspace, "diff", "--cached")
