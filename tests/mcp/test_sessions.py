import asyncio
import json
import subprocess
import sys
import time

import pytest

from agent.protocol.events import ToolStarted
from agent.storage.records import TurnStarted, TurnUndone
from rigs.script import Call, call, calling
from tests.harness import (
    assert_each_extends_the_last,
    git,
    make_repository,
    running,
    say,
    tool_replies,
    unique_sleep,
    wait_until,
    write_files,
)
from tests.support.mcp import ON_HOST, added_tools, own_servers

LOAD = call("mcp__plain")
ECHO = call("mcp__plain__echo", value="hi")


@pytest.mark.extended
def test_the_published_git_server_works(cli, model, home, workspace):
    make_repository(workspace, {"a.txt": "one\n"})
    write_files(workspace, {"a.txt": "two\n"})
    arguments = ["-m", "mcp_server_git", "--repository", "${workspaceFolder}"]
    own_servers(home, git={"command": sys.executable, "args": arguments})
    here = {"repo_path": str(workspace)}
    model.will(
        calling(call("mcp__git")),
        calling(call("mcp__git__git_diff_unstaged", **here)),
        calling(
            call("mcp__git__git_add", files=["a.txt"], **here),
            call("mcp__git__git_commit", message="Through MCP", **here),
        ),
        "Done.",
    )
    assert cli.run("Commit it.").code == 0
    assert "+two" in tool_replies(model.requests[-1])[1]
    assert git(workspace, "log", "-1", "--format=%s") == "Through MCP\n"
    assert list(added_tools(model.requests[0])) == ["mcp__git"]
    assert "mcp__git__git_log" in added_tools(model.requests[1])
    assert_each_extends_the_last(model.requests)


def test_undo_takes_back_what_a_server_wrote(agent, cli, model, home, workspace):
    own_servers(home, plain=ON_HOST)
    made = workspace / "made"
    model.will(calling(call("mcp__plain__touch", path=str(made))), "Done.")
    agent.run()
    assert made.exists()
    assert cli("undo").code == 0 and not made.exists()


def test_a_session_without_servers_pays_nothing(cli, model, home):
    model.will("Hello.", "Hello.")
    profiled = {"PYTHONPROFILEIMPORTTIME": "1"}
    plain = cli.run("Hi.", env=profiled)
    own_servers(home, plain=ON_HOST)
    offered = cli.run("Hi.", env=profiled)
    without, with_one = model.requests
    assert b"mcp__" not in without.raw and " agent.mcp" not in plain.stderr
    assert " agent.mcp" in offered.stderr and "mcp.client" not in offered.stderr
    assert without.body["tools"] == with_one.body["tools"]
    assert without.body["messages"][0] == with_one.body["messages"][0]
    assert len(with_one.raw) - len(without.raw) < 400


def test_results_are_bounded_and_images_stay_images(start, model):
    session = start(given={"plain": ON_HOST})
    loaded, echo, flood, picture, wrong, unknown, malformed = session.turn(
        LOAD,
        call("mcp__plain__echo", value=None, more={"path": [1]}),
        call("mcp__plain__flood"),
        call("mcp__plain__picture"),
        call("mcp__plain__touch"),
        call("mcp__plain__ecko"),
        Call("mcp__plain__echo", "[1]"),
    )
    assert "mcp__plain__where_am_I" in loaded.text and "Be gentle." in loaded.text
    assert json.loads(echo.text) == {"value": None, "more": {"path": [1]}}
    assert len(flood.text) < 30_100 and flood.text[:5] + flood.text[-3:] == "startend"
    text, image = tool_replies(model.requests[-1])[3]
    assert image["image_url"]["url"].startswith("data:image/png;base64,iVBOR")
    assert text["text"].count("not shown") == 2 and "a note" in picture.text
    assert wrong.is_error and "missing 1 required" in wrong.text
    assert "Did you mean mcp__plain__echo?" in unknown.text
    assert "must be a JSON object" in malformed.text
    assert session.notices == ""


def test_a_large_server_is_listed_and_only_chosen_tools_are_loaded(start, model):
    session = start(given={"plain": {**ON_HOST, "env": {"EXTRA": 80}}})
    listed, _, _, unloaded = session.turn(
        LOAD,
        call("mcp__plain", tools=["extra79", "where.am/I"]),
        call("mcp__plain", tools=["mcp__plain__extra79"]),
        call("mcp__plain__extra3"),
    )
    assert "extra79: Does extra79.\n" in listed.text and unloaded.text == "extra"
    names = [name.removeprefix("mcp__plain") for name in added_tools(model.requests[-1])]
    assert names == ["", "__extra79", "__where_am_I", "__extra3"]
    assert_each_extends_the_last(model.requests)


