"""The model's part: the plan's replies in the first turn, and one more change on resuming."""

from rigs.faults.plan import Plan
from rigs.script import Reply, call, calling
from rigs.scripted_model import Received

FIRST_PROMPT = "Change some files."
RESUME_PROMPT = "Go on after the fault."
RESUME_FILE = "resumed"


class Actor:
    def __init__(self, plan: Plan) -> None:
        self.broken_sent = 0
        self._plan = plan

    def __call__(self, request: Received) -> Reply:
        messages, plan = request.body["messages"], self._plan
        if is_resumed(request):
            done = messages[-1]["role"] == "tool"
            return (
                Reply("Done.") if done else calling(call("shell", command=f"date > {RESUME_FILE}"))
            )
        step = sum(message["role"] == "assistant" for message in messages)
        if step == plan.broken_step and self.broken_sent < len(plan.broken_replies):
            self.broken_sent += 1
            return plan.broken_replies[self.broken_sent - 1]
        # A restart may go on with a turn whose last reply had come.
        return plan.replies[step] if step < len(plan.replies) else Reply("Done.")


def is_resumed(request: Received) -> bool:
    return any(message.get("content") == RESUME_PROMPT for message in request.body["messages"])
