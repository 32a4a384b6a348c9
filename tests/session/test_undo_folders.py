"""Undo, redo and diff of a turn that worked in several folders."""

import asyncio
import shutil

import pytest

from agent.errors import UsageError
from agent.session.controller import FrontEnd, SessionController
from agent.session.options import SessionOptions
from agent.session.undo import UndoHistory, UndoRequest
from agent.workspace.checkpoints import timeline
from rigs.script import call, calling
from tests.harness import (
    UNSANDBOXED,
    git,
    make_repository,
    say,
    shell,
    snapshot,
    tool_replies,
    wait_until,
    write_files,
)
from tests.support.folders import LIBRARY
from tests.support.keys import ENV, KEY

UNDO, REDO = UndoRequest(undo=True), UndoRequest(undo=False)
BOTH = shell(f"echo 2 > main.py; echo 'AREA = 2' > {LIBRARY}/src/area.py; touch {LIBRARY}/new")


@pytest.fixture
def state(workspace, library):
    make_repository(workspace, {"main.py": "1\n"})
    return lambda: (snapshot(workspace), snapshot(library))


def test_a_turn_is_undone_and_redone_in_all_its_folders(replies, state, cli):
    before = state()
    replies(BOTH)
    after = state()
    listed = cli("undo").stdout
    assert "restored main.py" in listed and "removed  ../library/new" in listed
    assert state() == before
    assert cli("redo").code == 0 and state() == after


@pytest.mark.extended
def test_the_diff_holds_all_folders_and_can_be_applied(replies, state, cli, workspace):
    replies(BOTH)
    after, shown = state(), cli("diff")
    assert "+++ b/../library/src/area.py" in shown.stdout and "--unsafe-paths" in shown.stderr
    cli("undo")
    (workspace.parent / "turn.patch").write_text(shown.stdout)
    git(workspace, "apply", "--unsafe-paths", "../turn.patch")
    assert state() == after


def test_undo_in_the_added_folder_takes_back_the_whole_turn(replies, state, home, library, model):
    (third := library.with_name("third")).mkdir()
    before = state()
    replies(BOTH, shell("touch ../third/a"), add_dir=[LIBRARY, "../third"])
    moved = UndoHistory(home, library).move(UNDO)
    assert state() == before and not (third / "a").exists()
    assert "restored ../project/main.py" in moved.files()
    replies(shell("true"), again=True)
    assert b"touch ../third/a" not in model.requests[-1].raw


def test_a_turn_that_left_the_folder_alone_is_not_among_its_turns(
    replies, home, workspace, library
):
    replies(shell("touch main.py"))
    assert UndoHistory(home, library).turns() == ([], 0)
    assert UndoHistory(home, workspace).move(UNDO).notes() == []


@pytest.mark.parametrize("force", [True, pytest.param(False, marks=pytest.mark.extended)])
def test_conflicts_in_any_folder_stop_all_and_are_named_together(
    replies, state, home, workspace, library, force
):
    replies(BOTH, shell("touch other"))
    write_files(library, {"src/area.py": "the user's"})
    mine, history = state(), UndoHistory(home, workspace)
    with pytest.raises(timeline.SomebodyElsesChange, match=r"since: \.\./library/src/area\.py\."):
        history.move(UNDO)
    assert state() == mine
    write_files(workspace, {"main.py": "the user's"})
    mine = state()
    with pytest.raises(timeline.SomebodyElsesChange, match=r"library/src/area\.py, main\.py"):
        history.move(UNDO)
    history.move(UndoRequest(undo=True, force=force, skip_conflicts=not force))
    assert (library / "src/area.py").read_text() == ("AREA = 1\n" if force else "the user's")
    assert not (library / "new").exists()
    history.move(REDO)
    assert state() == mine


@pytest.mark.anyio
async def test_a_session_resumed_without_the_folder_undoes_earlier_turns(
    replies, state, agent, model
):
    before = state()
    await asyncio.to_thread(replies, BOTH)
    model.will(calling(shell("touch later")), "Ok")
    async with agent.session(again=True) as session:
        await say(session, "More")
        await session.undo(UNDO)
        assert "restored ../library/src/area.py" in (await session.undo(UNDO)).files
    assert state() == before


