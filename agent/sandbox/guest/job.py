"""Starts one command, collects its output, and ends it."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import signal
import tempfile
import time
from typing import Any

from . import descendants
from .capture import OutputCapture
from .frames import Refused
from .terminal import PseudoTerminal

_STAGES_FD = 87
_STARTUP_FD = 88
_SCRIPT_FD = 89
# Such a command would find its own text among its shell's arguments, so bash reads it as a script.
# Others are not run that way, since bash then begins its messages with the script's name.
_LOOKS_AT_PROCESSES = re.compile(r"\b(pgrep|pkill|pidwait|ps|pstree|cmdline)\b")
# Reports the exit code of each stage of the last pipeline. `pipefail` would do it too, but
# changes what commands mean: `git log | head -1 && make` would stop at the SIGPIPE.
_BASH_STARTUP = (
    f"unset BASH_ENV; exec {_STARTUP_FD}<&-\n"
    f"trap '{{ echo \"${{PIPESTATUS[*]}}\" >&{_STAGES_FD}; }} 2>/dev/null' EXIT\n"
).encode()


class Job:
    """One command, in a session of its own."""

    def __init__(
        self,
        number: int,
        argv: list[str],
        env: dict[str, str],
        stdin: bytes | int | PseudoTerminal,
        capture: OutputCapture,
        stdout: int | None = None,
    ) -> None:
        """Starts the command. `stdin` is content, a descriptor, or a terminal for the output too.

        Descriptors are closed here.
        """
        self.number = number
        is_script = argv[:3] == ["bash", "-c", "--"]
        self.command = argv[3] if is_script else " ".join(argv)
        self.terminal = stdin if isinstance(stdin, PseudoTerminal) else None
        self.in_background = False
        self.exit_code: int | None = None
        self.stopped = False
        self.output_open = True
        self.capture = capture
        self._stages: list[int] = []
        self._started = time.monotonic()
        self._ended: float | None = None
        self._wanted = True
        if isinstance(stdin, PseudoTerminal):
            # bash opens it again as it starts, which makes it the session's controlling terminal.
            self.output_fd, output, stdin = stdin.ours, os.dup(stdin.theirs), os.dup(stdin.theirs)
        else:
            self.output_fd, output = os.pipe()
        self._stages_fd, stages = os.pipe()
        descriptors = [(stdout or output, 1), (output, 2), (stages, _STAGES_FD)]
        env = {**env, descendants.JOB_VARIABLE: str(number)}
        try:
            descriptors.append((stdin if isinstance(stdin, int) else _open_input(stdin), 0))
            if argv[0] == "bash":
                descriptors.append((_open_input(_BASH_STARTUP), _STARTUP_FD))
                env["BASH_ENV"] = f"/dev/fd/{_STARTUP_FD}"
            if is_script and _LOOKS_AT_PROCESSES.search(self.command) and "\0" not in self.command:
                script = os.fsencode(f"BASH_ARGV0=bash; {self.command}")
                descriptors.append((_open_input(script), _SCRIPT_FD))
                argv = ["bash", f"/dev/fd/{_SCRIPT_FD}"]
            self.pid = _spawn_session(
                argv,
                env,
                file_actions=[(os.POSIX_SPAWN_DUP2, ours, its) for ours, its in descriptors],
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT),
            )
        except (OSError, ValueError) as error:
            os.close(self.output_fd)
            os.close(self._stages_fd)
            self._release_terminal()
            raise _explain(error, argv[0]) from None
        finally:
            for descriptor in {ours for ours, _ in descriptors}:
                os.close(descriptor)
        os.set_blocking(self.output_fd, False)
        os.set_blocking(self._stages_fd, False)

    @property
    def open_terminal(self) -> PseudoTerminal | None:
        return self.terminal if self.exit_code is None and self.output_open else None

    def pump(self) -> bool:
        """Reads one block of output, and returns whether there was any."""
        try:
            data = os.read(self.output_fd, 2**16)
        except BlockingIOError:
            return False
        except OSError:  # That is how a terminal says that its other end has closed.
            data = b""
        if self.terminal:
            self.terminal.note_read(len(data))
        self.output_open = bool(data)
        if self._wanted:
            self.capture.add(data)
        return bool(data)

    def drain(self) -> None:
        # Bounded, because a child that lives on may never stop writing.
        for _ in range(32):
            if not (self.output_open and self.pump()):
                break

    def on_exit(self, status: int) -> None:
        self._ended = time.monotonic()
        signalled = os.WIFSIGNALED(status)
        self.exit_code = 128 + os.WTERMSIG(status) if signalled else os.WEXITSTATUS(status)
        if self.stopped:
            self.kill()
        self.drain()
        with contextlib.suppress(BlockingIOError, ValueError):
            self._stages = [int(code) for code in os.read(self._stages_fd, 4096).split()]
        os.close(self._stages_fd)
        self._release_terminal()

    def _release_terminal(self) -> None:
        if self.terminal:
            os.close(self.terminal.theirs)

    def terminate(self) -> None:
        self.stopped = True
        self._signal_group(signal.SIGTERM, descendants.of_job(self.pid, self.number))

    def kill(self) -> None:
        descendants.kill_all(lambda: descendants.of_job(self.pid, self.number))
        self._signal_group(signal.SIGKILL, [])

    def _signal_group(self, number: int, members: list[int]) -> None:
        # Without /proc, the process group is all there is to go by.
        alive = self.exit_code is None or self.output_open
        if members:
            descendants.send(members, number)
        elif alive:
            descendants.send([-self.pid], number)

    def discard_output(self) -> None:
        """Drops all further output.

        It is still read, so that background children get no SIGPIPE.
        """
        self._wanted = False

    def state(self) -> dict[str, Any]:
        return {
            "exit_code": self.exit_code,
            "stages": self._stages,
            "stopped": self.stopped,
            "seconds": (self._ended or time.monotonic()) - self._started,
        }

    def report(self) -> tuple[dict[str, Any], bytes]:
        facts, output = self.capture.take()
        return {**facts, **self.state()}, output


def _spawn_session(argv: list[str], env: dict[str, str], **options: Any) -> int:
    try:
        return os.posix_spawnp(argv[0], argv, env, setsid=True, **options)
    except NotImplementedError:  # Built against an old glibc, as conda's Python is.
        if not shutil.which(argv[0]):
            raise OSError(errno.ENOENT, argv[0]) from None
        return os.posix_spawnp("setsid", ["setsid", *argv], env, **options)


def _open_input(content: bytes) -> int:
    if not content:
        return os.open(os.devnull, os.O_RDONLY)
    if len(content) <= 4096:  # Fits any pipe's buffer, and needs no disk.
        reader, writer = os.pipe()
        os.write(writer, content)
        os.close(writer)
        return reader
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        return os.dup(file.fileno())


def _explain(error: OSError | ValueError, program: str) -> Refused:
    if isinstance(error, ValueError):
        return Refused("invalid", "A command cannot contain a NUL character. Write it as \\0.")
    if error.errno == errno.ENOENT:
        return Refused("no_program", program)
    if error.errno == errno.E2BIG:
        return Refused("invalid", "The command is too long. Write it to a file and run that.")
    if error.errno == errno.EAGAIN:
        return Refused("exhausted", "The sandbox has reached its limit on processes.")
    return Refused("failed", f"Cannot start {program}: {error.strerror}.")
