import os
import subprocess

import pytest

from agent.errors import UsageError
from agent.protocol.events import FilesChanged, Notice, ToolStarted
from agent.session.undo import NothingToMove, UndoHistory, UndoRequest
from agent.workspace.checkpoints.objects import pack_bytes
from rigs.script import Reply, call, calling
from tests.harness import (
    assert_each_extends_the_last,
    make_repository,
    shell,
    snapshot,
    write_files,
)


@pytest.fixture
def undoer(home, workspace):
    return UndoHistory(home, workspace)


@pytest.fixture
def turn(agent, model):
    def run(command, prompt="Do it.", **options):
        model.will(calling(shell(command)), "Done")
        return agent.run(prompt, **options)

    return run


def test_undo_takes_the_conversation_back_too_and_redo_restores_it(turn, undoer, model):
    turn("touch one", "First task")
    turn("touch two", "Second task", again=True)
    undoer.move(UndoRequest(undo=True))
    undoer.move(UndoRequest(undo=False))
    turn("touch three", "Third task", again=True)
    assert_each_extends_the_last(model.requests)
    undoer.move(UndoRequest(undo=True))
    undoer.move(UndoRequest(undo=True))
    turn("ls", "Fourth task", again=True)
    last = model.requests[-1]
    assert b"Second task" not in last.raw and b"Third task" not in last.raw
    assert last.body["messages"][-1]["content"] == "one"
    assert_each_extends_the_last([model.requests[1], last])


def test_files_only_keeps_the_conversation_and_tells_the_model(turn, undoer, model):
    turn("touch one", "First task")
    undoer.move(UndoRequest(undo=True, files_only=True))
    turn("true", again=True)
    assert_each_extends_the_last(model.requests)
    assert b"The user undid the file changes made for: First task" in model.requests[-1].raw


def test_session_option_picks_that_sessions_turn(turn, cli, workspace):
    first = turn("touch one").result.session
    turn("touch two")
    assert "diff --git a/one b/one" in cli("diff", "--session", first).stdout
    assert cli("undo", "--session", first).code == 0
    assert os.listdir(workspace) == ["two"]
    assert cli("undo", "--session", first).code == 1
    assert cli("undo", "--session", "nonesuch").code == 2


def test_an_edit_made_while_a_command_ran_is_listed_and_redo_brings_it_back(
    turn, undoer, workspace, cli
):
    user = "until [ -e theirs ]; do sleep 0.01; done; printf mine > mine"
    with subprocess.Popen(["sh", "-c", user], cwd=workspace):
        turn("touch theirs; until [ -s mine ]; do sleep 0.01; done")
    assert "removed  mine" in cli("undo").stdout
    undoer.move(UndoRequest(undo=False))
    assert (workspace / "mine").read_text() == "mine"


def test_a_turn_that_only_read_is_blamed_for_nothing(agent, model, undoer, workspace, tmp_path):
    model.will(calling(call("read", path="."), first_token_delay=0.8), Reply("Done"))
    with subprocess.Popen(["sh", "-c", "sleep 0.6; touch mine"], cwd=workspace):
        assert agent.run().of(FilesChanged) == []
    assert undoer.move(UndoRequest(undo=True)).changes == {} and os.listdir(workspace) == ["mine"]
    with pytest.raises(NothingToMove):
        undoer.move(UndoRequest(undo=True))


@pytest.mark.extended
def test_an_interrupted_turn_is_checkpointed(agent, model, undoer, workspace):
    model.will(calling(shell("touch one; sleep 300")))
    assert agent.run(timeout=2).of(FilesChanged)[0].files == {"one": "A"}
    assert not undoer.move(UndoRequest(undo=True)).turn.killed and os.listdir(workspace) == []


def test_diff_is_a_patch_that_git_applies(turn, cli, workspace):
    make_repository(workspace, {"text": "a\r\nb\n", "gone": "1", "script": "", "中 文": "1"})
    turn(r"printf 'c' >> text; rm gone; chmod +x script; printf '\0\1' > blob; ln -s text link")
    patch, after = cli("diff").stdout.encode(), snapshot(workspace, {".git"})
    cli("undo")
    subprocess.run(["git", "apply"], input=patch, cwd=workspace, check=True, capture_output=True)
    assert snapshot(workspace, {".git"}) == after


