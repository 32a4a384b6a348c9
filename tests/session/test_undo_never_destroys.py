"""Data is covered or protected, and undo removes the only copy of nothing."""

import asyncio
import os
import pty
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from agent.protocol.events import Notice
from agent.tui.input.history import History
from agent.workspace.checkpoints.large import LargeContents
from rigs.script import call, calling
from rigs.scripted_model import ScriptedModel
from tests.harness import (
    Agent,
    git_call,
    make_repository,
    shell,
    snapshot,
    tool_replies,
    write_files,
)

MIB = 2**20


@pytest.fixture
def turn(agent, model):
    def run(*calls, prompt="Do it.", **options):
        model.will(calling(*(shell(c) if isinstance(c, str) else c for c in calls)), "Done")
        finished = agent.run(prompt, **options)
        assert finished.result.status == "done", finished.result.error
        run.replies = tool_replies(model.requests[-1])[-len(calls) :]
        return finished

    return run


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setenv("KIMI_AGENT_CHECKPOINT_FILE_MB", "1")


def sparse(path, size):
    with open(path, "wb") as file:
        file.write(b"the user's")
        file.truncate(size)


@pytest.mark.extended
def test_ignored_data_and_large_files_come_back(turn, cli, workspace, isolated_kind):
    make_repository(workspace, {".gitignore": "data/\n*.db\n", "a": "1"})
    write_files(workspace, {f"data/{number}": str(number) for number in range(2100)})
    write_files(workspace, {"app.db": os.urandom(12 * MIB), "table.csv": os.urandom(11 * MIB)})
    before = snapshot(workspace)
    turn("mv data datasets; echo x > table.csv", sandbox=isolated_kind)
    assert cli("undo").code == 0 and snapshot(workspace) == before
    turn(git_call("clean -fdx"), sandbox=isolated_kind)
    assert sorted(os.listdir(workspace)) == [".git", ".gitignore", "a"]
    assert "too large to show: app.db, table.csv" in cli("diff").stderr
    assert cli("undo").code == 0 and snapshot(workspace) == before


def test_a_large_content_is_stored_once_and_goes_with_its_last_turn(turn, home, workspace):
    write_files(workspace, {"one": os.urandom(11 * MIB)})
    turn("cp one two")
    turn("mv one three; touch two")
    assert len(list(home.checkpoints.glob("*/large/*"))) == 1
    turn("rm two three")
    dropping = turn("echo 1 > a", checkpoint_total_mb=5)
    assert "old turns were dropped" in dropping.of(Notice)[-1].text
    assert list(home.checkpoints.glob("*/large/*")) == []


def test_a_disk_with_reflinks_pays_nothing_for_a_large_file(tmp_path):
    if os.geteuid() or not shutil.which("mkfs.xfs"):
        pytest.skip("needs root and mkfs.xfs")
    image, disk = tmp_path / "image", tmp_path / "disk"
    disk.mkdir()
    sparse(image, 400 * MIB)
    subprocess.run(["mkfs.xfs", "-q", "-m", "reflink=1", image], check=True)
    if subprocess.run(["mount", "-o", "loop", image, disk]).returncode:
        pytest.skip("this kernel cannot mount XFS")
    try:
        (disk / "data").write_bytes(os.urandom(40 * MIB))
        os.sync()
        free = shutil.disk_usage(disk).free
        with open(disk / "data", "rb") as file:
            blob = LargeContents(disk / "large").add(file)
        assert (disk / "large" / blob).read_bytes() == (disk / "data").read_bytes()
        assert free - shutil.disk_usage(disk).free < MIB
    finally:
        subprocess.run(["umount", disk], check=True)


