"""Groups of tools that a session gets only once it needs them."""

import functools
import importlib
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from agent.tools.base import AnyTool


@dataclass(frozen=True)
class Toolset:
    name: str
    tool_names: tuple[str, ...]
    load: Callable[[], tuple[AnyTool, ...]]
    asked_by: str
    """A regular expression for prompts that need it."""
    marked_by: tuple[str, ...] = ()
    """Endings of the names of files that mark a project as needing it."""
    address: str = ""
    """What the model can `fetch` to load it. A server's grammar forbids an undeclared tool."""

    def is_needed(self, prompt: str, file_names: Collection[str]) -> bool:
        marked = any(name.endswith(self.marked_by) for name in file_names)
        # ASCII, so that a word is found between Chinese characters too.
        return marked or bool(re.search(self.asked_by, prompt, re.IGNORECASE | re.ASCII))


def _tools_of(module: str) -> tuple[AnyTool, ...]:
    return tuple(importlib.import_module(module).TOOLS)


SKILLS = Toolset(
    "skills", ("skill",), functools.partial(_tools_of, "agent.tools.session.skill"), "(?!)"
)
SETUP = Toolset(
    "setup", ("setup",), functools.partial(_tools_of, "agent.tools.session.setup"), "(?!)"
)
ACCESS = Toolset(
    "access", ("access",), functools.partial(_tools_of, "agent.tools.session.access"), "(?!)"
)
WEB_SEARCH = Toolset(
    "web_search", ("web_search",), functools.partial(_tools_of, "agent.tools.web.search"), "(?!)"
)
OFFICE = Toolset(
    "office",
    (),
    tuple,  # It has a skill, and no tool of its own.
    r"\b(xlsx|docx|pptx?|excel|powerpoint|libreoffice|(workbook|spreadsheet)s?|slides|\d+[ -]slide"
    r"|(slide|pitch) decks?|(a|the) (deck|presentation)|word ?(doc|document|file|report)s?)\b"
    r"|word ?文档|幻灯片|演示文稿|电子表格|工作簿",
    (".xlsx", ".docx", ".pptx"),
)
TOOLSETS = (
    WEB_SEARCH,
    SKILLS,
    SETUP,
    ACCESS,
    Toolset(
        "blender",
        ("blender", "blender_inspect", "blender_look", "blender_api", "blender_file"),
        functools.partial(_tools_of, "agent.tools.blender.tools"),
        r"\b(blender|bpy|gltf|glb|3d[ -](scene|model|asset)s?)\b|\.blend\b|(3d|三维) ?(场景|模型)",
        (".blend",),
    ),
    Toolset(
        "godot",
        ("godot",),
        functools.partial(_tools_of, "agent.tools.godot.tool"),
        r"\b(godot|gdscript)\b|\w\.(gd|tscn)\b",
        ("project.godot",),
    ),
    Toolset(
        "browser",
        ("browser",),
        functools.partial(_tools_of, "agent.tools.browser.tool"),
        r"\b(browsers?|chromium|playwright|vite|web ?(page|app|site)s?|front-?end|localhost:\d+)\b"
        r"|\w\.html?\b|浏览器|网页|前端",
        address="about:browser",
    ),
)


def toolset_with(tool_name: str) -> Toolset | None:
    return next((toolset for toolset in TOOLSETS if tool_name in toolset.tool_names), None)


def toolset_at(address: str) -> Toolset | None:
    return next((toolset for toolset in TOOLSETS if address and toolset.address == address), None)


def tool_on_demand(name: str) -> AnyTool | None:
    toolset = toolset_with(name)
    return next((tool for tool in toolset.load() if tool.name == name), None) if toolset else None
