"""Where a trial runs the real command, and what is measured of it."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

from rigs.script import Call, calling
from rigs.scripted_model import ScriptedModel

MIB = 2**20
_FILES_PER_FOLDER = 1000


class Ending(NamedTuple):
    said: str
    """The end of what the command printed, and of its last request to the model."""
    seconds: float
    cpu_seconds: float
    megabytes: float

    def noting(self, fact: str) -> "Ending":
        """Adds something that the trial saw for itself."""
        return self._replace(said=f"[{fact}] {self.said}")


class Place:
    """A workspace, a home and a scripted model."""

    def __init__(self, folder: Path, model: ScriptedModel) -> None:
        self.folder, self.workspace, self.model = folder, folder / "project", model
        self.workspace.mkdir()
        self.sandbox = "none"
        self.environment = {
            **{name: os.environ[name] for name in ("PATH", "DOCKER_HOST") if name in os.environ},
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "KIMI_AGENT_HOME": str(folder / "home"),
            "HOME": str(folder),
        }
        self.program = [sys.executable, "-P", "-m", "agent"]

    def set(self, **settings: object) -> None:
        self.environment |= {f"KIMI_AGENT_{name.upper()}": str(v) for name, v in settings.items()}

    def scale(self, module: str, constant: str, value: int) -> None:
        """Lowers a fixed limit of time, which would take hours to try at its real figure."""
        lowering = f"import {module} as m; assert m.{constant}; m.{constant} = {value}"
        self.program = [sys.executable, "-P", "-c", f"{lowering}; import agent.__main__"]

    def write(self, name: str, blocks: Iterable[bytes]) -> Path:
        """Writes a file in blocks, since a child's peak memory starts at this process's."""
        (path := self.workspace / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(blocks)
        return path

    def fill(self, files: int, content: bytes = b"text\n") -> None:
        """Makes files below data/. A folder's files are hard links, which are quicker to make."""
        for start in range(0, files, _FILES_PER_FOLDER):
            first = self.write(f"data/{start // _FILES_PER_FOLDER}/{start}.txt", [content])
            folder = os.open(first.parent, os.O_RDONLY)
            for number in range(start + 1, min(start + _FILES_PER_FOLDER, files)):
                os.link(first.name, f"{number}.txt", src_dir_fd=folder, dst_dir_fd=folder)
            os.close(folder)

    def start(self, *arguments: str, **streams: Any) -> subprocess.Popen[bytes]:
        argv = [*self.program, *arguments]
        return subprocess.Popen(argv, cwd=self.workspace, env=self.environment, **streams)

    def command(self, *arguments: str, stdin: Path = Path(os.devnull)) -> Ending:
        with stdin.open("rb") as given, tempfile.TemporaryFile() as said:
            began = time.monotonic()
            figures = wait_for(self.start(*arguments, stdin=given, stdout=said, stderr=said), began)
            said.seek(max(0, said.tell() - 4000))
            text = " ".join(said.read().decode(errors="replace").split())
        for request in self.model.requests[-1:]:
            text += re.sub(rb'base64,[^"]*', b"", request.raw)[-200_000:].decode(errors="replace")
        return Ending(text, *figures)

    def ask(self, *arguments: str, url: str = "", stdin: Path = Path(os.devnull)) -> Ending:
        options = ["--base-url", url or self.model.url, "--sandbox", self.sandbox, "--mode", "auto"]
        return self.command(*arguments, *options, stdin=stdin)

    def calls(self, *calls: Call, options: Iterable[str] = ()) -> Ending:
        self.model.will(calling(*calls))
        return self.ask("run", "Go", *options)

    def results(self) -> list[Any]:
        """Returns what the calls gave, as the last request holds it."""
        messages = self.model.requests[-1].body["messages"]
        return [message["content"] for message in messages if message["role"] == "tool"]


class Trial(NamedTuple):
    name: str
    run: Callable[[Place], Ending]
    expected: str
    """What the ending must say."""


Rows = dict[str, list[Trial]]
"""Trials by the first cell of their row, up to any bracket."""


def wait_for(process: subprocess.Popen[bytes], began: float) -> tuple[float, float, float]:
    """Returns the process's seconds, CPU seconds and peak megabytes, with its children's."""
    _, process.returncode, usage = os.wait4(process.pid, 0)
    return time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def mebibytes(size: float, piece: bytes = b"x") -> Iterator[bytes]:
    return repeat(piece * (2**16 // len(piece)), int(size * 16))


def calling_once(*calls: Call) -> Callable[[Place], Ending]:
    return lambda place: place.calls(*calls)
