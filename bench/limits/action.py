"""Trials of the limits on the GitHub Action's steps."""

import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from bench.limits.place import Ending, Place, Rows, Trial
from rigs.github.git_server import Reply, serving

_ACTION = Path(__file__).parents[2] / "integrations/github"
_START = "from pathlib import Path; from kimi_action import api, findings, markdown, prepare, "
_START += "publish, runner, wording\n"


def _answer(method: str, target: str, headers: Mapping[str, str], body: bytes) -> Reply:
    if "limited" in target:
        return 429, {"Retry-After": "9000"}, b"{}"
    if "/runs/" in target:
        jobs = [{"id": number, "conclusion": "failure"} for number in range(30)]
        return 200, {}, json.dumps({"jobs": jobs}).encode()
    return 200, {}, b"[]"


def _step(code: str) -> Callable[[Place], Ending]:
    def run(place: Place) -> Ending:
        place.program = [sys.executable, "-B", "-c", _START + code]
        with serving(_answer) as url:
            place.environment |= {"PYTHONPATH": str(_ACTION), "GITHUB_API_URL": url}
            place.environment["GITHUB_REPOSITORY"] = "octo/calc"
            return place.command()

    return run


_LOGS = "prepare._save_logs(api.Repository(), 1, log := Path('log'))\n"
_LOGS += "print(log.read_text().count('[]'), 'logs')"
_THREAD = "said = [{'user': None, 'body': 'x' * 1000}] * 1000\n"
_THREAD += "print(wording.thread({'title': 't', 'body': ''}, said)[:60])"
_FINDINGS = "result = {'findings': [{'file': 'a', 'line': n} for n in range(300)]}\n"
_FINDINGS += "print(findings.post_review(api.Repository(), publish.Task('review', '', ''), result))"
_LARGE = "open('fix.patch', 'w').truncate(2**30)\n"
_LARGE += "runner.run_step(lambda: publish._read(Path('fix.patch')))"
_WAIT = "runner.run_step(lambda: api.Repository().get('limited'))"
_REPORT = "print(markdown.checked_report('Some words.\\n' * 50_000))"

TRIALS: Rows = {
    "Waiting for GitHub in one step": [Trial("a wait of 9,000 s", _step(_WAIT), "job again then")],
    "Logs of a failed run": [Trial("30 failed jobs", _step(_LOGS), "3 logs")],
    "An issue's discussion": [Trial("a million characters", _step(_THREAD), "are left out")],
    "A report in a comment or a pull request": [
        Trial("a report of 600,000 characters", _step(_REPORT), "is left out here")
    ],
    "Findings that are posted": [Trial("300 findings", _step(_FINDINGS), "The least grave")],
    "A patch that is published": [Trial("a patch of 1 GiB", _step(_LARGE), "too large")],
}
