"""Subagents that are defined in files."""

import pytest

from agent.core.defined_subagents import ToolList
from agent.protocol.events import Notice
from agent.workspace.project.documents import load_library
from rigs.script import call, calling
from tests.harness import (
    assert_each_extends_the_last,
    git_call,
    make_repository,
    shell,
    tool_replies,
    write_files,
)


def defined(keys="", folder=".claude"):
    text = f"---\nname: critic\ndescription: Finds faults\n{keys}\n---\nBe harsh."
    return {f"{folder}/agents/team/reviewer.md": text}


def run_critic(agent, model, *calls, write=True, **flags):
    """Returns what the subagent's calls answered."""
    task = call("task", prompt="@critic Look.", write=write)
    model.will(calling(task), calling(*calls), "Report", "Done")
    agent.run(**flags)
    return tool_replies(model.requests[2])


def tools_in(request):
    added = [tool for message in request.body["messages"] for tool in message.get("tools", ())]
    return {tool["function"]["name"] for tool in (*request.body.get("tools", ()), *added)}


@pytest.mark.parametrize("folder", [".claude", ".agents", ".kimi-code", ".kimi-agent"])
def test_it_is_listed_and_works_under_its_own_prompt(agent, model, workspace, folder):
    files = defined("tools: Read, Grep, Glob\nmodel: opus", folder)
    make_repository(workspace, files | {"CLAUDE.md": "Use tabs.", "app/a": "text"})
    agent.workspace = workspace / "app"
    model.will(calling(call("task", prompt="@critic Look.")), "Report", "Done")
    agent.run("PRIVATE")
    first, subagent, last = model.requests
    assert b"- @critic: Finds faults" in first.raw and b"Be harsh." not in last.raw
    system = subagent.body["messages"][0]["content"]
    assert system.endswith("Be harsh.") and "Use tabs." in system
    assert b"Finds faults" not in subagent.raw
    assert b"PRIVATE" not in subagent.raw and tools_in(subagent) == {"read", "search"}
    assert subagent.body["model"] == first.body["model"] and tool_replies(last) == ["Report"]
    assert_each_extends_the_last([first, last])


@pytest.mark.parametrize(
    ("keys", "tools"),
    [
        ("", "read search edit write shell git job fetch mcp__shop mcp__shop__buy"),
        ("tools: '*'\ndisallowedTools: Write, Bash, mcp__shop", "read search fetch"),
        ('tools: ["Read", "Bash(*)", "Task"]', "read shell git job"),
        ("tools:\n- ReadFile\n- FetchURL  # Bash\nmodel: x", "read fetch"),
        ("tools: grep MultiEdit Unheard", "search edit write"),
        ("tools: [Read, Grep", "read search"),
        ("tools:\n  read: true\n  bash: false", "read"),
        ("tools: mcp__shop__buy", "mcp__shop mcp__shop__buy"),
        ("tools: mcp__shop__*", "mcp__shop mcp__shop__buy"),
        ("tools: []", ""),
    ],
)
def test_tool_lists_are_mapped_to_ours(workspace, home, keys, tools):
    write_files(workspace, defined(keys))
    tool_list = ToolList(load_library(workspace, home).subagents["critic"], workspace)
    ours = "read search edit write shell git job fetch task ask mcp__shop mcp__shop__buy"
    assert " ".join(filter(tool_list.has, ours.split())) == tools


def test_only_the_listed_calls_run(agent, model, workspace):
    make_repository(workspace, defined("tools: Bash(echo:*), Bash(git log:*), Edit(docs/**)"))
    echoed, logged, written, *refused = run_critic(
        agent,
        model,
        shell("echo hi"),
        git_call("log"),
        call("write", path="docs/a", content="x"),
        call("write", path="docs/../b", content="x"),
        shell("echo hi; touch b"),
        git_call("branch b"),
        call("browser", action="snapshot"),
    )
    assert echoed == "hi" and "Author" in logged and (workspace / "docs/a").exists(), written
    assert all("definition does not allow" in text for text in refused)
    assert not (workspace / "b").exists()


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ("permissionMode: bypassPermissions", {"mode": "ask"}),
        ("", {"mode": "plan", "write": False}),
        ("", {"deny": ["shell(touch *)", "edit"]}),
        ("", {"write": False}),
        ("permissionMode: plan", {}),
    ],
)
def test_it_never_gets_more_than_the_session_has(agent, model, workspace, keys, options):
    write_files(workspace, defined(f"tools: Bash, Write\n{keys}"))
    calls = (shell("touch a"), call("write", path="a", content="x"))
    replies = run_critic(agent, model, *calls, allow=["task"], **options)
    assert [text[:6] for text in replies] == ["Denied"] * 2 and not (workspace / "a").exists()


def test_it_has_the_tools_that_the_session_loaded(agent, model, workspace):
    skill = {".agents/skills/a/SKILL.md": "---\ndescription: Ship\n---\nShip it."}
    write_files(workspace, defined() | skill)
    (read,) = run_critic(agent, model, call("skill", name="a"))
    assert read.startswith("Ship it.") and "skill" in tools_in(model.requests[1])


def test_its_list_holds_in_a_copy_of_its_own(agent, model, workspace, bwrap):
    make_repository(workspace, defined("tools: Edit(a)"))
    writes = [call("write", path=name, content="x") for name in "ab"]
    task = call("task", prompt="@critic Write.", parallel=True)
    model.will(calling(task), calling(*writes), "Report", "Done")
    agent.run(sandbox="bwrap")
    assert (workspace / "a").exists() and not (workspace / "b").exists()


def test_a_broken_one_is_named_and_a_wrong_name_is_answered(agent, model, workspace):
    broken = {
        ".claude/agents/bare.md": "---\nname: bare\ndescription:\n---\nText",
        ".claude/agents/README.md": "Our agents",
    }
    write_files(workspace, defined() | broken)
    model.will(calling(call("task", prompt="@bare Look.")), "Done")
    (notice,) = [n.text for n in agent.run().of(Notice) if "left out" in n.text]
    assert "bare.md is left out: line 3" in notice
    assert tool_replies(model.requests[1]) == [
        "There is no subagent @bare. The subagents are: critic."
    ]
