"""Watching a program that the agent runs on a terminal, and typing to it."""

import pytest

from rigs.daemon_client import until
from rigs.script import call, calling
from tests.harness import shell, tool_replies, write_files

pytestmark = pytest.mark.anyio

LOGIN = """
import getpass
password = getpass.getpass()
open("../saved", "w").write(password)
print("[red]You said[/red]", password)
input("Again? ")
"""


@pytest.mark.parametrize(
    "password", ["x7<Up>Kq9-vLp2Zr4", pytest.param("tulip", marks=pytest.mark.extended)]
)
async def test_a_password_reaches_the_program_and_nothing_else(
    ui, model, workspace, home, password
):
    write_files(workspace, {"login.py": LOGIN})
    start = call("shell", command="python3 login.py", terminal=True)
    model.will(calling(start), calling(call("job", id=1, wait=60)), "Logged in.")
    async with ui() as user:
        await user.enter("Log in")
        await user.sees("/terminal")
        await user.press("ctrl+t")
        await user.sees("Job 1 asks for a password: python3 login.py")
        await user.press(*password)
        await user.sees("•" * len(password))
        await user.press("enter")
        await user.sees("[red]You said[/red] [masked:typed-password]")
        await user.press("escape")
        await user.sees("Logged in.")
        if password != "tulip":  # A plain word is masked only on its terminal.
            model.will(calling(shell("cat ../saved")), "Read it.")
            await user.turn("What was saved?", "Read it.")
    assert (workspace.parent / "saved").read_text() == password
    assert "[masked:typed-password]\nAgain?" in tool_replies(model.requests[-1])[1]
    stored = [path for path in home.state.rglob("*") if path.is_file()]
    assert home.log_file in stored and any(path.suffix == ".jsonl" for path in stored)
    for data in [*(r.raw for r in model.requests), *(path.read_bytes() for path in stored)]:
        assert password.encode() not in data


@pytest.mark.extended
async def test_the_user_picks_a_terminal_and_types_plain_text(ui, model):
    commands = ["read -p 'Name? ' name; echo Hi $name; read", "read"]
    starts = [call("shell", command=command, terminal=True) for command in commands]
    model.will(calling(*starts), "Both run.")
    async with ui() as user:
        await user.idle()
        await user.enter("/terminal ")
        await user.sees("Nothing runs on a terminal.")
        await user.turn("Start them", "Both run.")
        await user.enter("/terminal 9")
        await user.sees("That job has no terminal.")
        await user.press("ctrl+t")
        await user.sees("Job 2")
        await user.press("1")
        await user.sees("Job 1 waits for input")
        await user.press("y", "enter")
        await user.sees("too short to be hidden")
        await user.press("tab", *"Ada", "enter")
        await user.sees("Hi Ada")
        await user.press(*"<C-c>", "enter")
        await user.sees("Job 1 has ended")
        await user.press("enter")
        await user.sees("takes no more input")


@pytest.mark.extended
async def test_a_question_that_opens_meanwhile_gets_none_of_the_keys(ui, model, workspace):
    command = "read -s; echo next; read -s word; echo $word > got"
    start = call("shell", command=command, terminal=True)
    model.will(calling(start), calling(call("job", id=1, wait=60), shell("touch made")), "Done.")
    async with ui(mode="ask", allow=[f"shell({command})", "job"]) as user:
        await user.enter("Go")
        await user.sees("/terminal")
        await user.press("ctrl+t")
        await user.sees("Job 1 asks for a password")
        await user.press("enter")
        await until(lambda: user.app.questions.current)
        await user.press(*"1a2b3", "enter")
        await user.sees("has ended")
        assert (workspace / "got").read_text() == "1a2b3\n"
        assert user.app.state.approvals and not user.app.composer.text
