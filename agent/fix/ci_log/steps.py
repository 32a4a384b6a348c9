"""Finds the steps that failed in a log, and keeps what tells why."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from agent.errors import UsageError
from agent.fix.ci_log.lines import raw_lines, shown
from agent.text.escaping import well_formed
from agent.text.user_files import STDIN

MOST_STEPS = 3
MOST_CHARACTERS = 12_000
_BEFORE, _AFTER = 3, 12  # These many lines are kept around an error.
_MOST_SCRIPT_LINES = 200

_ERROR = re.compile(
    r"(?:Error|Exception)(?::|$)|\b(?:FAIL|FAILED|FAILURES?|ERROR|panicked)\b|\berror(?::|\[| TS)"
    r"|^(?:E   |not ok|panic:|Traceback|##\[error\])|^\s*[●✕✖×] |\*\*\*Failed|^\s*\d+ failing"  # noqa: RUF001
)
_STEP_FAILED = re.compile(
    r"##\[error\](?:Process completed with exit code|\S+ exited with code)"
    r"|The command \".*\" (?:failed and )?exited with [1-9]|Exited with code (?:exit status )?[1-9]"
    r"|\W*Error: The command exited with status|Error: Process completed with exit code"
)
_JOB_FAILED = re.compile(r"ERROR: (?:Job failed|script returned exit code)|Finished: FAILURE")
_SCRIPT_ENDED = re.compile(
    r"section_end:\d+:(?:step|build)_script|Running after[_ ]script|Post job cleanup\."
    r"|Uploading artifacts for failed job|Cleaning up (?:project directory|file based|orphan)"
    r"|##\[section\]Finishing|\[Pipeline\] \{ \(Declarative: Post Actions\)"
)
_NOISE = re.compile(
    r"section_(?:start|end):|##\[(?:endgroup|debug)\]|travis_(?:fold|time):|\[Pipeline\] "
)
_GITLAB_PROMPT = "\x1b[32;1m$ "


@dataclass(frozen=True)
class FailedStep:
    command: str
    """What the log says was run, or empty. Anyone may have written it."""
    output: str


@dataclass(frozen=True)
class CiLog:
    steps: tuple[FailedStep, ...]

    @property
    def command(self) -> str:
        return next((step.command for step in self.steps if step.command), "")

    @property
    def text(self) -> str:
        return "\n\n".join(
            f"$ {step.command}\n{step.output}" if step.command else step.output
            for step in self.steps
        )


def read_ci_log(name: str) -> CiLog:
    is_stdin = name == STDIN
    try:
        with open(0 if is_stdin else name, "rb", closefd=not is_stdin) as file:
            steps = _failed_steps(raw_lines("The log" if is_stdin else name, file))
    except OSError as error:
        raise UsageError(
            f"Cannot read the log from {name}: {error.strerror}. --log takes a file."
        ) from None
    if not steps:
        raise UsageError("The log is empty. Give the raw log of the job that failed.")
    return CiLog(tuple(step.summary(MOST_CHARACTERS // len(steps)) for step in steps))


class _Step:
    """One command's output. Only its first errors and its end are held in memory."""

    def __init__(self, command: str = "") -> None:
        self.script = [command] if command else []
        self.failed = False
        self.errors: dict[int, str] = {}
        self.end: deque[tuple[int, str]] = deque(maxlen=400)
        self._count = self._wanted_until = self._held = 0

    def add(self, line: str) -> None:
        if not line or (self.end and self.end[-1][1] == line):
            return
        self._count += 1
        self.end.append((self._count, line))
        if self._held > MOST_CHARACTERS:
            return
        if _ERROR.search(line):
            self._wanted_until = self._count + _AFTER
        if self._count <= self._wanted_until:
            for back in range(min(_BEFORE + 1, len(self.end)), 0, -1):
                number, text = self.end[-back]
                if number not in self.errors:
                    self.errors[number] = text
                    self._held += len(text) + 1

    def summary(self, limit: int) -> FailedStep:
        command = "\n".join(self.script).strip()[: limit // 4]
        room = limit - len(command)
        kept = _fitting(self.errors.items(), room // 2)
        room -= sum(len(line) + 1 for line in kept.values())
        kept |= _fitting((pair for pair in reversed(self.end) if pair[0] not in kept), room)
        lines, last = [], 0
        for number, line in sorted(kept.items()):
            if number > last + 1:
                lines.append(f"[… {number - last - 1:,} lines omitted …]")
            lines.append(line)
            last = number
        return FailedStep(well_formed(command), well_formed("\n".join(lines)))


def _fitting(lines: Iterable[tuple[int, str]], room: int) -> dict[int, str]:
    kept = {}
    for number, line in lines:
        if (room := room - len(line) - 1) < 0:
            break
        kept[number] = line
    return kept


class _Splitter:
    """Cuts a log into steps, by the ways in which CI systems announce a command."""

    def __init__(self) -> None:
        self.failed: list[_Step] = []
        self.step = _Step()
        self.last_of_script: _Step | None = None
        self._prompt = "$ "
        """It starts a command. It is empty where the system has a surer sign."""
        self._header = ""
        """The part of a GitHub step's heading that is being read: `script` or `settings`."""
        self._previous = ""

    def take(self, line: str, raw: str) -> None:
        if self._header:
            self._take_header(line)
        elif not self._starts_step(line, raw):
            self._take_output(line)
        self._previous = line or self._previous

    def finish(self) -> list[_Step]:
        self._begin("")
        return self.failed

    def _starts_step(self, line: str, raw: str) -> bool:
        if line.startswith("##[group]Run "):
            self._begin(line.removeprefix("##[group]Run "))
            self._prompt, self._header = "", "script"
        elif line.startswith("##[section]Starting: "):
            self._begin("")
            self._prompt = ""
        elif self._previous == "Script contents:" or self._previous.startswith("#!/bin/bash -"):
            self._begin(line)  # These are Azure's and CircleCI's.
        elif _GITLAB_PROMPT in raw and line.startswith("$ "):
            self._begin(line[2:].removesuffix(" # collapsed multi-line command"))
            self._prompt = ""
        elif line == "[Pipeline] sh":
            self._prompt = "+ "
        elif self._prompt and line.startswith(self._prompt) and self._previous[:8] != "yarn run":
            self._begin(line[2:].removesuffix(" # collapsed multi-line command"))
        else:
            return False
        return True

    def _take_header(self, line: str) -> None:
        script = self.step.script
        if line == "##[endgroup]":
            self._header = ""
            # The title repeats a script's first line. With no script, it names an action.
            del script[:1]
        elif line.startswith("shell: ") or line in ("with:", "env:"):
            self._header = "settings"
        elif self._header == "script" and len(script) < _MOST_SCRIPT_LINES:
            script.append(line)

    def _take_output(self, line: str) -> None:
        if _SCRIPT_ENDED.match(line):
            self.last_of_script = self.last_of_script or self.step
            self._begin("")
        elif _JOB_FAILED.match(line):
            step, self.last_of_script = self.last_of_script or self.step, None
            if not step.failed:
                step.add(line)
                self._fail(step)
        elif not _NOISE.match(line):
            self.step.add(line.removeprefix("##[group]"))
            if _STEP_FAILED.match(line):
                self._fail(self.step)
                self.step = _Step()

    def _begin(self, command: str) -> None:
        # An action that fails gives no exit code, and only an error as its last words.
        if self.step.end and self.step.end[-1][1].startswith("##[error]"):
            self._fail(self.step)
        self.step = _Step(command)

    def _fail(self, step: _Step) -> None:
        is_repeat = bool(step.script) and any(step.script == other.script for other in self.failed)
        if not step.failed and not is_repeat and len(self.failed) < MOST_STEPS:
            self.failed.append(step)
        step.failed = True


def _failed_steps(lines: Iterable[str]) -> list[_Step]:
    """A log that marks no failure was perhaps cut off, so its last step with errors is taken."""
    splitter = _Splitter()
    with_errors: _Step | None = None
    with_output: _Step | None = None
    for raw in lines:
        for line in shown(raw):
            splitter.take(line, raw)
        step = splitter.step
        with_errors = step if step.errors else with_errors
        with_output = step if step.end else with_output
    guess = with_errors or with_output
    return splitter.finish() or ([guess] if guess else [])
