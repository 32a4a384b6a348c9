"""The finishing check: a model that stops with code that it never ran is reminded, once a turn."""

import json
import os
from collections.abc import Sequence

from agent.storage.records import AssistantMessage, CallResult
from agent.text.wording import name_paths

_CHANGE = ("edit", "write")
_ONLY_LOOK = ("read", "search", "git", "fetch", "web_search", "plan", "ask", "skill")
_CODE = {
    *(".py", ".ipynb", ".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".vue", ".svelte"),
    *(".go", ".rs", ".java", ".kt", ".scala", ".cs", ".swift", ".dart", ".zig", ".gd", ".cu"),
    *(".c", ".h", ".cc", ".cpp", ".cxx", ".hpp", ".m", ".rb", ".php", ".pl", ".lua", ".r", ".jl"),
    *(".ex", ".exs", ".erl", ".hs", ".ml", ".clj", ".sh", ".bash", ".sql"),
}


class FinishingCheck:
    def __init__(self) -> None:
        self._unchecked: set[str] = set()
        self._has_reminded = False

    def observe(self, message: AssistantMessage, results: Sequence[CallResult]) -> None:
        for call, result in zip(message.calls, results, strict=False):
            if call.name in _CHANGE and result.diff:
                path = json.loads(call.arguments, strict=False)["path"]
                if os.path.splitext(path)[1].lower() in _CODE:
                    self._unchecked.add(path)
            elif call.name not in (*_CHANGE, *_ONLY_LOOK):  # Also if refused: it has tried.
                self._unchecked.clear()

    def reminder(self) -> str | None:
        if self._has_reminded or not self._unchecked:
            return None
        self._has_reminded = True
        return (
            f"You changed {name_paths([json.dumps(path) for path in self._unchecked], 3)} and have "
            "run nothing since. Run the nearest test or the code itself, unless you cannot or the "
            "user said not to. Then give your whole final answer, which replaces the last."
        )