def test_what_is_too_large_is_read_only_until_the_user_agrees(turn, workspace, isolated_kind):
    (workspace / "models").mkdir()
    sparse(huge := workspace / "models/huge.bin", 2**30 + 1)
    attempts = ("echo x > models/huge.bin", "rm -rf models", "mv models elsewhere")
    told = turn(*attempts, sandbox=isolated_kind)
    assert huge.stat().st_size == 2**30 + 1 and os.listdir(workspace) == ["models"]
    assert "since undo cannot cover it" in turn.replies[0]
    assert any("undo_exempt" in notice.text for notice in told.of(Notice))
    asked = []

    async def approver(request):
        asked.append((request.kind, request.subject))
        return "once"

    turn(attempts[0], attempts[0], sandbox=isolated_kind, approver=approver)
    assert asked == [("unsaved", "models/huge.bin (oversized)")]
    assert "has agreed" in turn.replies[0] and huge.read_text() == "x\n"


def test_a_folder_past_the_cap_is_read_only_and_the_source_is_still_covered(
    turn, cli, workspace, isolated_kind, monkeypatch
):
    monkeypatch.setenv("KIMI_AGENT_CHECKPOINT_TOTAL_MB", "40")
    write_files(workspace, {".gitignore": "data/\n", "data/small": "1", "src/a": "1"})
    for number in range(7):
        sparse(workspace / f"data/{number}", 9 * MIB)
    turn("rm -rf data src", sandbox=isolated_kind)
    assert len(os.listdir(workspace / "data")) == 8 and not (workspace / "src").exists()
    assert cli("undo").code == 0 and (workspace / "src/a").exists()
    turn("rm data/small", sandbox=isolated_kind, undo_exempt=["data/"])
    assert not (workspace / "data/small").exists()


def test_a_folder_that_is_renamed_near_the_cap_is_covered_again(turn, cli, workspace, monkeypatch):
    monkeypatch.setenv("KIMI_AGENT_CHECKPOINT_TOTAL_MB", "160")
    write_files(workspace, {".gitignore": "data*/\n", "data/small": "1"})
    sparse(workspace / "data/large", 60 * MIB)
    turn("mv data datasets")
    turn("rm -r datasets")
    assert cli("undo").code == 0 and (workspace / "datasets/small").exists()


def test_what_may_be_the_only_copy_stays_and_is_named(
    turn, agent, cli, workspace, small_limit, kind
):
    agent.flags["sandbox"] = kind
    write_files(workspace, {"big.csv": b"row\n" * MIB, "a": "1", "data/x/notes": "mine"})
    turn("gzip big.csv; echo 2 > a", undo_exempt=["big.csv"])
    assert "big.csv.gz (may be the only copy" in cli("undo").stdout
    assert (workspace / "big.csv.gz").exists() and (workspace / "a").read_text() == "1"
    turn("mv data/x/notes .; touch new", undo_exempt=["data/"])
    assert cli("undo").code == 0 and not (workspace / "new").exists()
    assert (workspace / "notes").read_text() == "mine"


def test_a_file_that_outgrew_undo_comes_back_beside_the_new_one(
    turn, cli, workspace, small_limit, isolated_kind
):
    write_files(workspace, {"table": "small", "src/a": "1"})
    turn("truncate -s 2M table; rm -r src; mkfifo src", sandbox=isolated_kind)
    assert "is now src.kept, table.kept" in cli("undo").stdout
    assert (workspace / "table").read_text() == "small" and (workspace / "src/a").exists()
    assert (workspace / "table.kept").stat().st_size == 2 * MIB
    assert cli("redo").code == cli("undo").code == 0


def rows_in(path):
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("pragma integrity_check").fetchone() == ("ok",)
        return database.execute("select count(*) from t").fetchone()[0]


def insert(rows, leaving_the_journal=False):
    return (
        "python3 -c \"import os, sqlite3; c = sqlite3.connect('app.db', isolation_level=None); "
        "c.execute('pragma journal_mode=wal'); c.execute('create table if not exists t (x)'); "
        f"[c.execute('insert into t values (randomblob(100000))') for _ in range({rows})]; "
        f'{"os._exit(0)" if leaving_the_journal else "c.close()"}"'
    )


