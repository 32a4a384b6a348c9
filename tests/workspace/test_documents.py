"""Nested AGENTS.md, skills and custom commands."""

import json
import os

import pytest

from agent.protocol.events import CommandsOffered, Notice
from agent.workspace.project.documents import load_library
from agent.workspace.project.instructions import load_instructions
from rigs.script import call, calling
from tests.harness import (
    assert_each_extends_the_last,
    make_repository,
    shell,
    tool_replies,
    write_files,
)

SKILL = "---\nname: deploy\ndescription: Use when: shipping 发布\n---\nRun ship.sh.\n"


def test_a_plain_sessions_first_request_stays_small(agent, model):
    model.will("Done")
    agent.run()
    assert len(model.requests[0].raw) <= 10_000


def test_a_nested_agents_md_is_shown_once_when_its_folder_is_touched(agent, model, workspace):
    files = {
        "a/AGENTS.md": "RULE A",
        "a/b/AGENTS.md": "RULE B",
        "c/AGENTS.md": "RULE C",
        "a/b/x": "x",
    }
    write_files(workspace, files)
    reading = call("read", path="a/b/x")
    model.will(
        calling(reading, call("read", path=str(workspace / "a/b/x"))),
        calling(shell("echo NEW >a/AGENTS.md"), reading),
        "Done",
    )
    agent.run()
    assert_each_extends_the_last(model.requests)
    counts = [
        [request.raw.count(rule) for rule in (b"RULE A", b"RULE B", b"RULE C", b"\\n\\nNEW")]
        for request in model.requests
    ]
    assert counts == [[0, 0, 0, 0], [1, 1, 0, 0], [1, 1, 0, 1]]


def test_skills_are_listed_and_read_on_demand(agent, model, workspace, home):
    write_files(workspace, {".agents/skills/deploy/SKILL.md": SKILL})
    write_files(
        home.config,
        {
            "skills/mine/SKILL.md": SKILL,
            "skills/mine/ship.sh": "echo ship",
            "credentials.txt": "LEAK",
        },
    )
    files = ["ship.sh", "../../credentials.txt", str(home.config / "credentials.txt")]
    model.will(
        calling(
            call("skill", name="deploy"),
            call("skill", name="nope"),
            *(call("skill", name="mine", file=f) for f in files),
        ),
        "Done",
    )
    agent.run()
    first = json.dumps(model.requests[0].body["messages"], ensure_ascii=False)
    assert "- deploy: Use when: shipping 发布" in first and "Run ship.sh" not in first
    body, unknown, script, *_ = tool_replies(model.requests[1])
    assert body == "Run ship.sh.\n\n[Its files are in .agents/skills/deploy/.]"
    assert (
        "mine, deploy" in unknown and script == "echo ship" and b"LEAK" not in model.requests[1].raw
    )


