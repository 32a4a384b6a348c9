"""The doors for files: added folders, the sandbox's /tmp and skills. Each opens nothing else."""

import os
import tempfile
from pathlib import Path

import pytest

from agent.protocol.events import FilesChanged, Notice
from agent.sandbox.spec import AddedFolder
from rigs.script import call, calling
from tests.harness import git, make_repository, say, shell, snapshot, tool_replies, write_files
from tests.support.folders import LIBRARY

SKILL = "---\ndescription: Use to greet.\n---\nRun scripts/greet.\n"


@pytest.fixture
def beside(library):
    """Puts files where an added folder must not lead, and links to them."""
    write_files(library.parent, {"parent.txt": "private", "library-old/sibling.txt": "private"})
    (library / "link.txt").symlink_to(library.parent / "parent.txt")
    (library / "up").symlink_to("..")
    names = ("../parent.txt", "../library-old/sibling.txt", "link.txt", "up/parent.txt")
    return [f"{library}/{name}" for name in names]


def test_a_folder_is_shut_until_it_is_added(open_tools, isolated_kind, library):
    tools, before = open_tools(isolated_kind), snapshot(library)
    assert "outside the workspace" in tools("read", path=f"{LIBRARY}/src/area.py").text
    assert "outside the workspace" in tools("write", path=f"{LIBRARY}/new", content="").text
    assert "outside the workspace" in tools("search", pattern="", path=LIBRARY).text
    assert tools.shell(f"cat {library}/src/area.py || touch {library}/new").is_error
    assert snapshot(library) == before


@pytest.mark.parametrize("has_ripgrep", [True, False])
def test_all_tools_work_in_an_added_folder(open_tools, kind, workspace, library, has_ripgrep):
    make_repository(workspace, {"main.py": "AREA\n", ".git/info/exclude": "src/\n"})
    write_files(library, {"src/built/a.py": "AREA\n", "notes.md": "AREA\n"})
    tools = open_tools(kind, added=(AddedFolder(library),))
    if not has_ripgrep:
        tools.sandbox.programs -= {"rg"}
    assert not tools("edit", path=f"{LIBRARY}/src/area.py", old="1", new="2").is_error
    assert not tools("write", path=f"{library}/src/new.py", content="NEW\n").is_error
    assert tools("read", path=f"{LIBRARY}/src/new.py").text == "1\tNEW"
    for where in ({"path": f"{LIBRARY}/src"}, {"path": LIBRARY, "glob": f"{library}/src/*.py"}):
        assert tools("search", pattern="AREA", **where).text == f"{library}/src/area.py:1:AREA = 2"
    listed = tools.shell(f"cd {LIBRARY}; rm notes.md; git status --short").text
    assert listed.split() == ["M", "src/area.py", "??", "src/new.py"]
    assert (library / "src/new.py").stat().st_uid == library.stat().st_uid


def test_nothing_beside_an_added_folder_opens(open_tools, kind, library, beside):
    tools, before = open_tools(kind, added=(AddedFolder(library),)), snapshot(library.parent)
    for path in beside:
        assert "outside the workspace" in tools("read", path=path).text
        assert "outside the workspace" in tools("write", path=path, content="mine").text
        if kind != "none":
            assert "private" not in tools.shell(f"cat {path}; echo mine > {path}").text
            tools.shell(f"rm {os.path.realpath(path)}")
    assert "outside the workspace" in tools("read", path=str(library.parent)).text
    assert "No match" in tools("search", pattern="private", path=LIBRARY).text
    after = snapshot(library.parent)
    assert {name: after[name] for name in before} == before


def test_the_repository_round_an_added_folder_stays_hidden(open_tools, isolated_kind, library):
    tools = open_tools(isolated_kind, added=(AddedFolder(library / "src"),))
    assert tools.shell(f"ls -A {library}").text.split() == ["src"]


def test_its_git_files_settings_and_dependencies_do_not_change(
    replies, isolated_kind, workspace, library
):
    settings = {".kimi-agent/config.toml": 'deny = ["edit(*.lock)"]\n'}
    write_files(library, {**settings, "tools/hook": "", "node_modules/a.js": "host's"})
    make_repository(workspace, {"main.py": ""})
    (workspace / ".git/hooks").mkdir(exist_ok=True)
    (workspace / ".git/hooks/pre-push").symlink_to(library / "tools/hook")
    (library / "vendor/inner").mkdir(parents=True)
    git(library / "vendor/inner", "init")
    before = snapshot(library)
    files = ".git/config .git/hooks/pre-commit tools/hook .kimi-agent/config.toml node_modules/a.js"
    _, written = replies(
        shell(
            f"cd {library}; for f in {files} vendor/inner/.git/config; do echo x >> $f; done; "
            "for f in .git .kimi-agent vendor tools $PWD; do mv $f $f.moved; done"
        ),
        call("write", path=f"{LIBRARY}/.git/config", content=""),
        sandbox=isolated_kind,
    )
    assert "git metadata" in written
    assert snapshot(library) == before and "x\n" not in (library / ".git/config").read_text()


