"""Trials of the limits on MCP servers."""

import json
import sys
from collections.abc import Callable
from functools import partial

from bench.limits import mcp_server
from bench.limits.place import Ending, Place, Rows, Trial
from rigs.flood import EVENTS, JSON, endless, flooding
from rigs.script import call


def _use(servers: dict[str, object], tool: str, place: Place) -> Ending:
    place.write("../home/mcp.json", [json.dumps({"mcpServers": servers}).encode()])
    return place.calls(call(tool))


def _program(excess: str, tool: str = "mcp__a", **entry: object) -> Callable[[Place], Ending]:
    entry |= {"command": sys.executable, "args": ["-P", mcp_server.__file__, excess]}
    return partial(_use, {"a": entry}, tool)


def _over_http(content_type: str, place: Place) -> Ending:
    with flooding(endless(b"x", b"data: "), 200, content_type) as url:
        return _use({"a": {"url": url}}, "mcp__a", place)


def _schema(excess: str, place: Place) -> Ending:
    ending = _program(excess, "mcp__a__t0")(place)
    last = place.model.requests[-1].body
    tools = [tool for holder in (last, *last["messages"]) for tool in holder.get("tools", [])]
    given = json.dumps(tools[-1])
    is_cut = given.count('"array"') <= 11 and given.count('"string"') <= 3100
    return ending.noting(f"{tools[-1]['function']['name']} is cut: {is_cut}")


_MANY: dict[str, object] = {f"a{number}": {"command": "true"} for number in range(1000)}
_LATE, _CUT = "No answer came in 1 s", "[mcp__a__t0 is cut: True]"
TRIALS: Rows = {
    "A server's message": [
        Trial("an MCP message of 320 MiB", _program("long"), "32 MiB"),
        Trial("an endless MCP body", partial(_over_http, JSON), "32 MiB"),
        Trial("an endless MCP event", partial(_over_http, EVENTS), "SSE stream failed"),
    ],
    "Nesting in a server's message": [
        Trial("an MCP message 2,000 deep", _program("deep"), "too deeply")
    ],
    "A server's start": [
        Trial(
            "an MCP start of 10 s, set to 1 s",
            _program("slow initialize", startup_timeout_sec=1),
            _LATE,
        )
    ],
    "A call to a server": [
        Trial(
            "an MCP call of 10 s, set to 1 s",
            _program("slow tools/call", "mcp__a__t0", tool_timeout_sec=1),
            _LATE,
        )
    ],
    "Servers in one file": [
        Trial("1,000 MCP servers", partial(_use, _MANY, "mcp__a0"), "more than 100 servers")
    ],
    "Pages in a list of tools": [
        Trial("endless pages of MCP tools", _program("pages"), "It has 100 tools")
    ],
    "A tool's schema": [
        Trial("an MCP schema 100 deep", partial(_schema, "deep schema"), _CUT),
        Trial("an MCP schema of 30,000 parts", partial(_schema, "wide schema"), _CUT),
    ],
    "Images in a result": [
        Trial("80 images from MCP", _program("images", "mcp__a__t0"), "8 images at most")
    ],
}
