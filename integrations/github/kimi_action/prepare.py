"""The first job. It has no key and no checkout: it reads the event, and says what is to be done."""

import itertools
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from kimi_action import progress
from kimi_action.api import ApiError, Repository
from kimi_action.runner import event, run_link, say, set_outputs, summarise
from kimi_action.task import LOG, REQUEST, TASK
from kimi_action.triggers import Declined, Triggers

MOST_LOGS = 3
_DOING = {"fix": "Working on a fix", "run": "Working on it", "review": "Reviewing"}


def prepare() -> int:
    repository = Repository()
    try:
        request = Triggers(repository, event()).request(os.environ["GITHUB_EVENT_NAME"])
    except Declined as declined:
        say(f"Nothing to do. {declined}")
        summarise(f"Nothing to do. {declined}\n")
        if declined.thread:
            progress.show(repository, declined.thread, str(declined))
        return 0
    task = replace(request.task, time=int(time.time()))
    folder = Path(tempfile.mkdtemp(prefix="kimi-agent-task-", dir=os.environ["RUNNER_TEMP"]))
    if request.failed_run:
        _save_logs(repository, request.failed_run, folder / LOG)
    if task.thread:
        text = f"{_DOING[task.kind]}, at {task.sha}. Follow {run_link()}."
        task = replace(task, comment=progress.show(repository, task.thread, text))
    (folder / TASK).write_text(task.to_json())
    (folder / REQUEST).write_bytes(request.text.encode(errors="replace"))
    set_outputs(
        {
            "kind": task.kind,
            "sha": task.sha,
            "task": task.to_json(),
            "folder": folder,
            "attempt": os.environ["GITHUB_RUN_ATTEMPT"],
        }
    )
    return 0


def _save_logs(repository: Repository, run: int, target: Path) -> None:
    jobs = repository.every(f"actions/runs/{run}/jobs", "jobs")
    for job in itertools.islice((j for j in jobs if j["conclusion"] == "failure"), MOST_LOGS):
        try:
            repository.download(f"actions/jobs/{job['id']}/logs", target)
        except ApiError as error:
            if error.status not in (404, 410):
                raise
            say(f"The log of job {job['id']} is gone, so the fix goes without it.")