def test_secrets_are_hidden_in_it_by_the_sessions_patterns_and_its_own(
    replies, kind, workspace, library
):
    secret = ("a.pem", "deploy/b", "named/c", "ruled", "src/own", "linked")
    write_files(library, dict.fromkeys(secret, "private"))
    write_files(library, {".kimi-agent/config.toml": 'secrets = ["own"]\n'})
    write_files(workspace, {"own": "the workspace's"})
    (workspace / "link.pem").symlink_to(library / "linked")
    *reads, found, own, printed = replies(
        *(call("read", path=f"{LIBRARY}/{name}") for name in secret),
        call("search", pattern="private", path=LIBRARY),
        call("read", path="own"),
        shell(f"grep -r private {library} || echo nothing"),
        sandbox=kind,
        secrets=["*.pem", "/deploy/", "../library/named/"],
        deny=[f"read({library}/ruled)"],
    )
    assert all("is secret" in text for text in reads)
    assert "No match" in found and "the workspace's" in own
    assert kind == "none" or "private" not in printed


def test_a_secret_of_its_own_that_appears_later_is_hidden(replies, isolated_kind, library):
    write_files(library, {".kimi-agent/config.toml": 'secrets = ["*.pem"]\n'})
    made = shell(f"echo private > {LIBRARY}/src/new.pem")
    assert "private" not in replies(made, shell(f"cat {LIBRARY}/src/*"), sandbox=isolated_kind)[1]


def test_plan_mode_makes_it_read_only(replies, isolated_kind, library):
    calls = shell(f"touch {LIBRARY}/a"), call("write", path=f"{LIBRARY}/a", content="")
    touched, written = replies(*calls, sandbox=isolated_kind, mode="plan")
    assert "Read-only" in touched and "plan mode" in written and not (library / "a").exists()


def test_a_mount_round_it_or_in_it_stays_read_only(replies, isolated_kind, workspace):
    shelf = workspace.parent / "shelf"
    write_files(shelf, {"lib/data/a": "", "other/b": ""})
    mounts = [str(shelf), str(shelf / "lib"), str(shelf / "lib/data")]
    touch = shell(f"cd {shelf}; touch new other/new lib/new lib/data/new")
    replies(touch, sandbox=isolated_kind, add_dir=["../shelf/lib"], mounts=mounts)
    assert list(shelf.rglob("new")) == [shelf / "lib/new"]


def test_a_file_that_undo_cannot_cover_is_read_only(replies, isolated_kind, library, monkeypatch):
    monkeypatch.setenv("KIMI_AGENT_CHECKPOINT_FILE_MB", "1")
    write_files(library, {"data/huge": bytes(2 * 2**20)})
    (result,) = replies(shell(f"cd {LIBRARY}; rm data/huge; mv data d"), sandbox=isolated_kind)
    assert "../library/data/huge is read-only, since undo cannot cover it" in result
    assert (library / "data/huge").stat().st_size == 2 * 2**20


def test_a_hook_that_is_made_in_it_is_flagged(replies):
    replies(shell(f"touch main.py {LIBRARY}/.envrc"))
    (changes,) = replies.turn.of(FilesChanged)
    assert changes.files == {"main.py": "A", "../library/.envrc": "A"}
    assert list(changes.flagged) == ["../library/.envrc"]


@pytest.mark.anyio
@pytest.mark.extended
async def test_a_folder_that_is_moved_away_is_shut_and_its_successor_is_guarded(
    agent, model, isolated_kind, library
):
    seen, moved = [], library.with_name("moved")
    touch = calling(shell(f"touch {library}/new {library}/.git/new; cat {library}/b.pem"))
    model.will(calling(shell("true")), "Ok", touch, "Ok", touch, "Ok")
    flags = {"sandbox": isolated_kind, "add_dir": [LIBRARY], "secrets": ["*.pem"]}
    async with agent.session(seen.append, **flags) as session:
        await say(session, "One")
        library.rename(moved)
        assert (await say(session, "Two")).status == "done"
        write_files(library, {"b.pem": "private", ".git/HEAD": ""})
        await say(session, "Three")
    assert any(isinstance(e, Notice) and f"{library} is gone" in e.text for e in seen)
    assert list(library.parent.rglob("new")) == [library / "new"]
    assert "private" not in tool_replies(model.requests[-1])[-1]


