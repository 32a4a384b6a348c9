"""CLAUDE.md, and what it and AGENTS.md import."""

import json

import pytest

from agent.protocol.events import Notice
from agent.workspace.project.instructions import imports_in, load_instructions
from rigs.script import call, calling
from tests.harness import make_repository, write_files


@pytest.mark.parametrize(
    "name", ["CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md", ".kimi-code/AGENTS.md"]
)
@pytest.mark.parametrize("pack", [False, True])
def test_another_agents_file_is_read_as_agents_md_is(agent, model, workspace, name, pack):
    write_files(workspace, {name: "Use tabs.", "a.py": "x = 1"})
    model.will("Done")
    agent.run(pack=pack)
    system = [m["content"] for m in model.requests[0].body["messages"] if m["role"] == "system"]
    assert f"## {name}\n\nUse tabs." in "".join(system)
    assert model.requests[0].raw.count(b"Use tabs.") == 1


@pytest.mark.parametrize("claude_md", ["link", "@AGENTS.md\n", "AGENTS.md", "Use tabs.\r\n"])
def test_a_claude_md_that_repeats_agents_md_adds_nothing(workspace, home, claude_md):
    write_files(workspace, {"AGENTS.md": "Use tabs."})
    if claude_md == "link":
        (workspace / "CLAUDE.md").symlink_to("AGENTS.md")
    else:
        write_files(workspace, {"CLAUDE.md": claude_md})
    assert load_instructions(workspace, home, 1000) == ("## AGENTS.md\n\nUse tabs.", [])


def test_an_import_is_included_and_a_change_to_it_is_told(agent, model, workspace):
    write_files(workspace, {"AGENTS.md": "Rules\n@docs/style.md\n", "docs/style.md": "Use tabs."})
    model.will("Done", "Done")
    agent.run()
    write_files(workspace, {"docs/style.md": "Use spaces."})
    agent.run(again=True)
    assert "## docs/style.md\n\nUse tabs." in model.requests[0].body["messages"][0]["content"]
    assert b"Use spaces." in model.requests[1].raw


def test_imports_start_from_their_file_and_may_form_a_cycle(workspace, home):
    files = {
        "CLAUDE.md": "See @docs/a.md, then @package.json.",
        "docs/a.md": "A @b.md",
        "docs/b.md": "B @a.md @../CLAUDE.md",
        "package.json": "{}",
        "app/CLAUDE.md": "App @../docs/b.md",
    }
    make_repository(workspace, files)
    text, notices = load_instructions(workspace / "app", home, 1000)
    headings = [line[3:] for line in text.splitlines() if line.startswith("## ")]
    above = ["../CLAUDE.md", "../docs/a.md", "../docs/b.md", "../package.json"]
    assert (headings, notices) == ([*above, "CLAUDE.md"], [])


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("- @a.md\n(@b.md) and **@c.md**.", ["a.md", "b.md", "c.md"]),
        ("@my\\ notes.md @docs\\a.md", ["my notes.md", "docs/a.md"]),
        ("规则：@文档/风格.md。", ["文档/风格.md"]),
        ("`@a.md`, ``x ` @b.md`` and me@c.md <!-- @d.md -->", []),
        ("```sh\n@a.md\n```\n@b.md\n- x\n  ~~~\n  @c.md\n  ~~~\n````\n```\n@d.md", ["b.md"]),
        ("A stray ` here\n\n@a.md and `code`", ["a.md"]),
    ],
)
def test_what_counts_as_an_import(text, names):
    assert [each.name for each in imports_in(text)] == names


