"""A session's tools: those of its header, and those that its log has gained since."""

import contextlib
import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from agent.context.conversation import Conversation
from agent.core.runtime.runtime import Runtime
from agent.storage.records import ToolsAdded, UserMessage
from agent.tools.base import AnyTool, ToolContext, ToolOutput
from agent.tools.catalogue import TOOLS
from agent.tools.schema import declare
from agent.tools.toolsets import TOOLSETS, Toolset, tool_on_demand, toolset_at, toolset_with

_MOST_NAMES = 2000


class Toolbox(Mapping[str, AnyTool]):
    """Finds tools by name. One that is not loaded yet is loaded: AGENTS.md may have named it."""

    def __init__(self, conversation: Conversation, runtime: Runtime) -> None:
        self._conversation = conversation
        self._servers = runtime.servers
        self._workspace = runtime.sandbox.spec.workspace
        names = [tool["function"]["name"] for tool in conversation.header.tools]
        self._fixed = {name: TOOLS[name] for name in names if name in TOOLS}

    def load_needed(self, prompt: str, chosen: Collection[str]) -> None:
        names = _names_in(self._workspace)
        for toolset in TOOLSETS:
            if toolset.name in chosen or toolset.is_needed(prompt, names):
                self.load(toolset)
        if self._servers:
            self._load_tools(self[f"mcp__{name}"] for name in sorted(self._servers))

    def has_needed(self, toolset: Toolset, prompt: str) -> bool:
        """Says whether this prompt, an earlier one or the project calls for a toolset."""
        earlier = (r.text for r in self._conversation.live_records() if type(r) is UserMessage)
        return toolset.is_needed("\n".join([*earlier, prompt]), _names_in(self._workspace))

    def load(self, toolset: Toolset) -> None:
        self._load_tools(toolset.load())

    def __getitem__(self, name: str) -> AnyTool:
        if name.startswith("mcp__"):
            from agent.mcp.tools import find_tool

            return find_tool(name, self._servers, self._add)
        if toolset := toolset_with(name):
            self.load(toolset)
        tool = tool_on_demand(name) or self._fixed[name]
        return self._loading_toolsets(tool) if name == "fetch" else tool

    def __iter__(self) -> Iterator[str]:
        return iter([*self._fixed, *self._added()])

    def __len__(self) -> int:
        return len(self._fixed) + len(self._added())

    def _loading_toolsets(self, fetch: AnyTool) -> AnyTool:
        """Lets `fetch` take the address of a toolset, which the system prompt gives."""

        async def run(arguments: Any, context: ToolContext) -> ToolOutput:
            if (toolset := toolset_at(arguments.url.strip())) is None:
                return await fetch.run(arguments, context)
            self.load(toolset)
            return ToolOutput(f"You can now call: {', '.join(toolset.tool_names)}.")

        return replace(fetch, run=run)

    def _load_tools(self, tools: Iterable[AnyTool]) -> None:
        declared = self._added()
        self._add([declare(tool) for tool in tools if tool.name not in declared])

    def _add(self, declarations: list[dict[str, Any]]) -> None:
        """Declares those that are new, since Kimi refuses a name that is declared twice."""
        declared = self._added() if declarations else []
        if new := [tool for tool in declarations if tool["function"]["name"] not in declared]:
            self._conversation.record(ToolsAdded(new))

    def _added(self) -> list[str]:
        """Reads the names from the log each time, since undo takes away what its turn loaded."""
        added = (r for r in self._conversation.live_records() if isinstance(r, ToolsAdded))
        return [tool["function"]["name"] for record in added for tool in record.tools]


def _names_in(folder: Path) -> list[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return [entry.name for entry in itertools.islice(entries, _MOST_NAMES)]
    return []
