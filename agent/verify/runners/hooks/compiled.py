"""Runs `go test` or `cargo test`, and keeps the report. Arguments: its name, its path, its own."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import time
from typing import Any, Iterable

_GO_RUNS_NO_TESTS = re.compile(r"--?(c|n|h|help|list|fuzz)(=|$)")
_GO_BUILD_FAILURE = re.compile(r"FAIL\s+(\S+) \[(build|setup) failed\]")
_GO_STATUSES = {"pass": "passed", "fail": "failed", "skip": "skipped"}


def _start_report(runner: str) -> str:
    folder = os.environ.pop("KIMI_AGENT_REPORTS")
    path = f"{folder}/{int(time.time() * 1000)}-{os.getpid()}.{runner}"
    open(path, "w").close()
    return path


def _show(text: str) -> None:
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


class _GoEvents:
    """Follows `go test -json`, and prints what the command would have printed without it."""

    def __init__(self, arguments: list[str]) -> None:
        flags = {word.lstrip("-").replace("=true", "") for word in arguments if word[:1] == "-"}
        self.rows: list[tuple[str, str]] = []
        self._as_json = "json" in flags
        self._verbose = any(flag in ("v", "test.v") or flag.startswith("bench") for flag in flags)
        self._running: dict[tuple[str, str], list[str]] = {}
        self._failed_packages: set[str] = set()

    def follow(self, lines: Iterable[bytes]) -> None:
        for data in lines:
            line = data.decode(errors="replace")
            try:
                event = json.loads(line)
            except ValueError:
                event = None
            if self._as_json or not isinstance(event, dict):
                _show(line)
            if isinstance(event, dict):
                self._note(event)
            elif broken := _GO_BUILD_FAILURE.match(line):
                self.rows.append((broken[1], "unloadable"))
        for key in list(self._running):
            self._end(key, "failed")

    def _note(self, event: dict[str, Any]) -> None:
        package, test, action = event.get("Package", ""), event.get("Test", ""), event.get("Action")
        text = "" if self._as_json else event.get("Output", "")
        if action == "run" and not test.startswith("Benchmark"):
            self._running[package, test] = []
        elif text and (package, test) in self._running and not self._verbose:
            self._running[package, test].append(text)
        elif text and (self._verbose or text != "PASS\n"):
            _show(text)
        elif action in _GO_STATUSES and (package, test) in self._running:
            self._end((package, test), _GO_STATUSES[action])
        elif action in _GO_STATUSES and not test:
            # A test that never ended took the process with it.
            for key in [key for key in self._running if key[0] == package]:
                self._end(key, "failed")
            if action == "skip":
                self.rows.append((package, "empty"))
            elif action == "fail" and package not in self._failed_packages:
                self.rows.append((package, "unloadable"))

    def _end(self, key: tuple[str, str], status: str) -> None:
        lines = self._running.pop(key)
        self.rows.append(("::".join(key), status))
        if status == "failed":
            self._failed_packages.add(key[0])
            _show("".join(line for line in lines if not line.startswith("=== ")))


def _go(program: str, arguments: list[str]) -> int | None:
    at = 2 if arguments[0] == "-C" else 0
    if arguments[at : at + 1] != ["test"] or any(map(_GO_RUNS_NO_TESTS.match, arguments)):
        return None
    at += 3 if arguments[at + 1 : at + 2] == ["-C"] else 1
    rest = [word for word in arguments[at:] if word not in ("-failfast", "--failfast")]
    report, events = _start_report("go"), _GoEvents(arguments)
    # Without a count, Go would repeat a cached result in place of a rerun.
    command = [program, *arguments[:at], "-json", "-count=1", *rest]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        events.follow(process.stdout or ())
    with open(report, "w") as file:
        json.dump(events.rows, file)
    return process.returncode


def _cargo(program: str, arguments: list[str]) -> int | None:
    at = arguments.index("test") if "test" in arguments else -1
    is_test = at >= 0 and all(word[:1] in "+-" for word in arguments[:at])
    if not is_test or {"--no-run", "--list", "--help", "-h"} & set(arguments):
        return None
    # A quiet run prints a dot in place of each name.
    words = [word for word in arguments if word not in ("-q", "--quiet", "--no-fail-fast")]
    words.insert(words.index("test") + 1, "--no-fail-fast")
    os.environ["CARGO_TERM_QUIET"] = "false"
    report, lines = _start_report("cargo"), [b"cargo test\n"]
    with subprocess.Popen([program, *words], stdout=subprocess.PIPE) as process:
        for line in process.stdout or ():
            _show(line.decode(errors="replace"))
            lines.append(line)
    with open(report, "wb") as file:
        file.writelines(lines)
    return process.returncode


if __name__ == "__main__":
    name, program, *arguments = sys.argv[1:]
    code = {"go": _go, "cargo": _cargo}[name](program, arguments)
    if code is None:
        os.execv(program, [program, *arguments])
    sys.exit(0 if os.environ.get("KIMI_AGENT_GO_ON") else code)