@pytest.mark.parametrize(("limit_mb", "rows"), [(1024, 143), (10, 193)])
def test_a_database_and_its_journal_move_together_or_not_at_all(
    turn, cli, workspace, monkeypatch, limit_mb, rows
):
    monkeypatch.setenv("KIMI_AGENT_CHECKPOINT_FILE_MB", str(limit_mb))
    subprocess.run(f"{insert(140)}; {insert(3, True)}", shell=True, cwd=workspace, check=True)
    assert (workspace / "app.db-wal").exists()
    turn(insert(50))
    assert cli("undo").code == 0 and rows_in(workspace / "app.db") == rows


def test_a_later_journal_is_not_left_beside_an_earlier_database(
    turn, cli, workspace, isolated_kind
):
    subprocess.run(insert(5), shell=True, cwd=workspace, check=True)
    turn(insert(5), sandbox=isolated_kind)
    subprocess.run(insert(1, True), shell=True, cwd=workspace, check=True)
    assert "app.db-wal" in cli("undo").stderr
    assert cli("undo", "--force").code == 0 and rows_in(workspace / "app.db") == 5
    assert cli("redo", "--force").code == 0 and rows_in(workspace / "app.db") == 11


def test_a_second_sessions_work_is_named_and_can_be_left(turn, cli, home, workspace, kind):
    write_files(workspace, {"a.txt": "1", "b.txt": "1"})

    async def meanwhile(request):
        if request.subject == "true":
            with ScriptedModel() as other:
                other.will(calling(call("write", path="b.txt", content="B's")), "Done")
                await asyncio.to_thread(Agent(other, workspace, home).run)
        return "once"

    first = turn("echo A > a.txt", "true", mode="ask", approver=meanwhile, sandbox=kind)
    before, refused = snapshot(workspace), cli("undo", "--session", first.result.session)
    assert refused.code == 1 and "Changed by session" in refused.stderr
    assert ": b.txt." in refused.stderr and snapshot(workspace) == before
    assert cli("undo", "--session", first.result.session, "--skip-conflicts").code == 0
    assert [(workspace / name).read_text() for name in ("a.txt", "b.txt")] == ["1", "B's"]


@pytest.fixture
def edited_in_mid_turn(turn, workspace):
    write_files(workspace, {"mine": "before the turn"})

    async def meanwhile(request):
        if request.subject != "touch theirs":
            await asyncio.sleep(0.03)
            (workspace / "mine").write_text("during the turn")
            await asyncio.sleep(0.03)
        return "once"

    return lambda command, **flags: turn(
        "touch theirs", command, mode="ask", approver=meanwhile, **flags
    )


@pytest.mark.parametrize(
    ("answer", "code", "files"),
    [
        (b"\n", 1, {"mine": "during the turn", "theirs": ""}),
        (b"l\n", 0, {"mine": "during the turn"}),
        (b"o\n", 0, {"mine": "before the turn"}),
    ],
)
def test_in_a_terminal_undo_asks_about_the_users_edit(
    edited_in_mid_turn, cli, workspace, answer, code, files
):
    edited_in_mid_turn("true")
    assert "during the turn: mine." in cli("undo").stderr
    ours, theirs = pty.openpty()
    process = cli.start("undo", stdin=theirs, stdout=theirs)
    os.write(ours, answer)
    assert process.wait() == code and b"mine" in os.read(ours, 4096)
    assert {path.name: path.read_text() for path in workspace.iterdir()} == files
    os.close(ours)
    os.close(theirs)


def test_an_edit_that_the_same_turn_overwrote_can_be_recovered(
    edited_in_mid_turn, cli, workspace, isolated_kind
):
    edited_in_mid_turn("echo x > mine", sandbox=isolated_kind)
    versions = [line.split()[0] for line in cli("recover", "mine").stdout.splitlines()]
    assert [cli("recover", "mine", version).code for version in versions] == [0, 0, 0]
    found = {path.read_text() for path in workspace.glob("mine.*")}
    assert found == {"before the turn", "during the turn", "x\n"}
    assert "exists already" in cli("recover", "mine", versions[0]).stderr
    assert "No checkpoint holds" in cli("recover", "nonesuch").stderr


