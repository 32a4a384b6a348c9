"""Runs git on the host. No other module imports GitPython, which loads on first use."""

import asyncio
import contextlib
import functools
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agent.errors import UsageError
from agent.workspace.host_path import find_on_host, program_path
from agent.workspace.owner import other_owner

# The user's repository is untrusted here: whatever it configures to run stays off.
_RUN_NOTHING = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0")
_GITPYTHONS_GIT = "GIT_PYTHON_GIT_EXECUTABLE"
_NO_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
# These hold the user's way of reaching remotes and their own settings.
_KEPT_VARIABLES = ("GIT_SSH", "GIT_ASKPASS", "GIT_SSL_", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")


class GitFailed(Exception):
    """Git exited with an error, or took too long."""


@dataclass(frozen=True)
class HostGit:
    """Runs git's plumbing on one git folder. No command given to it should touch a working tree."""

    folder: Path
    private: bool = False
    """The folder is ours, so not even the user's own settings should affect it."""
    as_owner: bool = False
    """When root works in another user's repository, what git writes should stay that user's."""
    env: Mapping[str, str] = field(default_factory=dict)

    def run(self, *arguments: str, stdin: bytes = b"", timeout: float | None = None) -> bytes:
        status, output, errors = self.attempt(*arguments, stdin=stdin, timeout=timeout)
        if status:
            raise GitFailed(errors.strip() or f"git {arguments[0]} exited with {status}")
        return output

    def text(self, *arguments: str, stdin: bytes = b"") -> str:
        return os.fsdecode(self.run(*arguments, stdin=stdin)).strip()

    def attempt(
        self, *arguments: str, stdin: bytes = b"", timeout: float | None = None
    ) -> tuple[int, bytes, str]:
        # Not through GitPython, whose import would hold up a session's first request by 45 ms.
        command, folder, options = self._prepare(arguments)
        env = os.environ | {"PATH": program_path(), "LANGUAGE": "C", "LC_ALL": "C"}
        options |= {"cwd": folder, "env": env, "input": stdin, "timeout": timeout}
        try:
            done = subprocess.run(command, capture_output=True, check=False, **options)
        except subprocess.TimeoutExpired:
            raise GitFailed(f"git {arguments[0]} took more than {timeout:g} s") from None
        return done.returncode, done.stdout, done.stderr.decode(errors="replace")

    async def attempt_interruptibly(
        self, *arguments: str, stdin: bytes = b"", timeout: float
    ) -> tuple[int, bytes, str]:
        handle = self.start(*arguments)
        return await finished(handle.proc, "git", stdin, timeout)

    def start(self, *arguments: str) -> Any:
        """Starts git with pipes for all three streams, and returns GitPython's handle on it."""
        command, folder, options = self._prepare(arguments)
        env, runner = {"PATH": program_path()}, _gitpython().Git(folder)
        return runner.execute(command, env=env, istream=subprocess.PIPE, as_process=True, **options)

    def _prepare(self, arguments: tuple[str, ...]) -> tuple[list[str], Path, dict[str, Any]]:
        _find_git()
        inherited = [
            f"-u{name}"
            for name in os.environ
            if name.startswith("GIT_") and not name.startswith(_KEPT_VARIABLES)
        ]
        env = {
            "GIT_DIR": str(self.folder),
            "GIT_ALLOW_PROTOCOL": "none",  # A partial clone would otherwise fetch what it lacks.
            "GIT_TERMINAL_PROMPT": "0",
            **(_NO_CONFIG if self.private else {}),
            **self.env,
        }
        command = ["env", *inherited, *(f"{name}={value}" for name, value in env.items()), "git"]
        command += [word for setting in _RUN_NOTHING for word in ("-c", setting)]
        folder = self.folder if self.folder.is_dir() else Path(tempfile.gettempdir())
        owner = other_owner(folder) if self.as_owner else None
        user = {"user": owner.uid, "group": owner.gid, "extra_groups": []} if owner else {}
        # A session of its own, so that Ctrl-C cannot cut a write short.
        return [*command, *arguments], folder, {"start_new_session": True, **user}


@functools.cache
def _find_git() -> str:
    if not (program := find_on_host("git")):
        raise UsageError(
            "git is not installed on this machine. Install it: `fix` and commits need it, "
            "and so does any turn unless `checkpoints` is set to false."
        )
    return program


@functools.cache
def _gitpython() -> Any:
    # Importing it runs git, which it would look for on all of PATH.
    os.environ[_GITPYTHONS_GIT] = _find_git()
    try:
        import git
    finally:
        os.environ.pop(_GITPYTHONS_GIT, None)
    return git


async def finished(
    process: "subprocess.Popen[bytes]", name: str, stdin: bytes, timeout: float
) -> tuple[int, bytes, str]:
    """Waits for a process that leads a session. A timeout or an interruption ends them all."""
    try:
        output, errors = await asyncio.to_thread(process.communicate, stdin, timeout)
    except subprocess.TimeoutExpired:
        raise GitFailed(f"{name} took more than {timeout:g} s") from None
    finally:
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGTERM)  # Git removes its lock files on this one.
                await asyncio.to_thread(process.wait, 2)
    return process.returncode, output, errors.decode(errors="replace")
