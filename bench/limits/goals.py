"""Trials of the limits on goals and reviews."""

import json
import subprocess
from collections.abc import Callable, Iterable
from functools import partial

from bench.limits.front_ends import _DaemonLine, _with_daemon
from bench.limits.place import Ending, Place, Rows, Trial
from rigs.script import Reply, call, calling

_BUSY = [calling(call("shell", command="date +%N >> notes.txt")), Reply("Done.")]
_WRONG = {"findings": [{"file": "main.py", "line": 10**9, "title": "A fault"}]}


def _goal(script: Iterable[Reply], **limits: float) -> Callable[[Place], Ending]:
    def talk(line: _DaemonLine) -> str:
        return str(line.call("session.goal", session=line.open(), command="false", **limits))

    def run(place: Place) -> Ending:
        place.model.will(*script)
        return _with_daemon(talk, place)

    return run


def _review(lines: int, report: object, place: Place) -> Ending:
    place.write("main.py", [b"print(1)\n" * lines])
    for command in (["init", "-q"], ["add", "."]):
        subprocess.run(["git", *command], cwd=place.workspace, check=True)
    place.model.will(*[json.dumps(report)] * 30)
    return place.ask("review")


TRIALS: Rows = {
    "A goal": [
        Trial(
            "a goal that would cost $50",
            _goal([Reply("Done.", usage=(1000, 0, 400_000))] * 9),
            "$5",
        ),
        Trial(
            "a goal of 30 s, given 3 s",
            _goal([calling(call("shell", command="sleep 30"))], minutes=0.05),
            "(--minutes)",
        ),
        Trial("a goal of 100 rounds", _goal(_BUSY * 100), "10 rounds"),
    ],
    "Rounds of a goal that change nothing": [
        Trial("30 rounds that only say done", _goal([Reply("Done.")] * 30), "nothing in 3 rounds")
    ],
    "The diff that a reviewer is given": [
        Trial(
            "a diff of 2,000,000 characters",
            partial(_review, 200_000, {"findings": []}),
            "left out of the diff",
        )
    ],
    "Corrections of a review's report": [
        Trial("30 reports with a wrong line", partial(_review, 1, _WRONG), "4 steps")
    ],
}
