"""Which folders may be added to a session, and which rules hold in them."""

import pytest

from agent.core.runtime.added_folders import FolderLeftOut, check_added_folder
from agent.errors import UsageError
from agent.protocol.events import Notice
from rigs.script import call, calling
from tests.harness import UNSANDBOXED, git, shell, write_files
from tests.support.folders import LIBRARY
from tests.support.keys import ENV, KEY, OTHER, pieces_in


def test_a_name_may_be_relative_or_from_home_or_a_link_of_the_users(
    workspace, library, home, monkeypatch
):
    monkeypatch.setenv("HOME", str(workspace.parent))
    (workspace.parent / "shortcut").symlink_to(library)
    for name in ("../library", "../library/src/../", "~/library", str(library), "../shortcut"):
        assert check_added_folder(name, workspace, home) == library


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("/", "the whole disk"),
        ("~", "your home folder"),
        ("~/..", "your home folder"),
        ("/etc", "a system folder"),
        ("/usr/bin", "a system folder"),
        ("/var", "a system folder"),
        ("../home", "kimi-agent's own files"),
        ("../home/sessions", "kimi-agent's own files"),
        ("../library/.git/refs", "git's own files"),
        ("../bare/refs", "git's own files"),
        ("link", "a link that the agent can change"),
        ("link/src", "a link that the agent can change"),
        ("../by-way-of-link", "a link that the agent can change"),
    ],
)
def test_a_folder_that_would_give_away_more_is_refused(
    workspace, library, home, monkeypatch, name, cause
):
    (workspace.parent / "users/me").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(workspace.parent / "users/me"))
    home.sessions.mkdir(parents=True)
    git(workspace.parent, "init", "--bare", "bare")
    (workspace / "link").symlink_to(library)
    (workspace.parent / "by-way-of-link").symlink_to(workspace / "link")
    with pytest.raises(UsageError, match=cause) as refusal:
        check_added_folder(name, workspace, home)
    assert not isinstance(refusal.value, FolderLeftOut)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("../gone", "does not exist"),
        ("../loop", "does not exist"),
        ("a\0b", "does not exist"),
        ("../file", "is not a folder"),
        (".", "open already"),
        ("docs", "open already"),
        ("../library/src", "open already"),
        ("../library", "it holds .*/library/src"),
        ("..", "it holds .*/app"),
    ],
)
def test_a_missing_or_nested_folder_is_only_left_out(workspace, home, name, cause):
    app, added = workspace / "app", workspace / "library/src"
    (app / "docs").mkdir(parents=True)
    added.mkdir(parents=True)
    (workspace / "file").touch()
    (workspace / "loop").symlink_to("loop")
    with pytest.raises(FolderLeftOut, match=cause):
        check_added_folder(name, app, home, [added])


def write(path):
    return call("write", path=str(path), content="new\n")


def test_a_link_in_a_folder_that_is_named_later_is_refused(agent, workspace, library):
    (workspace.parent / "other").mkdir()
    (library / "link").symlink_to(workspace.parent / "other")
    with pytest.raises(UsageError, match="a link that the agent can change"):
        agent.run(add_dir=[f"{LIBRARY}/link", LIBRARY])


def test_the_session_goes_on_without_a_missing_folder(replies, model, library):
    assert replies(write(library / "a"), add_dir=["../gone", LIBRARY])[0].startswith("Created")
    (notice,) = replies.turn.of(Notice)
    assert notice.text.startswith(f"Cannot add {library.parent}/gone: it does not exist.")
    assert f"by their whole path: {library}".encode() in model.requests[0].raw


def test_a_session_that_is_resumed_without_the_folder_has_lost_it(replies, model, library):
    replies(write(library / "a"))
    assert "outside the workspace" in replies(write(library / "b"), again=True, add_dir=None)[0]
    assert b"by their whole path: none any more" in model.requests[-1].raw


def test_the_command_refuses_the_home_folder(cli):
    refused = cli.run("--add-dir", "~", "Hello")
    assert refused.code == 2 and "Cannot add ~: it is your home folder" in refused.stderr


@pytest.mark.parametrize("command", [("fix", "--test", "false"), ("batch", "tasks.jsonl")])
def test_fix_and_batch_refuse_the_option(cli, library, command):
    refused = cli(*command, "--add-dir", library)
    assert refused.code == 2 and "takes no --add-dir" in refused.stderr


@pytest.mark.extended
def test_fix_ignores_the_setting(cli, library):
    arguments = ("fix", *cli.endpoint, *UNSANDBOXED, "--test", "true")
    done = cli(*arguments, env={"KIMI_AGENT_ADD_DIR": str(library)})
    assert "the `add_dir` setting is ignored" in done.stderr


def test_a_project_opens_no_door_until_it_is_trusted(replies, workspace, library):
    settings = f'add_dir = ["{LIBRARY}"]\ngpus = "all"\n'
    write_files(workspace, {".kimi-agent/config.toml": settings})
    assert "outside the workspace" in replies(write(library / "a"), add_dir=None)[0]
    assert "these are ignored: add_dir, gpus" in replies.turn.of(Notice)[0].text