def test_modes_links_empty_folders_and_nested_repositories_are_covered(turn, cli, workspace, kind):
    make_repository(workspace / "nested", {"file": "1"})
    write_files(workspace, {"script": "1"})
    (workspace / "empty").mkdir()
    (workspace / "link").symlink_to("script")
    before = snapshot(workspace)
    turn("echo 2 > nested/file; chmod 700 script; rmdir empty; ln -sf nested link", sandbox=kind)
    after = snapshot(workspace)
    assert "+++ b/nested/file" in cli("diff").stdout
    assert cli("undo").code == 0 and snapshot(workspace) == before
    assert cli("redo").code == 0 and snapshot(workspace) == after


def test_what_is_left_out_is_named_once_and_never_touched(turn, undoer, workspace):
    write_files(workspace, {"logs/today": "1", "node_modules/a": "1", "env/pyvenv.cfg": ""})
    with open(workspace / "big", "wb") as file:
        file.truncate(2**30 + 1)
    first = turn("rm big logs/today node_modules/a; mkdir .venv")
    (notice,) = first.of(Notice)
    assert all(name in notice.text for name in ("big (oversized)", "env", "node_modules"))
    assert set(first.of(FilesChanged)[0].unsaved) == {"big", ".venv"}
    moved = undoer.move(UndoRequest(undo=True))
    assert list(moved.changes) == [b"logs/today"] and set(moved.left) == {b"big", b".venv"}
    assert turn("true").of(Notice) == []


def test_a_turn_cannot_put_saved_files_beyond_undo(turn, undoer, workspace):
    write_files(workspace, {"src/a": "1", "grows": "1"})
    before = snapshot(workspace)
    turn("touch src/pyvenv.cfg src/CACHEDIR.TAG; rm src/a; truncate -s 20M grows")
    undoer.move(UndoRequest(undo=True))
    assert snapshot(workspace) == before


def test_old_checkpoints_are_collected_under_the_cap(turn, undoer, home, workspace):
    for number in range(8):
        turn(f"head -c 900000 /dev/urandom > data; echo {number} > n", checkpoint_total_mb=4)
    (store,) = home.checkpoints.iterdir()
    assert pack_bytes(store / "git") <= 4 * 2**20
    undoer.move(UndoRequest(undo=True))
    assert (workspace / "n").read_text() == "6\n"


def test_without_a_checkpoint_nothing_is_changed(agent, model, home, workspace):
    home.state.mkdir()
    home.checkpoints.write_text("in the way")
    model.will(calling(shell("touch a")), calling(shell("touch a")), "Done")
    failed = agent.run()
    assert "Cannot take a checkpoint" in failed.result.error and failed.of(ToolStarted)
    assert os.listdir(workspace) == []
    assert agent.run(checkpoints=False).result.status == "done"


def test_checkpoints_in_a_newer_format_are_refused(turn, undoer, home):
    turn("touch a")
    (journal,) = home.checkpoints.glob("*/turns.json")
    journal.write_text(journal.read_text().replace('"version":2', '"version":3'))
    with pytest.raises(UsageError, match="Upgrade"):
        undoer.move(UndoRequest(undo=True))


def test_files_that_the_host_may_run_are_flagged(turn):
    flagged = [".envrc", ".husky/pre-push", ".kimi-agent/config.toml", "a/.git", "hooks/pre-commit"]
    others = ["src/hooks/useThing.ts", "main.py"]
    command = "; ".join(f"mkdir -p $(dirname {name}); touch {name}" for name in flagged + others)
    assert sorted(turn(command).of(FilesChanged)[0].flagged) == flagged


def test_undo_works_when_the_turn_broke_the_projects_settings(agent, model, cli, workspace):
    model.will(calling(shell("mkdir .kimi-agent; echo '[' > .kimi-agent/config.toml")), "Done")
    agent.run()
    assert cli("undo").code == 0 and os.listdir(workspace) == []


def test_a_file_replaced_by_a_huge_one_comes_back_once_that_is_gone(agent, model, cli, workspace):
    write_files(workspace, {"data": "small"})
    model.will(calling(shell("truncate -s 2G data")), "Done")
    agent.run()
    (workspace / "data").unlink()
    assert cli("undo").code == 0 and (workspace / "data").read_text() == "small"
