"""Installs a program into a virtual environment of its own, once."""

import contextlib
import fcntl
import hashlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path


@contextlib.contextmanager
def installed(
    name: str,
    folder: Path,
    pins: list[str],
    steps: dict[str, list[str]],
    progress: Callable[[str], None],
) -> Iterator[Path]:
    """Yields the environment in `folder`, locked. It is made anew whenever `pins` change.

    `steps` holds each step's description, and its arguments for `pip install`.
    """
    venv = folder.resolve() / "venv"
    python, stamp = venv / "bin" / "python", venv / "installed"
    wanted = hashlib.sha256(repr((sys.version_info[:2], pins)).encode()).hexdigest()
    make = [sys.executable, "-m", "venv", "--clear", str(venv)]
    pip = [str(python), "-I", "-m", "pip", "install", "--no-compile"]
    commands = {f"Making an environment for {name}": make}
    commands |= {step: [*pip, *arguments] for step, arguments in steps.items()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                progress(f"Waiting for another process that is setting up {name}")
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not (python.exists() and stamp.exists() and stamp.read_text() == wanted):
                for step, command in commands.items():
                    progress(step)
                    _run(step, command, folder / "install.log")
                stamp.write_text(wanted)
            yield venv
    except OSError as error:
        raise RuntimeError(
            f"Cannot set up {name} in {folder}: {error}\n"
            "Check that the folder is writable and that the disk has room."
        ) from error


def _run(step: str, command: list[str], log: Path) -> None:
    with log.open("w") as output:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, check=False
        )
    if result.returncode:
        cause = "\n".join(log.read_text(errors="replace").strip().splitlines()[-5:])
        raise RuntimeError(
            f"{step} failed:\n{cause}\n"
            f"Check the network and the free disk space, then try again. The log is {log}."
        )