def test_what_a_background_command_writes_is_the_turns_own(turn, cli, workspace):
    async def slowly(request):
        await asyncio.sleep(0.5 if request.subject == "true" else 0)
        return "once"

    turn("(sleep 0.2; touch late) > /dev/null 2>&1 &", "true", mode="ask", approver=slowly)
    assert cli("undo").code == 0 and os.listdir(workspace) == []


def test_undo_shows_how_far_back_it_goes(turn, cli):
    for number in range(6):
        turn("head -c 900000 /dev/urandom > data", prompt=f"Task {number}", checkpoint_total_mb=4)
    *turns, summary = cli("undo", "--list").stdout.splitlines()
    assert turns[0].endswith("Task 5") and 1 < len(turns) < 6
    assert (
        summary
        == f"Undo goes back {len(turns)} turns. {6 - len(turns)} older turns had to make room."
    )
    assert f"Undo goes back {len(turns) - 1} more turn" in cli("undo").stdout


@pytest.mark.parametrize("renamed", ["the folder", "its parent"])
def test_sessions_and_checkpoints_follow_a_renamed_folder(
    turn, agent, cli, model, tmp_path, renamed
):
    agent.workspace = old = tmp_path.resolve() / "code/old"
    old.mkdir(parents=True)
    session = turn("touch a", prompt="The first task").result.session
    new = tmp_path.resolve() / ("code/new" if renamed == "the folder" else "moved/old")
    old.rename(new) if renamed == "the folder" else old.parent.rename(new.parent)
    old.mkdir(parents=True)
    assert session in cli("sessions", "list", cwd=new).stdout
    assert "No sessions" in cli("sessions", "list", cwd=old).stdout
    model.will("Again")
    assert cli.run("--resume", session, "Go on", cwd=new).code == 0
    assert b"The first task" in model.requests[-1].raw
    assert cli("undo", cwd=new).code == cli("undo", cwd=new).code == 0 and os.listdir(new) == []


def test_a_new_folder_does_not_inherit_from_a_deleted_one(turn, cli, workspace):
    turn("true")
    workspace.rmdir()
    workspace.with_name("unrelated").mkdir()  # On ext4 it gets the same inode.
    assert "No sessions" in cli("sessions", "list", cwd=workspace.with_name("unrelated")).stdout


def test_a_deleted_sessions_prompts_are_gone_and_its_turn_can_be_undone(turn, cli, home, workspace):
    for text in ("A private matter", "Another session's"):
        History(home, str(workspace)).add(text)
    session = turn("touch a", prompt="A private matter").result.session
    assert cli("sessions", "delete", session).code == 0
    stored = b"".join(path.read_bytes() for path in home.state.rglob("*") if path.is_file())
    assert b"private matter" not in stored and b"Another session's" in stored
    assert "(a deleted session)" in cli("undo").stdout and os.listdir(workspace) == []


def test_a_folder_that_made_way_for_a_copy_keeps_its_sessions(turn, cli, workspace):
    session = turn("touch a").result.session
    shutil.copytree(old := workspace.rename(workspace.with_name("old")), workspace)
    assert session not in cli("sessions", "list").stdout
    assert cli("undo", cwd=old).code == 0 and os.listdir(old) == []


def test_state_that_a_tool_keeps_beside_its_downloads_is_covered(turn, cli, workspace):
    kept = {".terraform/terraform.tfstate": "1", ".gradle/init.gradle": "1"}
    write_files(workspace, kept | {".terraform/providers/a": "1"})
    turn("rm -r .terraform .gradle")
    assert cli("undo").code == 0 and os.listdir(workspace / ".terraform") == ["terraform.tfstate"]
    assert (workspace / ".gradle/init.gradle").exists()


def test_a_huge_file_that_the_user_adds_in_mid_turn_is_protected(turn, workspace, bwrap):
    async def meanwhile(request):
        if request.subject == "rm huge.bin":
            await asyncio.sleep(0.03)
            sparse(workspace / "huge.bin", 2**30 + 1)
        return "once" if request.kind == "call" else "no"

    turn("true", "rm huge.bin", mode="ask", approver=meanwhile, sandbox="bwrap")
    assert (workspace / "huge.bin").exists() and "undo cannot cover it" in turn.replies[1]
