"""A scripted model that never finishes, and bills as a provider with a prefix cache does."""

import itertools
import json

from rigs.script import Reply, call

HAND_OVER = "Done: a. Not done: b. Next: c."


def last_words(request):
    return str(request.body["messages"][-1].get("content"))


def is_hand_over(request):
    return "this is its last reply" in last_words(request)


def is_warning(request):
    return "is near its limit" in last_words(request)


def is_subagents(request):
    return b"You are now a subagent" in request.raw


class EndlessWork:
    """Each step thinks for `output` tokens. A hand-over uses all that its cap allows."""

    def __init__(self, output=500):
        self.output = output
        self._numbers = itertools.count()
        self._prefixes = [""]

    def __call__(self, request):
        prompt = json.dumps([request.body.get("tools"), *request.body["messages"]])[:-1]
        cached = max(len(prefix) for prefix in self._prefixes if prompt.startswith(prefix))
        self._prefixes.append(prompt)
        read = (len(prompt) // 4, cached // 4)
        if is_hand_over(request):
            return Reply(HAND_OVER, usage=(*read, request.body["max_completion_tokens"] - 20))
        looking = call("read", path=f"file-{next(self._numbers)}")
        return Reply(calls=(looking,), usage=(*read, self.output))
