"""Nested AGENTS.md, skills and custom commands."""

import json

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
