"""Runs the agent's programs in forks of a process that has already imported them.

Importing takes most of a short command's time. A fork has its own arguments, folder, environment
and streams, and ends as Python does. `fork_client.py` stands in for it as the test's child.
"""

import asyncio
import contextlib
import gc
import importlib
import marshal
import os
import runpy
import signal
import socket
import sys
import threading

from agent.cli.main import make_app
from agent.daemon.worker.preload import preload as preload_worker

_MODULES = (
    "agent.fix.batch.runner",
    "agent.fix.command",
    "anyio._backends._asyncio",
    "git",
    "httpcore",
)


def preload(further_modules):
    preload_worker()
    for name in (*_MODULES, *further_modules):
        importlib.import_module(name)
    make_app()
    gc.freeze()  # Or each fork would copy every page as it collects garbage.


def fork_workers(client):
    """Has a daemon that was forked here get its workers from here too."""
    start, worker = asyncio.create_subprocess_exec, (sys.executable, "-P", "-m", "agent.worker")

    def start_worker(*command, **options):
        assert command[: len(worker)] == worker
        return start(*client, *command[len(worker) - 1 :], **options)

    asyncio.create_subprocess_exec = start_worker


def accept_in_a_fork(listener):
    """Returns only in a fork, with the connection that the fork is to serve."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        client, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return client
        client.close()


def watch(command, client):
    """Relays signals and the exit code, and kills the command if the client goes first."""

    def relay():
        with contextlib.suppress(ProcessLookupError):
            while number := client.recv(1):
                os.kill(command, number[0])
            os.kill(command, signal.SIGKILL)

    threading.Thread(target=relay, daemon=True).start()
    client.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(command, 0)[1]))


def main():
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    preload(sys.argv[2:])
    listener = socket.socket(fileno=int(sys.argv[1]))
    address = listener.getsockname()
    client = accept_in_a_fork(listener)
    _, streams, _, _ = socket.recv_fds(client, 1, 3)
    with client.makefile("rb") as request:
        module, arguments, folder, environment = marshal.load(request)
    if command := os.fork():
        try:
            watch(command, client)
        finally:
            os._exit(0)
    client.close()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environb.update(environment)
    sys.argv[1:] = arguments
    if module == "agent.daemon":
        script = os.path.join(os.path.dirname(__file__), "fork_client.py")
        fork_workers([sys.executable, "-I", "-S", script, address])
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
