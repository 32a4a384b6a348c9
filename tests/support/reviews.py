"""What a scripted reviewer reports."""

import json


def finding(**changes):
    place = {"file": "calc.py", "line": 6, "code": "return 3 * a", "severity": "high"}
    return place | {"title": "double triples", "body": "`double(2)` is 6."} | changes


def report(*findings, summary="I ran the tests."):
    return json.dumps({"summary": summary, "findings": findings})
