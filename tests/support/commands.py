"""Fixtures that save most commands, daemons and workers the time that their imports take."""

import contextlib
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.harness import Command, stop_faultless_daemon, wait_until

_HERE = Path(__file__).parent


def _start_up_variables(env):
    """Those that Python and our libraries read once, as they start."""
    prefixes = ("PATH", "PYTHON", "LANG", "LC_", "TZ", "TMPDIR", "GIT_PYTHON_")
    return {name: value for name, value in env.items() if name.startswith(prefixes)}


class ForkedCommand(Command):
    """Forks a command that a test only waits for.

    It starts a new process for `start`, for another `program`, for other start-up variables, and
    for any option but `cwd` and `env`.
    """

    def __init__(self, model, workspace, fork_server):
        super().__init__(model, workspace)
        self._plain_program = list(self.program)
        self._client, self._variables = fork_server

    def __call__(self, *arguments, stdin=b"", timeout=90, **options):
        variables = _start_up_variables({**os.environ, **(options.get("env") or {})})
        starts_alike = self.program == self._plain_program and variables == self._variables
        if starts_alike and options.keys() <= {"cwd", "env"}:
            options["program"] = [*self._client, "agent"]
        return super().__call__(*arguments, stdin=stdin, timeout=timeout, **options)


@contextlib.contextmanager
def serving_forks(*further_modules):
    """Gives the client's command line, and the variables that the server started with."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # Under /tmp, since a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="kf", dir="/tmp") as folder:
        with socket.create_server(f"{folder}/socket", family=socket.AF_UNIX) as listener:
            command = [sys.executable, "-P", _HERE / "fork_server.py", str(listener.fileno())]
            server = subprocess.Popen(
                [*command, *further_modules], pass_fds=[listener.fileno()], **pipes
            )
        with server:
            client = [sys.executable, "-I", "-S", _HERE / "fork_client.py", f"{folder}/socket"]
            yield client, _start_up_variables(os.environ)
            _, errors = server.communicate()  # It ends when its input does.
    assert errors == b"", errors.decode()


@pytest.fixture(scope="session")
def fork_server():
    with serving_forks() as server:
        yield server


@pytest.fixture
def forked_program(fork_server, tmp_path):
    """A folder for the PATH, whose `kimi-agent` forks."""
    (folder := tmp_path / "forked").mkdir()
    command = shlex.join(map(str, [*fork_server[0], "agent"]))
    (folder / "kimi-agent").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (folder / "kimi-agent").chmod(0o755)
    return folder


@pytest.fixture
def forked_daemon(fork_server, home):
    """A running daemon, for tests of sessions. Tests of its processes take `daemon`."""
    command = [*fork_server[0], "agent.daemon"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, cwd="/") as process:
        try:
            wait_until(home.socket.exists)
            yield
            stop_faultless_daemon(home)
        finally:
            process.kill()


@pytest.fixture
def cli(model, workspace, fork_server):
    command = ForkedCommand(model, workspace, fork_server)
    yield command
    command.end_all()
