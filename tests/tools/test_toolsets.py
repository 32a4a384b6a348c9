"""Tools that load on demand. None of this needs Blender."""

import json

import pytest

from agent.protocol.events import ToolFinished, ToolStarted
from agent.tools.godot.log import parse_log
from agent.tools.toolsets import TOOLSETS
from rigs.script import call, calling
from tests.harness import assert_each_extends_the_last, tool_replies, write_files
from tests.support.groups import IMPORTS_LITELLM


def added(request):
    messages = request.body["messages"]
    return [tool["function"]["name"] for m in messages for tool in m.get("tools", ())]


def test_a_coding_session_pays_nothing(cli, model):
    model.will("Done")
    done = cli.run("Blend the two configs into a model", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert b"blender" not in model.requests[0].raw.lower()
    assert b"godot" not in model.requests[0].raw.lower()
    assert "agent.tools.shell.shell" in done.stderr
    assert not any(name in done.stderr for name in ("tools.blender", "tools.godot", "agent.scene"))


@pytest.mark.parametrize(
    ("prompt", "file", "flags", "expected"),
    [
        ("Make a chair in Blender", None, {}, "blender"),
        ("用blender做一把椅子", None, {}, "blender"),
        ("Why does player.gd fail?", None, {}, "godot"),
        ("Go", "project.godot", {}, "godot"),
        ("Go", "house.blend", {}, "blender"),
        ("Go", None, {"tools": "godot"}, "godot"),
    ],
)
def test_request_project_or_setting_loads_them(
    agent, model, workspace, prompt, file, flags, expected
):
    write_files(workspace, {file: ""} if file else {})
    model.will("Done")
    agent.run(prompt, **flags)
    (toolset,) = (toolset for toolset in TOOLSETS if toolset.name == expected)
    assert added(model.requests[0]) == list(toolset.tool_names)


def test_loading_later_keeps_the_prefix_and_happens_once(agent, model):
    model.will("1", "2", "3")
    agent.run("Hello")
    agent.run("Now in Godot", again=True)
    agent.run("Godot again", again=True)
    assert_each_extends_the_last(model.requests)
    assert [added(request) for request in model.requests] == [[], ["godot"], ["godot"]]


def test_calling_a_tool_loads_it(agent, model):
    model.will(calling(call("godot", action="fly"), call("read", path=".")), "Done")
    agent.run("Go")
    assert "must be one of" in tool_replies(model.requests[1])[0]
    assert added(model.requests[1]) == ["godot"]
    assert_each_extends_the_last(model.requests)


def test_undo_takes_away_what_its_turn_loaded(cli, model):
    model.will("1", "2", "3", "4")
    cli.run("Hello")
    cli.run("In Godot", "--continue")
    assert cli("undo").code == 0
    cli.run("Something else", "--continue")
    cli.run("In Godot after all", "--continue")
    assert [added(request) for request in model.requests[2:]] == [[], ["godot"]]


@pytest.mark.parametrize(
    "flags", [{"model": "another"}, pytest.param({"transport": "litellm"}, marks=IMPORTS_LITELLM)]
)
def test_other_models_get_them_in_the_usual_place(agent, model, flags):
    model.will("Done")
    agent.run("In Godot", **flags)
    assert model.requests[0].body["tools"][-1]["function"]["name"] == "godot"
    assert all("content" in message for message in model.requests[0].body["messages"])


def test_a_rule_denies_them(agent, model):
    model.will(calling(call("blender", code="1")), "Done")
    (result,) = agent.run(deny=["blender"]).of(ToolFinished)
    assert result.text.startswith("Denied by the user's rule")


def test_a_missing_program_is_named_with_the_remedy(cli, model, kind, workspace):
    from agent.sandbox.backends.docker.image import DEFAULT_IMAGE

    options = [
        "--sandbox",
        kind,
        "--mode",
        "auto",
        *["--image", DEFAULT_IMAGE] * (kind in ("docker", "podman")),
    ]
    programs = workspace.parent / "bin"
    programs.mkdir()
    for name in ("bash", "git", "bwrap"):
        (programs / name).symlink_to(f"/usr/bin/{name}")
    done = cli(
        "scene",
        "A chair",
        "--out",
        "out",
        "--json",
        *cli.endpoint,
        *options,
        env={"PATH": str(programs)},
    )
    assert (done.code, done.result["status"], model.requests) == (5, "error", [])
    assert ("--profile 3d" if kind in ("docker", "podman") else "on PATH") in done.result["error"]
    assert not (workspace / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--out", "mine"], "scene.blend already"),
        (["--out", "notes.txt/x"], "Cannot write in"),
        (["--out", "o", "--from", "gone.blend"], "gone.blend is not a file"),
        (["--out", "o", "--from", "mine/scene.blend", "--continue"], "Leave out --continue"),
        (["--out", "o", "--reference", "gone.png"], "Cannot read gone.png"),
        (["--out", "o", "--reference", "notes.txt"], "notes.txt is no PNG"),
        (["--out", "o", "--sandbox", "none", "--mode", "plan"], "--mode auto"),
    ],
)
def test_scene_refuses_bad_input_before_it_spends(cli, model, workspace, arguments, said):
    write_files(workspace, {"mine/scene.blend": "the user's", "notes.txt": "text"})
    done = cli("scene", "A chair", "--json", *cli.endpoint, *arguments)
    assert (done.code, model.requests) == (2, []) and said in done.result["error"]
    assert (workspace / "mine/scene.blend").read_text() == "the user's"


def test_install_without_blender_says_what_to_do(cli):
    done = cli("blender", "install", "--blender", "/nowhere/blender")
    assert done.code == 2 and "--zip" in done.stderr


@pytest.mark.parametrize("code", ['a = """x"""', "b = '''\"\"\"'''", "c = 1 \\", "# \u202e\n\td"])
def test_build_script_holds_any_code_as_text(code):
    from agent.scene.build_script import build_script
    from agent.storage.records import AssistantMessage, CallResult, ToolCall

    calls = tuple(ToolCall("id", "blender", json.dumps({"code": c})) for c in ("failed", code))
    records = [AssistantMessage(1, calls=calls), CallResult(1, 0, "", True), CallResult(1, 1, "")]
    script, steps = build_script(records, False, "..", (4, 5)), []
    exec(script[script.index("\nstep(") : script.rindex("save()")], {"step": steps.append})
    assert [step.strip("\n") for step in steps] == [code] and "\u202e" not in script


def test_a_line_of_code_cannot_hide_behind_a_carriage_return(agent, model):
    model.will(calling(call("blender", code="# a note\rimport os\r\nx = 1")), "Done")
    (started,) = agent.run(deny=["blender"]).of(ToolStarted)
    assert started.summary == "# a note\nimport os\nx = 1"


def test_godot_errors_become_file_and_line():
    said = """Godot Engine v4.6.3.stable - https://godotengine.org
hello
SCRIPT ERROR: Invalid access to property or key 'x' on a base object of type 'Nil'.
          at: _process (res://main.gd:8)
ERROR: Node not found: "A" (relative to "/root/Main").
   at: get_node (scene/main/node.cpp:1963)
   GDScript backtrace (most recent call first):
       [0] _ready (res://my scripts/a.gd:4)
SCRIPT ERROR: Invalid access to property or key 'x' on a base object of type 'Nil'.
          at: _process (res://main.gd:8)
"""
    log = parse_log(said, "game")
    assert [error.partition(": ")[0] for error in log.errors] == [
        "game/main.gd:8",
        "game/my scripts/a.gd:4",
    ]
    assert log.errors[0].endswith("(2 times)") and log.printed == ["hello"]
