"""The folder for a fix's files. An earlier run's are moved, never deleted."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from agent.errors import UsageError
from agent.fix.job import EARLIER, PATCH, REPORT, RESULT, UNVERIFIED
from agent.fix.outcome import Outcome
from agent.fix.report import cost_line, write_report
from agent.storage.outputs import OutputFile
from agent.storage.paths import Home
from agent.text.escaping import well_formed

# The result comes last, since it vouches for the others.
_FILES = (PATCH, UNVERIFIED, REPORT, RESULT)


class ResultFolder:
    def __init__(self, home: Home, path: Path) -> None:
        self.path = path
        self._files = {name: OutputFile(home, "fix", path / name, "--out") for name in _FILES}

    def check(self) -> None:
        for output in self._files.values():
            output.check(_matches_its_result)

    def prepare(self, also: Sequence[str] = ()) -> str | None:
        self.check()
        return self.clear(also)

    def clear(self, also: Sequence[str] = ()) -> str | None:
        """Moves an earlier run's files away. Returns a note, if anything moved."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()
            names = [name for name in (*_FILES, *also) if os.path.lexists(self.path / name)]
            if not names:
                return None
            earlier = self._new_earlier_folder()
            for name in names:
                (self.path / name).rename(earlier / name)
        except OSError as error:
            raise UsageError(
                f"Cannot write to {self.path}: {error.strerror}. Correct --out."
            ) from None
        return well_formed(f"Moved the earlier {', '.join(names)} to {earlier}.")

    def save_patch(self, patch: bytes, is_verified: bool = True) -> None:
        self._files[PATCH if is_verified else UNVERIFIED].write(patch)

    def save_result(
        self,
        outcome: Outcome,
        patch: bytes = b"",
        issue: str | None = None,
        outputs: dict[str, str] | None = None,
    ) -> None:
        outcome.out = well_formed(str(self.path))
        self._files[REPORT].write(write_report(outcome, patch, issue, outputs or {}).encode())
        self._files[RESULT].write(msgspec.json.format(msgspec.json.encode(outcome)) + b"\n")

    def _new_earlier_folder(self) -> Path:
        (self.path / EARLIER).mkdir(exist_ok=True)
        numbers = itertools.count(1)
        while True:
            with contextlib.suppress(FileExistsError):
                (folder := self.path / EARLIER / str(next(numbers))).mkdir()
                return folder


def _matches_its_result(path: Path) -> bool:
    outcome = msgspec.json.decode(path.with_name(RESULT).read_bytes(), type=Outcome)
    if path.name in (PATCH, UNVERIFIED):
        files = outcome.files if path.name == PATCH else outcome.unverified_files
        return bool(files) and path.read_bytes().startswith(b"diff --git ")
    if path.name == REPORT:
        return path.read_bytes().endswith(f"## Cost\n\n{cost_line(outcome)}\n".encode())
    return bool(outcome.out)
