import json
import resource
import stat

import pytest

from agent.context.request import INTERRUPTED, NOT_RUN
from agent.errors import UsageError
from agent.storage.log import SessionLog
from agent.storage.records import Note
from rigs.script import call, calling
from tests.harness import (
    UNSANDBOXED,
    assert_each_extends_the_last,
    running,
    tool_replies,
    unique_sleep,
    wait_until,
)


def load(path):
    log = SessionLog.open(path)
    log.close()
    return log


def test_log_is_versioned_owner_only_and_only_grows(agent, model, home):
    model.will("1", "2")
    agent.run()
    first = agent.log_path.read_bytes()
    agent.run(again=True)
    assert agent.log_path.read_bytes().startswith(first)
    assert json.loads(first.splitlines()[0])["version"] == 1
    paths = [agent.log_path, agent.log_path.parent, home.sessions]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o600, 0o700, 0o700]


@pytest.mark.extended
def test_killed_during_the_second_call_each_gets_one_result_and_none_reruns(cli, model, workspace):
    sleep = unique_sleep()
    commands = ["echo 1 >> ran; echo first", f"echo 2 >> ran; {sleep}", "echo 3 >> ran"]
    model.will(calling(*(call("shell", command=command) for command in commands)), "Done")
    process = cli.start("run", "Go", *cli.endpoint, *UNSANDBOXED)
    wait_until(lambda: running(sleep))

    second_writer = cli.run("More", "--continue")
    assert second_writer.code == 2 and "in use by another" in second_writer.stderr

    process.kill()
    process.wait()
    assert cli.run("--continue").code == 0
    assert tool_replies(model.requests[1]) == ["first", INTERRUPTED, NOT_RUN]
    assert (workspace / "ran").read_text() == "1\n2\n"
    assert_each_extends_the_last(model.requests)


def test_log_cut_at_any_byte_keeps_every_complete_record(agent, model, tmp_path):
    model.will(calling(call("shell", command="echo 你好")), "Done")
    agent.run()
    data, whole = agent.log_path.read_bytes(), load(agent.log_path).records
    path = tmp_path / "cut.jsonl"
    for length in range(data.index(b"\n"), len(data)):
        path.write_bytes(data[:length])
        complete = data[: length + 1].count(b"\n") - 1
        log = SessionLog.open(path)
        log.append(Note("after the cut"))
        log.close()
        assert load(path).records == [*whole[:complete], Note("after the cut")]


def test_cut_log_resumes_appends_and_resumes_again(agent, model):
    model.will(calling(call("shell", command="echo lost")), "Done", "Second", "Third")
    agent.run()
    data = agent.log_path.read_bytes()
    agent.log_path.write_bytes(data[: data.index(b'"call_result"') + 20])
    assert "cut or damaged record" in agent.run(again=True).events[0].text
    assert agent.run(again=True).result.text == "Third"
    assert tool_replies(model.requests[-1]) == [INTERRUPTED]
    assert_each_extends_the_last(model.requests[2:])


def test_log_that_cannot_grow_is_an_error_and_stays_resumable(cli, model):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (16_000, 16_000))

    model.will(calling(call("shell", command="seq 5000")), "Done")
    env = {"PYTHONDONTWRITEBYTECODE": "1"}
    finished = cli.run("Go", "--json", preexec_fn=limit_file_size, env=env)
    assert finished.code == 2 and "Free some space" in finished.result["error"]
    assert cli.run("--continue").stdout == "Done\n"


@pytest.mark.parametrize(
    ("header", "message"),
    [(b'{"type": "session", "version": 2}\n', "Upgrade"), (b"\xff\n", "damaged"), (b"", "damaged")],
)
def test_unreadable_log_is_refused_and_left_as_it_is(agent, model, header, message):
    model.will("Done")
    agent.run()
    agent.log_path.write_bytes(header)
    with pytest.raises(UsageError, match=message):
        agent.run(again=True)
    assert agent.log_path.read_bytes() == header