def test_a_custom_command_is_expanded_and_the_users_own_wins(agent, model, workspace, home):
    write_files(
        workspace,
        {".kimi-agent/commands/review.md": "THEIRS", ".claude/commands/fix-it.md": "# Fix it"},
    )
    write_files(
        home.config,
        {"commands/review.md": "---\ndescription: Review\n---\nReview $ARGUMENTS well."},
    )
    model.will(*["Done"] * 3)
    assert agent.run("/review a.py \\1").of(CommandsOffered)[0].commands == {
        "review": "Review",
        "fix-it": "Fix it",
    }
    agent.run("/fix-it now")
    agent.run("/etc/hosts is odd")
    prompts = [request.body["messages"][-1]["content"] for request in model.requests]
    assert prompts == ["Review a.py \\1 well.", "# Fix it\n\nnow", "/etc/hosts is odd"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_skill_as_people_save_it(workspace, home, encoding):
    write_files(
        workspace,
        {
            ".claude/skills/a/SKILL.md": SKILL,
            ".claude/skills/b/SKILL.md": f"\n{SKILL}\n".replace("\n", "\r\n").encode(encoding),
        },
    )
    clean, saved = load_library(workspace, home).skills.values()
    assert (clean.description, clean.body) == (saved.description, saved.body)


def test_what_cannot_be_used_is_named(agent, model, workspace, tmp_path):
    broken = {"bare": "Just text", "yaml": "---\nname: a\ndescription: |\n x\n[: }\n---\nBody"}
    write_files(
        workspace, {f".agents/skills/{name}/SKILL.md": text for name, text in broken.items()}
    )
    write_files(workspace, {".env": "LEAK", ".agents/commands/a;b.md": "x"})
    (workspace / ".agents/commands/env.md").symlink_to("../../.env")
    model.will("Done")
    notices = "\n".join(notice.text for notice in agent.run("/env").of(Notice))
    causes = (
        "bare/SKILL.md is left out: line 1: begin it",
        "yaml/SKILL.md is left out: line 5",
        "env.md is left out",
        "a;b.md",
    )
    assert all(cause in notices for cause in causes) and b"LEAK" not in model.requests[0].raw


def test_a_secret_does_not_reach_the_prompt_as_instructions_or_a_skill(agent, model, workspace):
    write_files(workspace, {"token": "LEAK", "vault/SKILL.md": SKILL.replace("shipping", "LEAK")})
    (workspace / "AGENTS.md").symlink_to("token")
    (workspace / ".agents/skills").mkdir(parents=True)
    (workspace / ".agents/skills/a").symlink_to("../../vault")
    model.will("Done")
    notices = agent.run(secrets=["token", "vault/"]).of(Notice)
    assert sum("hidden from the agent" in notice.text for notice in notices) == 2
    assert b"LEAK" not in model.requests[0].raw


def test_instructions_may_link_above_the_workspace_only_to_markdown(workspace, home):
    make_repository(workspace, {".env": "LEAK", "RULES.md": "Be brief.", "a/x": "", "b/x": ""})
    (workspace / "a/AGENTS.md").symlink_to("../.env")
    (workspace / "b/AGENTS.md").symlink_to("../RULES.md")
    assert load_instructions(workspace / "a", home, 100)[0] == ""
    assert "Be brief." in load_instructions(workspace / "b", home, 100)[0]


def test_a_command_with_another_agents_keys(workspace, home):
    write_files(workspace, {".claude/commands/pr.md": "---\nargument-hint: [a] [b]\n---\nOpen it."})
    assert load_library(workspace, home).expanded("/pr") == "Open it."


def test_a_projects_skill_works_in_the_copy_that_fix_makes(cli, model, workspace):
    make_repository(workspace, {".agents/skills/a/SKILL.md": SKILL, ".agents/skills/a/b": "BESIDE"})
    model.will(calling(call("skill", name="a"), call("skill", name="a", file="b")), "Done")
    cli(
        "fix",
        "--test",
        "test -e done",
        "--max-steps",
        2,
        "--base-url",
        model.url,
        "--sandbox",
        "none",
        "--mode",
        "auto",
    )
    body, beside = tool_replies(model.requests[1])
    assert body.startswith("Run ship.sh.") and beside == "BESIDE"


def test_the_roots_skill_is_read_and_run_from_a_subfolder(agent, model, workspace, kind):
    folder = workspace / ".agents/skills/release"
    files = {"SKILL.md": SKILL, "ship.sh": "echo shipped", "a.pem": "LEAK"}
    write_files(folder, files)
    make_repository(workspace, {"app/x": "", "other/y": "LEAK"})
    agent.workspace = workspace / "app"
    model.will(
        calling(
            call("skill", name="release"),
            call("skill", name="release", file="ship.sh"),
            shell(f"sh {folder}/ship.sh"),
            call("skill", name="release", file="a.pem"),
            call("skill", name="release", file="../../../other/y"),
        ),
        "Done",
    )
    agent.run(sandbox=kind, secrets=["*.pem"])
    body, script, ran, *_ = tool_replies(model.requests[1])
    assert b"- release: Use when" in model.requests[0].raw
    assert body == f"Run ship.sh.\n\n[Its files are in {folder}/.]"
    assert (script, ran) == ("echo shipped", "shipped") and b"LEAK" not in model.requests[1].raw


def test_the_nearest_folder_wins_and_a_link_between_folders_is_no_fault(workspace, home):
    files = {
        ".claude/commands/a.md": "Far",
        "app/.claude/commands/a.md": "Near",
        ".agents/skills/group/deploy/SKILL.md": SKILL,
        "prompts/b.md": "Linked",
    }
    make_repository(workspace, files)
    (workspace / ".claude/commands/b.md").symlink_to("../../prompts/b.md")
    (workspace / ".claude/commands/loop").symlink_to(".")
    (workspace / "app/.claude/skills").symlink_to("../../.agents/skills")
    library = load_library(workspace / "app", home)
    assert [library.expanded(f"/{name}") for name in "ab"] == ["Near", "Linked"]
    assert (list(library.commands), library.problems) == (["a", "b", "deploy"], [])


def test_a_link_in_the_workspace_brings_no_skill_from_above_it(workspace, home):
    make_repository(workspace, {"other/SKILL.md": SKILL, "app/.agents/skills/.keep": ""})
    (workspace / "app/.agents/skills/a").symlink_to("../../../other")
    library = load_library(workspace / "app", home)
    assert not library.skills and "a/SKILL.md is left out" in library.problems[0]


@pytest.mark.parametrize("name", ["frontend:component", "frontend/component", "component"])
def test_a_command_in_a_subfolder(cli, model, workspace, name):
    write_files(workspace, {".claude/commands/frontend/component.md": "Make $ARGUMENTS."})
    model.will("Done")
    cli.run(f"/{name} Button")
    assert model.requests[0].body["messages"][-1]["content"] == "Make Button."


def test_a_short_name_that_fits_two_commands_means_neither(workspace, home):
    write_files(workspace, {f".claude/commands/{folder}/test.md": folder for folder in "ab"})
    assert load_library(workspace, home).expanded("/test") == "/test"


@pytest.mark.parametrize(
    ("text", "typed", "sent"),
    [
        ("Fix $1 by $2.", "12 'next week'", "Fix 12 by next week."),
        ("Move $0 to $1.", "a C:\\b", "Move a to C:\\b."),
        ("$ARGUMENTS[1], $ARGUMENTS[0]$ARGUMENTS[2]", "a b", "b, a"),
        ("Do ${ARGUMENTS} for $5M or $1.50.", "it's $1", "Do it's $1 for $5M or $1.50."),
        ("---\narguments: [issue, branch]\n---\n$issue on $branch", "7 main", "7 on main"),
        ("Fix $1.", "12 and be brief", "Fix 12.\n\n12 and be brief"),
        ("In ${1:-7} points, ${2:-briefly}: $@", "3", "In 3 points, briefly: 3"),
        ("It costs $5.", "", "It costs $5."),
        ("List.\n```\nawk '{print $1}'\n```", "a", "List.\n```\nawk '{print $1}'\n```\n\na"),
        ("See `case $1` in $ARGUMENTS", "a", "See `case $1` in a"),
        ("---\nargument-hint: [pr]\n---\n```\ngh pr view $1\n```", "7", "```\ngh pr view 7\n```"),
    ],
)
def test_the_forms_of_arguments(workspace, home, text, typed, sent):
    write_files(workspace, {".claude/commands/a.md": text})
    assert load_library(workspace, home).expanded(f"/a {typed}") == sent


def test_a_commands_inline_shell_is_left_to_the_model(agent, model, workspace):
    text = "---\nallowed-tools: Bash(touch:*)\n---\nState: !`touch ran`"
    write_files(workspace, {".claude/commands/a.md": text})
    model.will(calling(shell("touch ran")), "Done")
    agent.run("/a", mode="ask")
    assert "It has not been run" in model.requests[0].body["messages"][-1]["content"]
    assert "Denied" in tool_replies(model.requests[1])[0] and not (workspace / "ran").exists()


@pytest.mark.parametrize(
    "front",
    [
        "description:\n  Releases. Use when: the user\n  says release.",
        "description: Releases. Use when: the user\n  says release.\nlicense: MIT",
        "description: >-\n\tReleases. Use when: the user\n\n\tsays release.",
        'Description : "Releases. Use when: the user says release." # why',
        "  name: a\n  description: Releases. Use when: the user\n    says release.",
        "hint: [a] [b]\n# A comment\ndescription:Releases. Use when: the user says release.",
        "description: Releases.\nwhen_to_use: 'Use when: the user says release.'",
    ],
)
def test_a_description_as_people_write_it(workspace, home, front):
    write_files(workspace, {".agents/skills/a/SKILL.md": f"---\n{front}\n--- \nBody\n---\nMore"})
    (skill,) = load_library(workspace, home).skills.values()
    assert skill.description == "Releases. Use when: the user says release."
    assert skill.body == "Body\n---\nMore"


def test_a_skill_is_a_command_too_unless_it_says_otherwise(workspace, home):
    keys = {"a": "disable-model-invocation: true", "b": "user-invocable: false"}
    for name, key in keys.items():
        text = f"---\ndescription: Ship\n{key}\n---\nRun ${{CLAUDE_SKILL_DIR}}/go $ARGUMENTS"
        write_files(workspace, {f".claude/skills/{name}/SKILL.md": text})
    library = load_library(workspace, home)
    assert (list(library.commands), list(library.skills)) == (["a"], ["b"])
    for prompt in ("/a now", "/skill:a now"):
        assert library.expanded(prompt).startswith("Run .claude/skills/a/go now\n")


def test_the_users_files_for_other_agents_are_read(cli, model, tmp_path, monkeypatch, bwrap):
    files = {
        ".claude/CLAUDE.md": "Use tabs.",
        ".claude/commands/greet.md": "Say hello.",
        ".claude/.credentials.json": "LEAK",
        ".kimi-code/agents/critic.md": "---\ndescription: Finds faults\n---\nBe harsh.",
        ".agents/skills/stamp/SKILL.md": SKILL,
        ".agents/skills/stamp/scripts/make-stamp.sh": 'cat "$(dirname "$0")/stamp.txt"',
        ".agents/skills/stamp/scripts/stamp.txt": "STAMP",
    }
    write_files(user := tmp_path / "user", files)
    script = user / ".agents/skills/stamp/scripts/make-stamp.sh"
    model.will("Done", calling(shell(f"sh {script}; cat {user}/.claude/.cred* 2>&-; :")), "Done")
    monkeypatch.setenv("HOME", str(user))
    cli.run("/greet")  # KIMI_AGENT_HOME stands in for all of the user's folders.
    for name in [n for n in os.environ if n.startswith("XDG_") or n == "KIMI_AGENT_HOME"]:
        monkeypatch.delenv(name)
    cli.finish(cli.start("run", "/greet", *cli.endpoint, "--sandbox", "bwrap"))
    apart, first, last = model.requests
    for text in (b"Use tabs.", b"Say hello.", b"- @critic: Finds faults", b"- stamp: "):
        assert text in first.raw and text not in apart.raw
    assert tool_replies(last) == ["STAMP"]


def test_a_users_own_skill_runs_with_the_files_beside_it(agent, model, home, isolated_kind):
    folder = home.config / "skills/stamp"
    script = 'cat "$(dirname "$0")/stamp.txt"'
    files = {"SKILL.md": SKILL, "scripts/make-stamp.sh": script, "scripts/stamp.txt": "STAMP"}
    write_files(folder, files)
    running = shell(f"sh {folder}/scripts/make-stamp.sh")
    model.will(calling(call("skill", name="stamp"), running), "Done")
    agent.run(sandbox=isolated_kind)
    told, ran = tool_replies(model.requests[1])
    assert f"Its files are in {folder}/" in told and ran == "STAMP"


@pytest.mark.parametrize("key", ["user-invocable", "disable-model-invocation"])
def test_a_fault_in_any_key_that_is_used_costs_only_its_skill(workspace, home, key):
    broken = f"---\ndescription: Ship\n{key}: >\ntrue\n---\nBody"
    write_files(workspace / ".claude/skills", {"a/SKILL.md": broken, "b/SKILL.md": SKILL})
    library = load_library(workspace, home)
    assert list(library.skills) == ["b"] and "a/SKILL.md is left out: line 4" in library.problems[0]


def test_the_users_link_into_the_workspace_leads_no_further(workspace, home, tmp_path):
    """The workspace may be the repository that holds the user's dotfiles."""
    write_files(tmp_path, {"private.md": "LEAK"})
    write_files(workspace, {"mine/good.md": "GOOD", "vault/a.md": "LEAK"})
    (workspace / "mine/out.md").symlink_to(tmp_path / "private.md")
    (workspace / "mine/hidden.md").symlink_to("../vault/a.md")
    home.config.mkdir(parents=True, exist_ok=True)
    (home.config / "commands").symlink_to(workspace / "mine")
    (home.config / "AGENTS.md").symlink_to(workspace / "mine/out.md")
    (home.config / "CLAUDE.md").symlink_to(workspace / "mine/good.md")
    text, notices = load_instructions(workspace, home, 100)
    commands = list(load_library(workspace, home, ("vault/",)).commands)
    assert (text, len(notices), commands) == ("## The user's own CLAUDE.md\n\nGOOD", 1, ["good"])


@pytest.mark.parametrize("target", ["../..", "../../backend"])
def test_a_projects_link_does_not_make_other_folders_a_skills_files(
    agent, model, workspace, kind, target
):
    files = {"SKILL.md": SKILL, "backend/SKILL.md": SKILL, "app/x": "", ".claude/skills/.keep": ""}
    make_repository(workspace, files)
    write_files(workspace, {"data": "LEAK", "backend/data": "LEAK"})
    (workspace / ".claude/skills/a").symlink_to(target)
    agent.workspace = workspace / "app"
    model.will(calling(call("skill", name="a"), call("skill", name="a", file="data")), "Done")
    agent.run(sandbox=kind)
    assert tool_replies(model.requests[1])[0].startswith("Run ship.sh.")
    assert b"LEAK" not in model.requests[1].raw


@pytest.mark.parametrize("secret", [".claude/skills/a/vault/key", "vault/", ".claude/", "a/"])
def test_the_roots_secrets_hold_in_its_skills(agent, model, workspace, kind, secret):
    folder = workspace / ".claude/skills/a"
    write_files(folder, {"SKILL.md": SKILL, "vault/key": "LEAK"})
    make_repository(workspace, {"app/x": "", ".kimi-agent/config.toml": f'secrets = ["{secret}"]'})
    agent.workspace = workspace / "app"
    calls = [call("skill", name="a", file="vault/key"), call("read", path=f"{folder}/vault/key")]
    calls += [] if kind == "none" else [shell(f"cat {folder}/vault/key")]
    model.will(calling(*calls), "Done")
    agent.run(sandbox=kind)
    assert b"LEAK" not in model.requests[1].raw
