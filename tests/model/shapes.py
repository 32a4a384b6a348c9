"""Streams and errors in the shapes that real servers send."""

import json

from rigs.script import Raw, event_stream

USAGE = {"choices": [], "usage": {"prompt_tokens": 1000, "completion_tokens": 20}}


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def fragment(**fields):
    function = {key: fields.pop(key) for key in ("name", "arguments") if key in fields}
    return {"tool_calls": [{**fields, "function": function}]}


def streaming(*deltas, finish="stop"):
    return event_stream(*(chunk(**delta) for delta in deltas), chunk(finish), USAGE)


def command(text):
    return json.dumps({"command": text})


def refusal(status, body):
    return Raw(status, json.dumps(body))


def saying(message, status=400):
    return refusal(status, {"error": {"message": message, "type": "invalid_request_error"}})


def serve(model, objection, *replies):
    """Makes the model a server that refuses what `objection` has an answer to."""
    model.strict, waiting = False, list(replies)
    model.improvise = lambda request: objection(request.body) or waiting.pop(0)
