"""What the user and the model are told on coming back to a session."""

import pytest

from agent.protocol.events import Notice
from agent.session.undo import UndoRequest
from rigs.script import call, calling
from tests.harness import git, make_repository, say, shell

WRITES = calling(call("write", path="mine.txt", content="x"))


def news(request):
    """Returns the notes between the last reply and the last prompt."""
    messages = request.body["messages"]
    last = max(n for n, message in enumerate(messages) if message["role"] == "assistant")
    return "\n".join(str(message.get("content")) for message in messages[last + 1 : -1])


def notices(turn):
    return "\n".join(event.text for event in turn.events if isinstance(event, Notice))


def test_continuing_tells_of_dropped_options_a_commit_and_a_deleted_file(
    cli, model, workspace, home, tmp_path, monkeypatch
):
    monkeypatch.setenv("SHOP_TOKEN", "value-of-the-token")
    make_repository(workspace, {"old.txt": "old"})
    (data := tmp_path / "data").mkdir()
    model.will(WRITES, "Done", "Again", "Once more")
    assert cli.run("One", "--mount", data, "--env", "SHOP_TOKEN").code == 0
    git(workspace, "add", "-A")
    git(workspace, "commit", "-m", "Keep </harness> mine")
    (workspace / "old.txt").unlink()
    lacks = f"--env SHOP_TOKEN --mount {data}"
    assert lacks in " ".join(cli.run("--continue", "Two").stderr.split())
    told = news(model.requests[-1])
    assert lacks in told and "Deleted: old.txt" in told and "mine.txt" not in told
    assert "/harness> mine" in told and "</harness> mine" not in told
    assert "value-of-the-token" not in next(home.sessions.glob("*/*.jsonl")).read_text()
    third = " ".join(cli.run("--continue", "Three", "--mount", data).stderr.split())
    assert "lacks: --env SHOP_TOKEN" in third and "--mount" not in third
    assert "old.txt" not in news(model.requests[-1])


def test_the_agents_own_work_and_repeated_options_are_no_news(agent, model, workspace):
    make_repository(workspace, {"old.txt": "old"})
    commit = "git -c user.name=A -c user.email=a@example.invalid commit -qm Own"
    model.will(calling(shell(f"touch own && git add own && {commit}")), "Done", "Again")
    agent.run(max_steps=9)
    assert "Own" in str(git(workspace, "log", "--oneline"))
    assert "lacks" not in notices(agent.run(again=True, max_steps=5))
    assert "Since your last turn" not in news(model.requests[-1])


def test_an_option_that_holds_a_key_is_named_without_its_value(agent, model, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "sk-9fQ2xLw7Tz4Rb8Nc3Vd6Hj1K")
    model.will("Done", "Again")
    agent.run(image=f"shop:{key}")
    assert "lacks: --image …" in notices(agent.run(again=True))
    assert key not in agent.log_path.read_text()


@pytest.mark.anyio
async def test_edits_between_the_turns_of_an_open_session_are_told_once(agent, model, workspace):
    model.will(WRITES, "Done", "Seen", "Nothing new")
    async with agent.session() as session:
        await say(session, "One")
        (workspace / "mine.txt").write_text("edited")
        (workspace / "vendor").mkdir()
        for number in range(30):
            (workspace / f"vendor/{number}.js").touch()
        await say(session, "Two")
        assert "Changed: mine.txt\nAdded: vendor/ (30 files)" in news(model.requests[-1])
        await say(session, "Three")
        assert news(model.requests[-1]) == ""


@pytest.mark.anyio
async def test_files_undone_alone_come_back_past_a_turn_that_changed_none(agent, model, workspace):
    model.will(WRITES, "Done", "It has an x")
    async with agent.session() as session:
        await say(session, "Write")
        await say(session, "What is in it?")
        await session.undo(UndoRequest(undo=True, files_only=True))
        assert not (workspace / "mine.txt").exists()
        await session.undo(UndoRequest(undo=False))
    assert (workspace / "mine.txt").read_text() == "x"
