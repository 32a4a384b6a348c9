"""A scripted model with a real window: it counts its input, and refuses what does not fit."""

import json
from dataclasses import dataclass, field

from rigs.script import Raw, Reply, call, calling, http_error
from rigs.scripted_model import Received

TASK = "Print the numbers, and never touch legacy.py."


@dataclass
class LongTask:
    steps: int
    window: int
    done: int = 0
    summaries: int = 0
    overflows: int = 0
    forgotten: list[int] = field(default_factory=list)
    """The steps whose request had lost the task."""

    def __call__(self, request: Received) -> Reply | Raw:
        tokens = len(request.raw) // 4
        if tokens + request.body["max_completion_tokens"] > self.window:
            self.overflows += 1
            return http_error(400, "invalid_request_error", "Input token length too long")
        if TASK not in json.dumps(request.body["messages"]):
            self.forgotten.append(self.done)
        usage = (tokens, tokens, 50)
        if request.body.get("tool_choice") == "none":
            self.summaries += 1
            return Reply(f"I have printed {self.done} lists. " * 40, usage=usage)
        self.done += 1
        if self.done > self.steps:
            return Reply("Done.", usage=usage)
        command = f"seq {self.done} {self.done + 800}"
        return calling(call("shell", command=command), usage=usage)
