"""Every way in which a small model is treated differently, as one policy that is passed in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agent.model.profiles import Profile
from agent.tools.catalogue import TOOLS
from agent.tools.schema import declare

_LARGEST_SMALL_WINDOW = 8192
# No `edit`: small models invent its `old`, and do better rewriting a whole file.
_FEW_TOOLS = {
    "read": "Read a file.",
    "write": "Save a file with its complete new content.",
    "shell": "Run a bash command.",
}


def _all_tools() -> list[dict[str, Any]]:
    return [declare(tool) for tool in TOOLS.values()]


def _few_tools() -> list[dict[str, Any]]:
    declared = [declare(TOOLS[name], required_only=True) for name in _FEW_TOOLS]
    for entry in declared:
        entry["function"]["description"] = _FEW_TOOLS[entry["function"]["name"]]
    return declared


@dataclass(frozen=True)
class ModelPolicy:
    """How much a model is told and trusted with. The defaults are for a capable model."""

    prompt_file: Path = Path(__file__).parents[1] / "system.md"
    declare_tools: Callable[[], list[dict[str, Any]]] = _all_tools
    instructions_limit: int = 64_000
    """The most characters of AGENTS.md files that it is shown."""
    gets_environment_notes: bool = True
    loads_toolsets: bool = True
    numbers_lines: bool = True
    writes_summaries: bool = True
    terse_prompts: bool = False
    """`fix` gives it the few lines that matter, and no rules."""
    is_coached: bool = False

    def system_prompt(self) -> str:
        return self.prompt_file.read_text(encoding="utf-8").strip()


_SMALL = ModelPolicy(
    prompt_file=Path(__file__).with_name("system.md"),
    declare_tools=_few_tools,
    instructions_limit=2000,
    gets_environment_notes=False,
    loads_toolsets=False,
    numbers_lines=False,
    writes_summaries=False,
    terse_prompts=True,
    is_coached=True,
)


def policy_for(profile: Profile) -> ModelPolicy:
    """A model is small if its window cannot hold the full prompt and tools."""
    if profile.window is None:
        return ModelPolicy()
    if profile.window > _LARGEST_SMALL_WINDOW:
        # A character for each token of the window is about a quarter of it.
        return ModelPolicy(instructions_limit=min(ModelPolicy.instructions_limit, profile.window))
    # Kimi on a server with a small window needs the short prompt, but no coach.
    return replace(_SMALL, is_coached=not profile.is_kimi)
