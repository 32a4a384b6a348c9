"""What a confined child can and cannot do, to files, a server and a process of the test's own."""

import asyncio
import json
import socket
import subprocess
import sys

import psutil
import pytest

from agent.sandbox.confined.launch import ChildFailed, run_child

CHILD = "tests.support.confined_child"


def ask(task, seconds=30, most_bytes=2**16):
    return asyncio.run(run_child(CHILD, [json.dumps(task).encode()], seconds, most_bytes))


@pytest.fixture
def attempts(tmp_path):
    """Runs each attempt in a child, and returns the names of those that worked."""
    for name in ("private", "fonts"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text("kept")
    bystander = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    with bystander, socket.create_server(("127.0.0.1", 0)) as server:
        places = {"folder": str(tmp_path), "port": server.getsockname()[1], "pid": bystander.pid}
        yield lambda **task: json.loads(ask({"do": "attempts", **places, **task}))
        bystander.kill()


def test_every_attempt_works_without_confinement(attempts):
    assert all(attempts(confined=False).values())


def test_a_confined_child_reaches_no_file_socket_or_process(attempts, tmp_path):
    assert [name for name, worked in attempts(confined=True).items() if worked] == []
    assert sorted(path.read_text() for path in tmp_path.glob("*/file")) == ["kept", "kept"]


def test_a_readable_folder_opens_nothing_else(attempts, tmp_path):
    results = attempts(confined=True, readable=[str(tmp_path / "fonts")])
    worked = {name for name, worked in results.items() if worked}
    # The first two are open only where the kernel has Landlock.
    assert worked in ({"read a font", "look at a path"}, {"read a font"}, set())
    assert sorted(path.read_text() for path in tmp_path.glob("*/file")) == ["kept", "kept"]


def test_it_gets_no_variable_and_no_module_of_the_workspace(monkeypatch, tmp_path):
    monkeypatch.setenv("MOONSHOT_API_KEY", "made-up")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    surroundings = ask({"do": "surroundings"}).decode()
    assert "site-packages" in surroundings
    assert "MOONSHOT" not in surroundings and str(tmp_path) not in surroundings


@pytest.mark.parametrize(
    ("task", "seconds", "error"),
    [("spin", 0.5, TimeoutError), ("flood", 30, ChildFailed), ("hoard", 30, ChildFailed)],
)
def test_a_child_that_passes_a_limit_is_ended(task, seconds, error):
    with pytest.raises(error):
        ask({"do": task}, seconds)
    assert [child for child in psutil.Process().children() if CHILD in child.cmdline()] == []
