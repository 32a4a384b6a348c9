"""The tools on a real sandbox, without a model: for tests and benchmarks."""

import asyncio
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agent.sandbox.backends.select import choose_backend
from agent.sandbox.network.policy import NetworkPolicy
from agent.sandbox.network.proxy import Proxy
from agent.sandbox.sandbox import Refused, Sandbox
from agent.sandbox.spec import SandboxSpec
from agent.sandbox.storage import Environment
from agent.storage.paths import Home
from agent.tools.base import ToolContext, ToolError, ToolOutput
from agent.tools.catalogue import TOOLS
from agent.tools.schema import parse_arguments
from agent.tools.three_d.program_set import PROGRAMS_3D
from agent.tools.toolsets import tool_on_demand


class ToolBench:
    def __init__(
        self, kind: str, folder: Path, image: str | None = None, hosts: Sequence[str] = ()
    ) -> None:
        self.workspace = folder / "project"
        self.workspace.mkdir(exist_ok=True)
        home = Home(folder / "home", folder / "home", folder / "home/cache")
        (layers := folder / "layers").mkdir(exist_ok=True)
        environment = Environment(home, self.workspace, kind, layers, setup=False, on_copies=False)
        with environment.in_use():
            spec = SandboxSpec(
                self.workspace, image, on_demand=PROGRAMS_3D, storage=environment.storage
            )
        self.sandbox = Sandbox(
            choose_backend(kind, spec, home.cache, print), spec, Proxy(NetworkPolicy(hosts))
        )
        self.lineage = ["first"]
        self.context = ToolContext(self.sandbox, lineage=lambda: self.lineage)
        self.runner = asyncio.Runner()

    def begin_anew(self) -> None:
        self.lineage = [os.urandom(4).hex()]

    async def start(self, tool_name: str, /, **arguments: Any) -> ToolOutput:
        tool = tool_on_demand(tool_name) or TOOLS[tool_name]
        try:
            return await tool.run(parse_arguments(tool, json.dumps(arguments)), self.context)
        except (ToolError, Refused) as error:
            return ToolOutput(str(error), is_error=True)

    def __call__(self, tool_name: str, /, **arguments: Any) -> ToolOutput:
        return self.runner.run(self.start(tool_name, **arguments))

    def build(self, code: str) -> str:
        output = self("blender", code=code, timeout=300)
        assert not output.is_error, output.text
        return output.text

    def close(self) -> None:
        self.runner.run(self.sandbox.close())
        self.runner.close()