@pytest.mark.extended
def test_set_up_sees_it_without_changing_it_until_an_agent_has_worked_there(
    replies, isolated_kind, workspace, library, cli
):
    def sets_up(number):
        looks = "(ls; cat src/*.pem || true) > $OLDPWD/seen"
        setup = f"cd {LIBRARY} || exit 0; {looks}; touch made || true"
        write_files(workspace, {"seen": ""})
        flags = {"sandbox": isolated_kind, "setup": f"{setup} # {number}", "secrets": ["*.pem"]}
        replies(shell(f"touch {LIBRARY}/{number}"), **flags)
        return (workspace / "seen").read_text().split()

    write_files(library, {"src/a.pem": "private"})
    assert sets_up(1) == ["src"] and not (library / "made").exists()
    assert sets_up(2) == []
    assert any(f"Set-up runs without {library}" in n.text for n in replies.turn.of(Notice))
    assert cli("trust", cwd=library).code == 0
    assert sets_up(3) == ["1", "2", "src"]


def test_the_file_tools_share_the_sandboxs_tmp_with_commands(open_tools, isolated_kind, tmp_path):
    tools, name = open_tools(isolated_kind), f"/tmp/scratch-{os.urandom(4).hex()}"
    assert not tools("write", path=f"{name}/a.py", content="one\n").is_error
    assert not tools("edit", path=f"{name}/a.py", old="one", new="two").is_error
    assert tools.shell(f"cat {name}/a.py; echo three > {name}/b; ln -s /etc {name}/c").text == "two"
    assert tools("read", path=f"{name}/b").text == "1\tthree"
    assert tools("search", pattern="two", path=name).text == f"{name}/a.py:1:two"
    assert not os.path.lexists(name)
    for path in (f"{name}/c/passwd", "/tmp/../etc/passwd", "/var/tmp/a", f"{tmp_path}/a"):
        assert "outside the workspace" in tools("read", path=path).text


def test_the_hosts_tmp_is_never_open(tools):
    with tempfile.NamedTemporaryFile("w", dir="/tmp") as hosts:
        print("private", file=hosts, flush=True)
        assert tools("read", path=hosts.name).is_error
        assert tools("write", path=hosts.name, content="mine").is_error == (tools.kind == "none")
        assert Path(hosts.name).read_text() == "private\n"


def test_a_skills_script_runs_and_nothing_beside_the_skill_shows(replies, kind, home, tmp_path):
    own, linked = home.config / "skills/greet", tmp_path / "dotfiles/wave"
    for folder in (own, linked):
        files = {"SKILL.md": SKILL, "scripts/greet": "#!/bin/sh\necho hello\n", "a.pem": "private"}
        write_files(folder, files)
        (folder / "scripts/greet").chmod(0o755)
    write_files(tmp_path, {"dotfiles/other": "private", "home/skills/notes.txt": "private"})
    write_files(home.config, {"credentials.json": '{"version": 1, "keys": {"private": "x"}}'})
    (home.config / "skills/wave").symlink_to(linked)
    (own / "keys").symlink_to(home.credentials_file)
    told, ran, read, written, *refused, looked = replies(
        call("skill", name="greet"),
        shell(f"{own}/scripts/greet; {linked}/scripts/greet"),
        call("read", path=f"{own}/scripts/greet"),
        call("write", path=f"{own}/scripts/greet", content=""),
        call("read", path=f"{own}/keys"),
        call("read", path=f"{own}/../notes.txt"),
        call("skill", name="greet", file="../../credentials.json"),
        call("skill", name="greet", file="a.pem"),
        shell(f"grep -Rs private {home.config} {linked.parent}; touch {own}/new"),
        sandbox=kind,
        secrets=["*.pem"],
    )
    assert f"Its files are in {own}/" in told and ran == "hello\nhello" and "echo hello" in read
    assert "read-only" in written and not any("private" in text for text in refused)
    assert kind == "none" or ("private" not in looked and "Read-only" in looked)


def test_a_skill_that_is_a_link_to_more_than_a_skill_is_not_shown(replies, home, workspace, bwrap):
    write_files(home.config, {"SKILL.md": SKILL, "skills/plain/SKILL.md": SKILL})
    (home.config / "skills/wide").symlink_to(home.config)
    told, listed = replies(call("skill", name="wide"), shell(f"ls {home.config}"), sandbox="bwrap")
    assert "Shell cannot see its files" in told and "No such file" in listed
