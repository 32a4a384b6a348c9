"""How a session comes by the browser and the office skill, and the image by their programs."""

import re
import shlex
import shutil

import pytest

from agent.protocol.events import ToolFinished
from agent.sandbox.backends.docker import profiles
from agent.sandbox.programs import ProgramSet
from rigs.script import call, calling
from tests.harness import assert_each_extends_the_last, shell, tool_replies, write_files

BROWSER, OFFICE = b'"name":"browser"', b"- office: "


def holds(request, words):
    return words in request.raw.replace(b'": "', b'":"')


@pytest.fixture
def small_profiles(monkeypatch):
    """Each profile installs one file, which has its name."""
    monkeypatch.setitem(profiles._FILES, "profiles.sh", b'touch "/has-$PROFILE"')


def test_an_ordinary_session_pays_one_line_and_loads_neither(cli, model):
    model.will("Done")
    done = cli.run("Report which slide rule is used", env={"PYTHONPROFILEIMPORTTIME": "1"})
    sent = model.requests[0].raw.lower()
    assert (
        not holds(model.requests[0], BROWSER)
        and b"libreoffice" not in sent
        and b"skill" not in sent
    )
    assert not any(name in done.stderr for name in ("tools.browser.tool", "tools.office"))


@pytest.mark.parametrize(
    ("prompt", "file", "flags", "expected"),
    [
        ("It is blank in the browser", None, {}, BROWSER),
        ("修复这个网页", None, {}, BROWSER),
        ("Go", None, {"tools": "browser"}, BROWSER),
        ("Turn sales.csv into a workbook", None, {}, OFFICE),
        ("做一个PPT", None, {}, OFFICE),
        ("Go", "budget.xlsx", {}, OFFICE),
        ("Go", None, {"tools": "office"}, OFFICE),
    ],
)
def test_request_project_or_setting_loads_one(
    agent, model, workspace, prompt, file, flags, expected
):
    write_files(workspace, {file: ""} if file else {})
    model.will("Done")
    agent.run(prompt, **flags)
    assert [words for words in (BROWSER, OFFICE) if holds(model.requests[0], words)] == [expected]


def test_the_system_prompts_address_loads_the_browser(agent, model):
    model.will(calling(call("fetch", url="about:browser")), "Done")
    agent.run("Go")
    assert b"fetch about:browser" in model.requests[0].raw
    assert [holds(request, BROWSER) for request in model.requests] == [False, True]
    assert_each_extends_the_last(model.requests)


def test_the_skill_stays_listed_and_gives_way_to_the_projects_own(agent, model, workspace):
    own = {".agents/skills/office/SKILL.md": "---\ndescription: Ours.\n---\nUse our template."}
    model.will("1", "2", calling(call("skill", name="office")), "3")
    agent.run("Make a spreadsheet")
    agent.run("Add a total", again=True)
    assert model.requests[1].raw.count(b"<harness>\\nWorkspace") == 1
    assert model.requests[1].raw.count(OFFICE) == 1
    write_files(workspace, own)
    agent.run("Again", again=True)
    assert tool_replies(model.requests[-1])[0].startswith("Use our template.")


def test_rules_bind_the_browser(agent, model):
    model.will(calling(call("browser", action="evaluate", code="1")), "Done")
    (result,) = agent.run(deny=["browser(evaluate *)"]).of(ToolFinished)
    assert result.text.startswith("Denied by the user's rule")


@pytest.mark.extended
def test_a_headless_run_is_given_a_command_that_works(agent, model, bare_image, small_profiles):
    from typer.testing import CliRunner

    from agent.cli.manage.sandbox import app

    needs = calling(call("browser", action="snapshot"), call("skill", name="office"))
    model.will(needs, "Done", calling(shell("ls /has-*")), "Done")
    for result in agent.run(sandbox="docker", image=bare_image).of(ToolFinished):
        command = re.search("`kimi-agent sandbox (build --profile .*)`", result.text)[1]
        assert result.is_error and CliRunner().invoke(app, shlex.split(command)).exit_code == 0
    (result,) = agent.run(sandbox="docker", image=bare_image).of(ToolFinished)
    assert result.text.split() == ["/has-browser", "/has-office"]


@pytest.mark.extended
def test_a_running_sandbox_gains_a_profile_and_keeps_its_set_up(
    open_tools, bare_image, small_profiles
):
    tools, programs = open_tools("docker", image=bare_image), ProgramSet("it", None, ())
    backend = tools.sandbox.backend
    assert not tools.runner.run(tools.sandbox.add_programs(programs))
    backend.build_profile("browser", lambda *_: None)
    assert tools.runner.run(tools.sandbox.add_programs(programs))
    assert tools.shell("ls /has-*").text == "/has-browser"
    assert open_tools("docker", image=bare_image).sandbox.backend.identity == backend.identity


def test_with_no_image_the_programs_to_install_are_named(cli, model, workspace):
    (programs := workspace.parent / "bin").mkdir()
    for name in ("bash", "env", "git"):
        (programs / name).symlink_to(shutil.which(name))
    model.will(calling(call("browser", action="snapshot"), call("skill", name="office")), "Done")
    cli.run("Go", env={"PATH": str(programs)})
    browser, office = tool_replies(model.requests[1])
    assert "`chromium-headless-shell` on PATH" in browser and "`soffice` on PATH" in office


def test_only_a_layer_takes_an_image(cli):
    done = cli("sandbox", "build", "--image", "any")
    assert done.code == 2 and "--profile browser" in done.stderr


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("localhost:8000/private", "Denied by the user's rule"),
        ("http://localhost:x@127.0.0.1:8009/", "cannot hold a login"),
        (".", "is a folder"),
    ],
)
def test_an_address_is_judged_as_it_would_be_opened(agent, model, url, said):
    model.will(calling(call("browser", action="open", url=url)), "Done")
    agent.run(deny=["browser(open http://localhost:8000/p*)"])
    assert said in tool_replies(model.requests[1])[0]