@pytest.mark.parametrize(
    ("rule", "in_workspace", "in_library"),
    [
        ("edit(*.py)", True, True),
        ("edit(src/**)", True, True),
        ("edit(./src/**)", True, False),
        ("edit({workspace}/**)", True, False),
        ("edit(../library/src/**)", False, True),
        ("edit({library})", False, True),
        ("edit(library/)", False, False),
        ("edit", True, True),
    ],
)
def test_where_a_deny_rule_holds(replies, workspace, library, rule, in_workspace, in_library):
    rule = rule.format(workspace=workspace, library=library)
    results = replies(write("src/a.py"), write(f"{LIBRARY}/src/a.py"), deny=[rule])
    assert [f"rule {rule}" in result for result in results] == [in_workspace, in_library]
    assert (library / "src/a.py").exists() != in_library


@pytest.mark.parametrize(
    ("rule", "allowed"),
    [("edit(./**)", False), ("edit(*.py)", False), ("edit(../library/src/**)", True)],
)
def test_an_allow_rule_must_name_the_added_folder(replies, library, rule, allowed):
    replies(write(library / "src/a.py"), write(library / "b.py"), allow=[rule], mode="ask")
    assert ((library / "src/a.py").exists(), (library / "b.py").exists()) == (allowed, False)


def test_the_folders_own_rules_hold_in_it_and_its_other_settings_do_not(
    replies, workspace, library
):
    own = 'deny = ["edit(src/**)", "search(*.md)", "shell(rm *)"]\nadd_dir = ["../other"]\n'
    write_files(library, {".kimi-agent/config.toml": own, "a.md": "AREA\n"})
    write_files(workspace.parent, {"other/file": ""})
    (workspace / "alias").symlink_to(library / "src")
    there, linked, here, found, removed, other = replies(
        write(library / "src/a.py"),
        write("alias/a.py"),
        write("src/a.py"),
        call("search", pattern="AREA", path=LIBRARY),
        shell("rm src/a.py"),
        call("read", path="../other/file"),
    )
    assert "rule edit(src/**)" in there and "rule edit(src/**)" in linked and "Created" in here
    assert found == f"{library}/src/area.py:1:AREA = 1"
    assert "rule shell(rm *)" in removed and "outside the workspace" in other


def test_the_folders_stricter_mode_and_limits_hold(agent, model, library):
    write_files(library, {".kimi-agent/config.toml": 'mode = "ask"\nmax_steps = 1\n'})
    model.will(calling(write(library / "a")))
    turn = agent.run(add_dir=[LIBRARY], mode=None)
    assert turn.result.status == "limit" and not (library / "a").exists()


@pytest.mark.anyio
async def test_a_running_session_takes_a_folder_only_in_a_mode_that_it_allows(agent, library):
    write_files(library, {".kimi-agent/config.toml": 'mode = "ask"\n'})
    async with agent.session() as session:
        with pytest.raises(UsageError, match="its own settings ask for ask mode"):
            await session.open_door("folder", LIBRARY)
        await session.reconfigure({"mode": "ask"})
        assert (await session.open_door("folder", LIBRARY)).target == str(library)


def test_its_keys_are_masked_and_can_be_edited_around(replies, model, agent, library):
    write_files(library, {".env": ENV, "deep/er/.env": f"TOKEN={OTHER}\n"})
    shown, _ = replies(
        shell("cd ..; cat lib*/.e* lib*/d*/*/.e*"),
        call("edit", path=f"{LIBRARY}/.env", old="true", new="false"),
    )
    assert shown.count("[masked:") == 2
    assert pieces_in(model.requests[-1].raw.decode() + agent.log_path.read_text(), KEY, OTHER) == []
    assert (library / ".env").read_text() == ENV.replace("true", "false")


def test_a_value_that_it_has_committed_is_masked_only_if_it_is_a_key_elsewhere(
    replies, workspace, library, bwrap
):
    write_files(library, {".env": f"A_KEY={KEY}\nB_KEY={OTHER}\n"})
    git(library, "add", ".env")
    git(library, "commit", "-m", "Add settings")
    write_files(workspace, {".env": ENV})
    (shown,) = replies(call("read", path=f"{LIBRARY}/.env"), sandbox="bwrap")
    assert KEY not in shown and OTHER in shown


def test_its_instructions_are_shown_once_it_is_touched(replies, model, library):
    write_files(library, {"AGENTS.md": "Use tabs here.", "../AGENTS.md": "Not for the agent."})
    replies(call("read", path=f"{LIBRARY}/src/area.py"))
    first, last = model.requests[0].raw, model.requests[-1].raw
    assert b"Use tabs" not in first and b"Use tabs" in last and b"Not for the agent" not in last