def test_tools_survive_resume_and_undo(start, model, home):
    own_servers(home, plain=ON_HOST)
    first = start()
    first.turn(LOAD)
    first.close()
    own_servers(home, plain={**ON_HOST, "description": "Changed."}, second=ON_HOST)
    resumed = start(again=True)
    assert not any(result.is_error for result in resumed.turn(ECHO, call("mcp__second")))
    assert_each_extends_the_last(model.requests)

    log = resumed.session.agent.log
    log.append(TurnUndone([r.id for r in log.records if isinstance(r, TurnStarted)][-1], True))
    assert resumed.turn(call("mcp__second__echo"))[0].text == "{}"
    second = [name for name in added_tools(model.requests[-1]) if "second" in name]
    assert second == ["mcp__second", "mcp__second__echo"]
    resumed.close()

    own_servers(home)
    (gone,) = start(again=True).turn(ECHO)
    assert gone.is_error and "no MCP server 'plain'" in gone.text


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"command": "no-such-program"}, "no-such-program was not found"),
        ({"command": "npx -y thing"}, 'Put arguments in "args"'),
        ({**ON_HOST, "cwd": "nowhere"}, "nowhere: No such file"),
        (
            {"command": "sh", "args": ["-c", "echo no key >&2; exit 3"]},
            "code 3.\nIts stderr ends:\nno key",
        ),
        ({"command": "sh", "args": ["-c", "echo Usage"]}, "which is not MCP: Usage"),
        ({"command": "sh", "args": ["-c", "sleep 9 & exit 4"]}, "exited with code 4"),
    ],
)
def test_a_dead_server_is_explained_and_the_rest_go_on(start, entry, said):
    session = start(given={"dead": entry, "plain": ON_HOST})
    dead, echo = session.turn(call("mcp__dead"), ECHO)
    assert dead.is_error and said in dead.text and said in session.notices
    assert not echo.is_error


def test_a_slow_server_delays_only_the_call_that_needs_it(start, model):
    program, seconds = (sleep := unique_sleep()).split()
    session = start(
        given={"slow": {"command": program, "args": [seconds], "startup_timeout_sec": 0.3}}
    )
    session.turn()
    assert not running(sleep)
    (slow,) = session.turn(call("mcp__slow"))
    assert 'No answer came in 0.3 s. "startup_timeout_sec"' in slow.text
    assert not running(sleep)


@pytest.mark.extended
def test_a_crashed_server_starts_again(start):
    session = start(given={"plain": {**ON_HOST, "tool_timeout_sec": 1}})
    crash, again, hang = session.turn(call("mcp__plain__crash"), ECHO, call("mcp__plain__hang"))
    assert "exited with code 7" in crash.text and "out of cheese" in session.notices
    assert "\x1b" not in crash.text + session.notices
    assert "started again" in again.text and '"hi"' in again.text
    assert "tool_timeout_sec" in hang.text
    assert "started again" in session.turn(ECHO)[0].text


def test_a_call_can_be_interrupted(start, model):
    session = start(given={"plain": ON_HOST})
    session.turn(LOAD)
    model.will(calling(call("mcp__plain__hang")))

    async def interrupted():
        asyncio.get_running_loop().call_later(0.5, session.session.interrupt)
        return await say(session.session, "Hang.")

    began = time.monotonic()
    assert session.run(interrupted()).status == "interrupted"
    session.close()
    assert time.monotonic() - began < 10
    assert [e.name for e in session.events if isinstance(e, ToolStarted)][-1] == "mcp__plain__hang"


def test_servers_end_with_a_killed_agent(cli, model, home):
    own_servers(home, plain=ON_HOST)
    sleep = unique_sleep()
    model.will(calling(call("mcp__plain__spawn", command=sleep), call("mcp__plain__hang")))
    flags = ("--sandbox", "none", "--mode", "auto")
    process = cli.start("run", *cli.endpoint, *flags, "Go.", stderr=subprocess.DEVNULL)
    wait_until(lambda: running(sleep))
    process.kill()
    wait_until(lambda: not running(sleep))
