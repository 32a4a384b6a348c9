"""Posts a review's findings on their lines."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any

from kimi_action.api import ApiError, Repository
from kimi_action.markdown import quoted
from kimi_action.progress import MARK, is_ours
from kimi_action.runner import say
from kimi_action.task import Task

MOST_FINDINGS = 30
_SEVERITIES = {"high": "High", "medium": "Medium", "low": "Low"}


@dataclass(frozen=True)
class Finding:
    path: str
    line: int
    severity: str
    text: str
    mark: str
    """It tells a finding that an earlier review has posted, even if its line has moved."""


def read_findings(result: dict[str, Any]) -> list[Finding]:
    listed, found = result.get("findings"), []
    for item in listed if isinstance(listed, list) else []:
        if not isinstance(item, dict) or type(item.get("line")) is not int:
            continue
        path = f"{result.get('folder') or ''}{item.get('file')}"
        same = ascii((path, item.get("code"), item.get("title"))).encode()
        found.append(
            Finding(
                path=path,
                line=item["line"],
                severity=_SEVERITIES.get(str(item.get("severity")), "Low"),
                text=f"{item.get('title')}\n\n{item.get('body')}",
                mark=f"<!-- finding {hashlib.sha256(same).hexdigest()[:16]} -->",
            )
        )
    return found


def listing(findings: list[Finding]) -> str:
    return "\n\n".join(
        quoted(f"{found.path}:{found.line} ({found.severity.lower()}) {found.text}", 1200)
        for found in findings[:MOST_FINDINGS]
    )


def post_review(repository: Repository, task: Task, result: dict[str, Any]) -> str:
    """Returns the progress comment's text, with the findings that have no line in the diff."""
    everything = read_findings(result)
    findings, pull = everything[:MOST_FINDINGS], f"pulls/{task.thread}"
    lines = {f["filename"]: _lines(f.get("patch", "")) for f in repository.every(f"{pull}/files")}
    posted = "".join(c["body"] for c in repository.every(f"{pull}/comments") if is_ours(c))
    new = [found for found in findings if found.mark not in posted]
    inline = [found for found in new if found.line in lines.get(found.path, ())]
    if inline and not _post(repository, task, inline):
        inline = []
    others = [found for found in new if found not in inline]
    parts = [
        f"Reviewed {task.sha}. Findings: {len(everything)}. "
        f"Posted on their lines: {len(inline)}. Posted earlier: {len(findings) - len(new)}.",
        quoted(result["summary"]) if result.get("summary") else "",
        f"These have no line in the diff:\n\n{listing(others)}" if others else "",
        "The least grave are only in the run's artifact." if everything != findings else "",
    ]
    return "\n\n".join(filter(None, parts))


def _post(repository: Repository, task: Task, findings: list[Finding]) -> bool:
    comments = [
        {
            "path": found.path,
            "line": found.line,
            "side": "RIGHT",
            "body": f"{MARK}\n{found.mark}\n**{found.severity}**\n\n{quoted(found.text)}",
        }
        for found in findings
    ]
    try:
        repository.send(
            "POST",
            f"pulls/{task.thread}/reviews",
            commit_id=task.sha,
            event="COMMENT",
            body=f"{MARK}\nA model wrote these findings, so check each of them.",
            comments=comments,
        )
    except ApiError as error:
        if error.status != 422:  # A push has changed the diff meanwhile.
            raise
        say(str(error))
        return False
    return True


def _lines(patch: str) -> set[int]:
    """Returns the lines of the new file that the diff shows."""
    hunks = re.findall(r"(?m)^@@ -\S+ \+(\d+)(?:,(\d+))? @@", patch)
    return {n for start, size in hunks for n in range(int(start), int(start) + int(size or 1))}
