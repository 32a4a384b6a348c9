"""Mends a server's answers before the SDK checks them, since it refuses an answer as a whole."""

from collections.abc import Awaitable, Callable
from typing import Any

from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from agent.text.wording import shorten

_Json = dict[str, Any]


class Leniency:
    """Middleware for the SDK's client."""

    def __init__(self) -> None:
        self.left_out: list[str] = []
        """A sentence on each tool that could not be mended."""

    async def __call__(self, message: Any, call_next: Callable[[Any], Awaitable[_Json]]) -> _Json:
        answer = await call_next(message)
        if message.method == "tools/call" and answer.get("structuredContent") is not None:
            return answer | {"content": answer.get("content") or []}
        if message.method == "tools/list" and isinstance(answer.get("tools"), list):
            version = message.context.protocol_version
            if _fault(answer, version) and not _fault(answer | {"tools": []}, version):
                usable = (self._usable(tool, answer, version) for tool in answer["tools"])
                return answer | {"tools": [tool for tool in usable if tool]}
        return answer

    def _usable(self, tool: Any, answer: _Json, version: str) -> Any:
        for form in (tool, _essentials(tool)):
            if not (fault := _fault(answer | {"tools": [form]}, version)):
                return form
        name = tool.get("name") if isinstance(tool, dict) else None
        called = f"The tool {shorten(name, 60)}" if isinstance(name, str) else "A tool"
        self.left_out.append(f"{called} is left out, since it is not valid MCP: {fault}.")
        return None


def _essentials(tool: Any) -> Any:
    """Returns a tool with only what a call needs, and with the schema that its author meant."""
    if not isinstance(tool, dict):
        return tool
    schema = tool.get("inputSchema") or {}
    if isinstance(schema, dict):
        schema = {"type": "object"} | {k: v for k, v in schema.items() if v not in (None, [])}
    texts = {k: tool[k] for k in ("name", "description") if isinstance(tool.get(k), str)}
    return texts | {"inputSchema": schema}


def _fault(answer: _Json, version: str) -> str:
    try:
        validate_server_result("tools/list", version, answer)
    except ValidationError as error:
        first = error.errors()[0]
        return shorten(f"{'.'.join(map(str, first['loc'][2:]))}: {first['msg']}", 200)
    return ""
