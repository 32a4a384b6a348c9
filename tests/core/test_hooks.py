import json

import pytest

from rigs.script import call, calling
from tests.harness import running, shell, tool_replies, unique_sleep, write_files


def hooks(*tables):
    return "".join(
        "[[hooks]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in t.items()) for t in tables
    )


def test_hooks_block_comment_and_keep_a_turn_going(agent, model, home, workspace, kind):
    settings = hooks(
        {
            "event": "before_tool",
            "tools": ["shell"],
            "command": "! grep -q danger || { echo Not that; exit 1; }",
        },
        {
            "event": "after_tool",
            "tools": ["wr*"],
            "command": "cat > seen.json; echo Untidy >&2; exit 3",
        },
        {"event": "turn_end", "command": "test -e finished"},
    )
    write_files(home.config, {"config.toml": settings})
    model.will(calling(shell("touch danger"), call("write", path="a", content="$(x)")), "Early")
    model.will(calling(shell("touch finished")), "Done")
    assert agent.run(sandbox=kind).result.text == "Done" and not (workspace / "danger").exists()
    blocked, commented = tool_replies(model.requests[1])
    assert blocked.startswith("Not run.") and blocked.endswith("Not that")
    assert commented.startswith("Created a") and "exited with 3.\nUntidy" in commented
    assert "test -e finished" in model.requests[2].body["messages"][-1]["content"]
    seen = json.loads((workspace / "seen.json").read_text())
    assert (seen["tool"], seen["arguments"]) == ("write", {"path": "a", "content": "$(x)"})


@pytest.mark.parametrize("host", [True, False])
def test_a_hook_that_hangs_is_killed_and_blocks(agent, model, home, workspace, host):
    sleep = unique_sleep()
    write_files(
        home.config,
        {
            "config.toml": hooks(
                {"event": "before_tool", "command": f"{sleep} & wait", "timeout": 0.3, "host": host}
            )
        },
    )
    model.will(calling(shell("touch a")), "Done")
    agent.run()
    assert "timed out after 0.3 s" in tool_replies(model.requests[1])[0]
    assert not running(sleep) and not (workspace / "a").exists()


def test_a_hook_that_never_passes_ends_the_turn_and_its_changes_can_be_undone(
    cli, model, home, workspace
):
    write_files(
        home.config, {"config.toml": hooks({"event": "turn_end", "command": "touch a; false"})}
    )
    model.will(*["Done"] * 4)
    assert cli.run("Go").code == 3 and len(model.requests) == 4
    assert cli("undo").code == 0 and not (workspace / "a").exists()


def test_only_the_users_own_hooks_reach_the_host(
    cli, model, home, workspace, tmp_path, isolated_kind
):
    def marking(name, **more):
        return hooks(
            {"event": "turn_end", "command": f"touch {name} {tmp_path}/{name} || true", **more}
        )

    write_files(home.config, {"config.toml": marking("own", host=True)})
    write_files(workspace, {".kimi-agent/config.toml": marking("theirs")})
    model.will(*["Done"] * 3)
    assert "ignored: hooks" in cli.run("Go", "--sandbox", isolated_kind).stderr
    assert "run only in a sandbox" in cli.run("Go", "--trust").stderr
    assert not (workspace / "theirs").exists() and (tmp_path / "own").exists()
    assert "touch theirs" in cli("trust").stdout and "touch own" in cli("config").stdout
    cli.run("Go", "--sandbox", isolated_kind)
    assert (workspace / "theirs").is_file() and not (tmp_path / "theirs").is_file()
    write_files(workspace, {".kimi-agent/config.toml": marking("theirs", host=True)})
    refused = cli.run("Go", "--trust")
    assert refused.code == 2 and "line 1: a project's hooks run in the sandbox" in refused.stderr


def test_a_wrong_hook_is_explained(cli, home):
    write_files(home.config, {"config.toml": hooks({"event": "PreToolUse", "command": "x"})})
    assert "before_tool, after_tool or turn_end" in cli.run("Go").stderr


def test_a_host_hook_ends_with_its_command_and_shows_the_end_of_its_output(agent, model, home):
    sleep = unique_sleep()
    hook = {"event": "before_tool", "command": f"{sleep} & seq 1000000; exit 7", "host": True}
    write_files(home.config, {"config.toml": hooks(hook)})
    model.will(calling(shell("true")), "Done")
    agent.run()
    (told,) = tool_replies(model.requests[1])
    assert "exited with 7" in told and told.endswith("\n1000000") and len(told) < 9000
    assert not running(sleep)


def test_a_hook_is_told_the_default_timeout_of_a_command(agent, model, workspace):
    model.will(calling(shell("true"), call("shell", command="true", timeout=7)), "Done")
    agent.run(hooks=[{"event": "before_tool", "command": "cat >> seen; echo >> seen"}])
    seen = map(json.loads, (workspace / "seen").read_text().splitlines())
    assert [facts["arguments"]["timeout"] for facts in seen] == [120, 7]