def test_files_only_tells_the_model_of_a_turn_that_changed_only_the_added_folder(
    replies, home, workspace, model
):
    replies(shell(f"touch {LIBRARY}/new"))
    UndoHistory(home, workspace).move(UndoRequest(undo=True, files_only=True))
    replies(shell("true"), again=True)
    assert b"The user undid the file changes" in model.requests[-1].raw


@pytest.mark.extended
def test_a_folder_that_has_moved_is_named_and_can_be_undone_there(
    replies, state, home, workspace, library
):
    before, moved = state(), library.with_name("moved")
    replies(BOTH)
    library.rename(moved)
    (note,) = UndoHistory(home, workspace).move(UNDO).notes()
    assert f"The turn also worked in {library}" in note
    UndoHistory(home, moved).move(UNDO)
    assert (snapshot(workspace), snapshot(moved)) == before


@pytest.mark.extended
def test_a_link_in_the_folders_place_is_not_followed(replies, state, home, workspace, library):
    replies(BOTH)
    other = shutil.copytree(library, library.with_name("other"))
    shutil.rmtree(library)
    library.symlink_to(other)
    assert UndoHistory(home, workspace).move(UNDO).unreached and (other / "new").exists()


def test_an_undo_that_died_between_two_folders_is_finished_by_the_next(
    replies, state, home, workspace, library, monkeypatch
):
    before, restore = state(), timeline.restore
    replies(BOTH)

    def dies_in_the_library(folder, *arguments):
        if folder == library:
            raise KeyboardInterrupt
        return restore(folder, *arguments)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(timeline, "restore", dies_in_the_library)
        UndoHistory(home, workspace).move(UNDO)
    UndoHistory(home, workspace).move(UNDO)
    assert state() == before


@pytest.mark.extended
def test_undo_waits_for_a_turn_in_the_added_folder_and_covers_it_after_a_kill(
    replies, state, cli, model, home, workspace, library
):
    (other := workspace.with_name("other")).mkdir()
    before = state()
    replies(BOTH)
    model.will(calling(shell(f"touch {LIBRARY}/begun; sleep 60")))
    process = cli.start("run", *cli.endpoint, *UNSANDBOXED, "--add-dir", library, "Go", cwd=other)
    process.stdin.close()
    wait_until((library / "begun").exists)
    with pytest.raises(UsageError, match=f"is working in {library}"):
        UndoHistory(home, workspace).move(UNDO)
    process.kill()
    process.wait()
    UndoHistory(home, other).move(UNDO)
    UndoHistory(home, workspace).move(UNDO)
    assert state() == before


@pytest.mark.anyio
async def test_a_folder_that_is_added_in_mid_turn_is_covered_and_restricted(
    agent, model, state, home, workspace, library, isolated_kind
):
    own = 'deny = ["edit(*.lock)"]\nsecrets = ["*.pem"]\n'
    write_files(library, {".kimi-agent/config.toml": own, ".env": ENV, "a.pem": "private"})

    async def agrees(request):
        return "once"

    steps = (
        shell(f"touch early; ls {LIBRARY}"),
        call("access", kind="folder", target=LIBRARY, reason="The fault is there."),
        BOTH,
        call("write", path=f"{LIBRARY}/a.lock", content=""),
        shell("cd ..; cat lib*/.en* lib*/*.pem"),
    )
    model.will(*map(calling, steps), "Done")
    before = state()
    options = SessionOptions(workspace, agent.flags | {"sandbox": isolated_kind})
    front_end = FrontEnd(lambda _: None, agrees, asks_a_person=True)
    async with SessionController(options, home, front_end) as session:
        assert (await say(session, "Go")).status == "done"
        shut, _, _, denied, printed = tool_replies(model.requests[-1])
        assert "No such file" in shut and "rule edit(*.lock)" in denied
        assert "[masked:" in printed and KEY not in printed and "private" not in printed
        assert (library / "new").exists()
        await session.undo(UNDO)
    assert state() == before