def test_an_import_that_cannot_be_used_is_named_with_its_line(agent, model, workspace, tmp_path):
    refused = {
        "../outside.md": "outside the repository",
        "link.md": "outside the repository",
        "vault/a.md": "hidden from the agent",
        ".env": "may hold keys",
        "logo.png": "not plain text",
        "gone.md": "no such file",
    }
    lines = [*(f"@{name}" for name in refused), "Ask @alice about @types/node. @good.md"]
    files = {"AGENTS.md": "\n".join(lines), "good.md": "GOOD", "logo.png": b"\x89PNG\0\0\1"}
    write_files(workspace, files | {"vault/a.md": "LEAK", ".env": "LEAK"})
    write_files(tmp_path, {"outside.md": "LEAK"})
    (workspace / "link.md").symlink_to(tmp_path / "outside.md")
    model.will("Done")
    notices = [n.text for n in agent.run(secrets=["vault/"]).of(Notice) if "@" in n.text]
    assert len(notices) == len(refused)
    for line, (name, cause) in enumerate(refused.items(), 1):
        assert any(f"AGENTS.md, line {line}: @{name} " in n and cause in n for n in notices)
    assert b"GOOD" in model.requests[0].raw and b"LEAK" not in model.requests[0].raw


def test_imports_open_nothing_that_is_hidden_above_the_workspace(agent, model, workspace):
    files = {
        ".kimi-agent/config.toml": 'secrets = ["docs/private.md"]',
        "AGENTS.md": "Root @docs/private.md",
        "docs/private.md": "LEAK",
        "other/data.txt": "LEAK",
        "app/AGENTS.md": "App @../other/data.txt",
    }
    make_repository(workspace, files)
    agent.workspace = workspace / "app"
    model.will("Done")
    assert sum("is left out" in notice.text for notice in agent.run().of(Notice)) == 2
    assert b"LEAK" not in model.requests[0].raw


def test_the_users_own_file_imports_markdown_from_anywhere(workspace, home, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_files(tmp_path, {"notes/style.md": "Use tabs.", "notes/pin.txt": "LEAK"})
    write_files(home.config, {"AGENTS.md": "@~/notes/style.md @~/notes/pin.txt"})
    text, (notice,) = load_instructions(workspace, home, 1000)
    assert text == "## The user's own style.md\n\nUse tabs." and "only Markdown" in notice


def test_a_folders_files_and_imports_share_the_limit(workspace, home):
    files = {"AGENTS.md": "Rule @a.md", "a.md": "x" * 200, "CLAUDE.md": "LATE"}
    write_files(workspace, files)
    text, (cut, left_out) = load_instructions(workspace, home, 100)
    assert text.count("x") == 90 and "LATE" not in text
    assert "first 90 characters" in cut and "CLAUDE.md is left out" in left_out


def test_a_subfolders_claude_md_and_its_imports_are_shown_once(agent, model, workspace, kind):
    files = {
        "AGENTS.md": "TOP RULE",
        "a/AGENTS.md": "RULE A",
        "a/CLAUDE.md": "CLAUDE RULE @AGENTS.md @../AGENTS.md @../style.md @hidden.md @.env",
        "a/hidden.md": "LEAK",
        "a/.env": "LEAK",
        "style.md": "STYLE RULE @a/CLAUDE.md",
        "a/x": "x",
    }
    write_files(workspace, files)
    model.will(*[calling(call("read", path="a/x"))] * 2, "Done")
    agent.run(secrets=["hidden.md"], sandbox=kind)
    first, *_, last = (json.dumps(request.body) for request in model.requests)
    rules = ("TOP RULE", "RULE A", "CLAUDE RULE", "STYLE RULE", "LEAK")
    assert [first.count(rule) for rule in rules] == [1, 0, 0, 0, 0]
    assert [last.count(rule) for rule in rules] == [1, 1, 1, 1, 0]


def test_a_projects_file_gains_nothing_from_the_users_import(workspace, home, tmp_path):
    write_files(tmp_path, {"private.md": "LEAK"})
    files = {"app/notes.md": "A @../style.md", "style.md": f"B @{tmp_path}/private.md"}
    make_repository(workspace, files)
    write_files(home.config, {"AGENTS.md": f"@{workspace}/app/notes.md"})
    text, (notice,) = load_instructions(workspace / "app", home, 1000)
    assert "LEAK" not in text and "outside the repository" in notice
