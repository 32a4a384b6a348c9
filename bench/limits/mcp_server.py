"""An MCP server over stdio that passes one limit: python mcp_server.py EXCESS"""

import json
import sys
import time
from collections.abc import Iterable
from itertools import chain, repeat
from typing import Any

_PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"


def _schema(excess: str) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": "object"}
    if excess == "deep schema":
        for _ in range(100):
            schema = {"type": "array", "items": schema}
        return {"type": "object", "properties": {"a": schema}}
    if excess == "wide schema":
        part = {"type": "object", "properties": {f"p{n}": {"type": "string"} for n in range(100)}}
        return {"type": "object", "properties": {f"p{n}": part for n in range(300)}}
    return schema


def _result(excess: str, method: str, params: dict[str, Any]) -> Iterable[str]:
    if excess == "long":
        return chain(['{"a": '], repeat("1" * 1024, 320 * 1024), ["}"])
    if excess == "deep":
        return ['{"a": ', "[" * 2000, "]" * 2000, "}"]
    if excess == f"slow {method}":
        time.sleep(10)
    result: dict[str, Any]
    if method == "initialize":
        result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
        result["serverInfo"] = {"name": "a", "version": "1"}
    elif method == "tools/list":
        page = int(params.get("cursor") or 0)
        result = {"tools": [{"name": f"t{page}", "inputSchema": _schema(excess)}]}
        if excess == "pages":
            result["nextCursor"] = str(page + 1)
    else:
        result = {"content": [{"type": "image", "data": _PIXEL, "mimeType": "image/gif"}] * 80}
    return [json.dumps(result)]


def main(excess: str) -> None:
    for request in map(json.loads, sys.stdin):
        if "id" not in request:
            continue
        print(f'{{"jsonrpc": "2.0", "id": {json.dumps(request["id"])}, ', end="")
        if request["method"] in ("initialize", "tools/list", "tools/call"):
            print('"result": ', end="")
            sys.stdout.writelines(_result(excess, request["method"], request.get("params") or {}))
        else:
            print('"error": {"code": -32601, "message": "No such method"}', end="")
        print("}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
