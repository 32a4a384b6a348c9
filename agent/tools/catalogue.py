"""The tool sets."""

from typing import Any

from agent.tools.ask import ASK
from agent.tools.base import AnyTool
from agent.tools.edit import EDIT
from agent.tools.fetch import FETCH
from agent.tools.git import GIT
from agent.tools.job import JOB
from agent.tools.plan import PLAN
from agent.tools.read import READ
from agent.tools.schema import declare
from agent.tools.search import SEARCH
from agent.tools.shell import SHELL
from agent.tools.task import TASK
from agent.tools.write import WRITE

TOOLS: dict[str, AnyTool] = {
    tool.name: tool for tool in (SHELL, JOB, READ, WRITE, EDIT, SEARCH, GIT, FETCH, TASK, PLAN, ASK)
}
# No `edit`: small models invent its `old`, and do better rewriting a whole file.
_SMALL_DESCRIPTIONS = {
    "read": "Read a file.",
    "write": "Save a file with its complete new content.",
    "shell": "Run a bash command.",
}


def declarations(small: bool) -> list[dict[str, Any]]:
    if not small:
        return [declare(tool) for tool in TOOLS.values()]
    declared = [declare(TOOLS[name], required_only=True) for name in _SMALL_DESCRIPTIONS]
    for entry in declared:
        entry["function"]["description"] = _SMALL_DESCRIPTIONS[entry["function"]["name"]]
    return declared
