"""What an event asks for, and where the answer goes."""

import json
from dataclasses import asdict, dataclass
from typing import Literal

from kimi_action.runner import ActionError

BRANCH_PREFIX = "kimi-agent/"
REQUEST, LOG, TASK = "request.md", "ci.log", "task.json"


@dataclass(frozen=True)
class Task:
    """It reaches the publishing job as a job's output, which the model's job cannot change."""

    kind: Literal["fix", "run", "review"]
    sha: str
    branch: str
    """The branch that has that commit."""
    title: str = ""
    new_branch: str = ""
    """The branch of a new pull request. Without one, a change is pushed to `branch`."""
    thread: int = 0
    """The issue or pull request that has the progress comment."""
    is_issue: bool = False
    base_sha: str = ""
    reply_to: int = 0
    """The first review comment of the thread that asked."""
    comment: int = 0
    time: int = 0

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Task":
        try:
            return cls(**json.loads(text))
        except (ValueError, TypeError):
            raise ActionError(
                "The task is not the output of the prepare step. Pass that."
            ) from None
