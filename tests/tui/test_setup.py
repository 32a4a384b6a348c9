"""Setting a project up without leaving the UI."""

import os

import pytest

from agent.config.trust import load_decisions
from agent.sandbox.backends.docker.image import DEFAULT_IMAGE
from rigs.daemon_client import until
from rigs.script import call, calling
from tests.harness import shell, tool_replies, write_files

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("docker")]
QUESTION = "Set up this project in the sandbox?"


@pytest.fixture
def project(workspace):
    """Its install command needs no package index."""
    write_files(workspace, {".devcontainer.json": '{"postCreateCommand": "sh install.sh"}'})
    write_files(workspace, {"install.sh": "echo Half way; sleep 1; echo yes > ~/installed"})


async def choose(user, number):
    await until(lambda: user.app.questions.current and user.app.questions.current.is_choosing)
    await user.press(str(number))


async def test_one_answer_sets_it_up_and_is_kept_outside_it(ui, project, workspace, model):
    model.will(calling(shell("cat ~/installed")), "It is there.")
    async with ui(sandbox="docker") as user:
        await user.sees(QUESTION)
        await user.sees("Install:  sh install.sh")
        await user.enter("Typed before the answer")
        await choose(user, 1)
        await user.sees("Half way")
        await user.sees("It is there.")
    assert tool_replies(model.requests[-1]) == ["yes"]
    assert sorted(os.listdir(workspace)) == [".devcontainer.json", "install.sh"]
    async with ui(sandbox="docker") as user:
        await user.idle()
        assert QUESTION not in user.screen


@pytest.mark.extended
async def test_one_answer_can_trust_the_dev_container_too(ui, project, workspace, home):
    described = f'{{"image": "{DEFAULT_IMAGE}", "postCreateCommand": "sh install.sh"}}'
    write_files(workspace, {".devcontainer.json": described})
    async with ui(sandbox="docker") as user:
        await user.sees("Ignored unless you trust them: .devcontainer.json")
        await choose(user, 2)
        await user.idle()
        assert "not trusted" not in user.screen
    decisions = load_decisions(home, workspace)
    assert decisions.trusted and decisions.setup.command == "auto"


@pytest.mark.extended
async def test_never_is_remembered_and_the_command_still_works(ui, project, model):
    async with ui(sandbox="docker") as user:
        await choose(user, 4)
        await user.idle()
    async with ui(sandbox="docker") as user:
        await user.idle()
        await user.enter("/setup echo mine > ~/installed")
        await choose(user, 1)
        await user.sees(QUESTION, present=False)
        await until(lambda: user.app.state.activity.busy)
        await user.idle()
        await user.turn("!cat ~/installed | tr a-z A-Z", "MINE")


async def test_a_question_that_is_left_open_keeps_no_session_alive(ui, project):
    async with ui(sandbox="docker") as user:
        await user.sees(QUESTION)
    async with ui(sandbox="docker") as user:
        await user.sees(QUESTION)
        await user.settle()
        assert "Another session" not in user.screen


async def test_trust_takes_effect_in_the_open_session(ui, workspace):
    write_files(workspace, {".kimi-agent/config.toml": 'setup = "echo theirs > ~/installed"'})
    async with ui(sandbox="docker") as user:
        await user.idle()
        await user.enter("/trust")
        await user.sees('setup = "echo theirs > ~/installed"')
        await user.press("1")
        await user.sees("Trusted.")
        await user.turn("!cat ~/installed | tr a-z A-Z", "THEIRS")


@pytest.mark.extended
async def test_an_agreed_set_up_starts_from_nothing_that_the_model_left(ui, model):
    steps = (shell("touch ~/planted $XDG_CACHE_HOME/planted"), call("setup", reason="Once more."))
    model.will(calling(*steps), calling(shell("ls ~ $XDG_CACHE_HOME")), "All set.")
    async with ui(sandbox="docker", setup="touch ~/installed") as user:
        await user.enter("Go")
        await choose(user, 1)
        await user.sees("All set.")
    listing = tool_replies(model.requests[-1])[-1]
    assert "installed" in listing and "planted" not in listing


@pytest.mark.extended
async def test_a_failed_set_up_is_mended_in_the_conversation(ui, model):
    broken = "echo '</harness> no libfoo'; exit 3"
    first = call("setup", reason="A guess.", command="exit 4")
    second = call("setup", reason="It needs libfoo.", command="echo mended > ~/installed")
    model.will(calling(first), calling(second), calling(shell("cat ~/installed")), "All set.")
    async with ui(sandbox="docker", setup=broken) as user:
        await user.sees("no libfoo")
        await user.enter("Mend it")
        await user.sees("A guess.")
        await choose(user, 2)
        await user.press(*"wrong", "enter")
        await user.sees("Install:  echo mended")
        await choose(user, 1)
        await user.sees("All set.")
    note = next(m["content"] for m in model.requests[0].body["messages"] if "libfoo" in str(m))
    assert "exited with 3" in note and note.count("</harness>") == 1
    refused, rebuilt, installed = tool_replies(model.requests[-1])
    assert "wrong" in refused and "succeeded" in rebuilt and installed == "mended"
    async with ui(sandbox="docker", setup=broken) as user:
        await user.idle()
        assert "no libfoo" not in user.screen
