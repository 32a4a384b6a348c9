"""Trials of the limits on `fix` and `batch`."""

import json
import os
from collections.abc import Callable
from functools import partial
from itertools import chain, repeat

from bench.limits.inputs import given
from bench.limits.place import MIB, Ending, Place, Rows, Trial, mebibytes
from rigs.flood import Body
from rigs.script import call, calling

_CASE = b'<testcase classname="tests.test_module" name="test_case" time="0.001"/>'


def _fix(test: str, *options: str, command: str = "") -> Callable[[Place], Ending]:
    def run(place: Place) -> Ending:
        place.write("main.py", [b"print()\n"])
        if command:
            place.model.will(calling(call("shell", command=command)))
        return place.ask("fix", "--test", test, *options)

    return run


def _junit(cases: Body, place: Place) -> Ending:
    report = place.write("../report", chain([b"<testsuite>"], cases(), [b"</testsuite>"]))
    return place.ask("fix", "--test", f"cp {report} report.xml")


def _unread_report(place: Place) -> Ending:
    report = place.write("../report", chain([b"<testsuite>"], mebibytes(80, _CASE)))
    return _fix(f"cp {report} report.xml; test -e mended", command="touch mended")(place)


def _scripts(place: Place) -> Ending:
    """Has the model change the last of 50 scripts, which is too deep to be protected."""
    for number in range(50):
        place.write(f"s{number}.sh", [f"sh s{number + 1}.sh\n".encode()])
    place.write("s50.sh", [b"false\n"])
    return _fix("sh s0.sh", command="echo true > s50.sh")(place)


def _log(size: int, piece: bytes) -> Callable[[Place], Ending]:
    def run(place: Place) -> Ending:
        log = place.write("../log", mebibytes(size, piece))
        return _fix("false", "--log", str(log), "--max-steps", "1", command="true")(place)

    return run


def _tasks(place: Place) -> Ending:
    os.truncate(place.write("tasks", []), 2560 * MIB)
    return place.ask("batch", "tasks")


def _batch(blocks: Body) -> Callable[[Place], Ending]:
    return given("tasks", blocks, "batch", "tasks")


_NOTHING = "Nothing to fix"
TRIALS: Rows = {
    "A test run": [
        Trial(
            "a test run of 10 s, given 1 s",
            _fix("sleep 10", "--test-timeout", "1"),
            "timed out after 1 s",
        )
    ],
    "A test run's output": [Trial("a test run that prints 80 MiB", _fix("seq 10500000"), _NOTHING)],
    "A runner's report": [
        Trial("a patch, with a report of 80 MiB", _unread_report, "Too large to be read"),
        Trial("a report of 640 MiB", partial(_junit, partial(mebibytes, 640, _CASE)), _NOTHING),
        Trial(
            "a report 10,000 deep",
            partial(_junit, lambda: [b"<a>" * 10_000, _CASE, b"</a>" * 10_000]),
            _NOTHING,
        ),
        Trial(
            "within: a report of 60 MiB", partial(_junit, partial(mebibytes, 60, _CASE)), _NOTHING
        ),
    ],
    "A file in a patch": [
        Trial(
            "a patch with a file of 500 MiB",
            _fix("test -f large.txt", command="yes text | head -c 500M > large.txt"),
            "above 50 MiB",
        )
    ],
    "Scripts that a test command leads to": [Trial("scripts 50 deep", _scripts, "Fixed")],
    "What the model gets of a CI log": [
        Trial("a log of 20 MiB", _log(20, b"error: " + b"x" * 120 + b"\nok\n"), "lines omitted"),
        Trial("a log of one line of 1 GiB", _log(1024, b"x"), "what failed in CI"),
    ],
    "The search for suspicions": [
        Trial(
            "a source file of 5 MiB",
            _fix("test -f large.py", command="yes 'x = 12' | head -c 5M > large.py"),
            "too large to examine",
        ),
        Trial(
            "within: a source file of 450 KiB",
            _fix("test -f large.py", command="yes 'if x == 12: y = 34' | head -n 24000 > large.py"),
            "Fixed",
        ),
    ],
    "A file of tasks": [
        Trial("a million tasks", _batch(lambda: repeat(b"{}\n", 10**6)), "100,000 lines"),
        Trial("tasks of 2,560 MiB", _tasks, "256 MiB"),
    ],
    "One task": [
        Trial(
            "a task of 160 MiB",
            _batch(lambda: chain([b'{"issue": "'], mebibytes(160), [b'"}\n'])),
            "longer than 16 MiB",
        ),
        Trial(
            "a test command of 640 KiB",
            _batch(lambda: [json.dumps({"workspace": ".", "test": "x" * 640 * 1024}).encode()]),
            "larger than 64 KiB",
        ),
    ],
}
