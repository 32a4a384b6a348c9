"""The real program in a terminal: a tmux server of our own."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self


class Tmux:
    def __init__(
        self,
        workspace: Path,
        *arguments: str,
        size: tuple[int, int] = (80, 24),
        program: Sequence[str] = (sys.executable, "-P", "-m", "agent"),
    ) -> None:
        self._folder = tempfile.TemporaryDirectory(dir="/tmp")
        program = [*program, *arguments]
        place = ["-x", str(size[0]), "-y", str(size[1]), "-c", str(workspace)]
        self.command("new-session", "-d", *place, "sh", "-c", '"$@"; sleep 600', "sh", *program)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.command("kill-server")
        self._folder.cleanup()

    def command(self, *arguments: str, stdin: str = "") -> str:
        tmux = ["tmux", "-u", "-f", "/dev/null", "-S", f"{self._folder.name}/socket"]
        done = subprocess.run(
            [*tmux, *arguments], input=stdin.encode(), capture_output=True, check=True
        )
        return done.stdout.decode()

    def type(self, text: str) -> None:
        self.command("send-keys", "-l", "--", text)

    def press(self, *keys: str) -> None:
        self.command("send-keys", *keys)

    def paste(self, text: str) -> None:
        self.command("load-buffer", "-", stdin=text)
        self.command("paste-buffer", "-p")

    def screen(self, colours: bool = False) -> str:
        return self.command("capture-pane", "-p", *["-e"] * colours)

    def wait_for(self, text: str, seconds: float = 60) -> str:
        deadline = time.monotonic() + seconds
        while text not in (screen := self.screen()):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{text!r} never showed in:\n{screen}")
            time.sleep(0.05)
        return screen
