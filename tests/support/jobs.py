"""Scripts for tests of background jobs."""

from rigs.script import call, calling

BUILD = "until [ -e go ]; do sleep 0.02; done; echo built; exit 3"


def in_background(command):
    return call("shell", command=command, background=True)


WAITS_FOR_BUILD = (calling(in_background(BUILD), call("job", id=1, wait=0.01)), "Waiting")


def told(request):
    """All that the harness has said to the model."""
    said = (m["content"] for m in request.body["messages"] if m["role"] == "user")
    return "\n".join(text for text in said if text.startswith("<harness>"))
