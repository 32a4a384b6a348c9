"""The last job. It can write, so it runs nothing of the project's, and trusts no artifact."""

import json
import math
from pathlib import Path
from typing import Any

from kimi_action import git, progress
from kimi_action.api import ApiError, Repository
from kimi_action.findings import post_review
from kimi_action.markdown import checked_report, quoted, without_references
from kimi_action.runner import ActionError, given, run_link, run_url, say, set_outputs, summarise
from kimi_action.task import Task

MOST_FILE_BYTES = 100 * 2**20
_FLAGGED = "**This patch is flagged: it may only please the tests.** The report says why.\n\n"
_SETTING = (
    'In Settings > Actions > General, switch on "Allow GitHub Actions to create and approve pull '
    'requests", and check that the job has `pull-requests: write`. Then run this job again.'
)


def publish() -> int:
    repository, task = Repository(), Task.from_json(given("task"))
    folder, code = Path(given("result")), 0
    try:
        result = _result(folder)
        text = _deliver(repository, task, folder, result) + _cost(result)
    except ActionError as error:
        say(str(error))
        text, code = f"The work was not published.\n\n{quoted(error)}", 1
    text += f"\n\nThe files and the log are in {run_link()}."
    summarise(text + "\n")
    if task.thread:
        progress.show(repository, task.thread, text, task.comment)
    return code


def _deliver(repository: Repository, task: Task, folder: Path, result: dict[str, Any]) -> str:
    """Does what the task allows, whatever the result claims. Returns the comment's text."""
    status = result.get("status")
    if task.kind == "review":
        if status == "done":
            return post_review(repository, task, result)
        return f"The review was not finished.\n\n{quoted(result.get('error') or status)}"
    report = checked_report(_read(folder / "report.md").decode(errors="replace"))
    if status != ("fixed" if task.kind == "fix" else "changed"):
        _reply(repository, task, "The answer is in the agent's comment on this pull request.")
        kept = (folder / "unverified.patch").is_file()
        lead = "Nothing was pushed. The run's artifact has `unverified.patch`.\n\n" if kept else ""
        return lead + (report or quoted(result.get("error") or status))
    message = f"{task.title}\n\nSee {run_url()} for the report.\n"
    commit = git.push(task, _read(folder / "fix.patch"), message)
    set_outputs({"commit": commit, "branch": task.new_branch or task.branch})
    warning = _FLAGGED if result.get("suspicions") else ""
    if not task.new_branch:
        _reply(repository, task, f"{warning}Pushed {commit}.")
        return f"{warning}Pushed {commit}.\n\n{report}"
    number = _open_pull_request(repository, task, warning, report)
    set_outputs({"pull-request": number})
    return f"{warning}Opened #{number}, which has the report."


def _open_pull_request(repository: Repository, task: Task, warning: str, report: str) -> int:
    head = f"{repository.name.split('/')[0]}:{task.new_branch}"
    if earlier := repository.get("pulls", head=head, state="open"):
        return int(earlier[0]["number"])
    link = f"{'Closes' if task.is_issue else 'For'} #{task.thread}. " if task.thread else ""
    body = f"{progress.MARK}\n{warning}{link}Made by {run_link()}.\n\n{without_references(report)}"
    fields = {"title": task.title, "head": task.new_branch, "base": task.branch, "body": body}
    try:
        return int(repository.send("POST", "pulls", **fields, draft=True)["number"])
    except ApiError as error:
        remedy = _SETTING if error.status == 403 else "Open it by hand, or run this job again."
        raise ActionError(
            f"The branch {task.new_branch} is pushed, but the pull request was refused. "
            f"{remedy}\n{error}"
        ) from None


def _reply(repository: Repository, task: Task, text: str) -> None:
    if task.reply_to:
        path = f"pulls/{task.thread}/comments/{task.reply_to}/replies"
        try:
            repository.send("POST", path, body=f"{progress.MARK}\n{text}")
        except ApiError as error:
            say(f"The review comment gets no reply. {error}")


def _result(folder: Path) -> dict[str, Any]:
    try:
        result = json.loads(_read(folder / "result.json"))
    except (ValueError, RecursionError):
        result = None
    if not isinstance(result, dict):
        raise ActionError("The model's job left no result. Its log says why it failed or stopped.")
    return result


def _read(path: Path) -> bytes:
    if path.is_symlink() or not path.is_file():
        return b""
    if path.stat().st_size > MOST_FILE_BYTES:
        raise ActionError(f"{path.name} is too large to publish. Take it from the run's artifact.")
    return path.read_bytes()


def _cost(result: dict[str, Any]) -> str:
    cost = result.get("cost_usd")
    return f"\n\nIt cost ${cost:.2f}." if isinstance(cost, float) and math.isfinite(cost) else ""
