"""Subagents that the user has defined in files: which one a task names, and what it may use."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from agent.core.rules import Rule, Rules
from agent.text.wording import shorten
from agent.tools.base import ToolError
from agent.workspace.project.documents import Document

_MENTION = re.compile(r"\s*@([\w.:+-]*\w)[:,]?(?:\s|\Z)")
_ENTRY = re.compile(r"([\w*-]+)(?:\(((?:[^()]|\([^()]*\))*)\))?")
# The names that Claude Code and Kimi Code give their tools. Any other is taken as one of ours.
_OURS = {
    "bash": ("shell", "git", "job"),
    "shell": ("shell", "git", "job"),
    **dict.fromkeys(("bashoutput", "killshell", "killbash", "taskoutput", "taskstop"), ("job",)),
    **dict.fromkeys(("readfile", "readmediafile", "notebookread"), ("read",)),
    **dict.fromkeys(("grep", "glob", "ls"), ("search",)),
    **dict.fromkeys(("multiedit", "notebookedit", "strreplacefile", "writefile"), ("edit",)),
    **dict.fromkeys(("webfetch", "fetchurl"), ("fetch",)),
    **dict.fromkeys(("websearch", "searchweb"), ("web_search",)),
}
_ONLY_THE_MAIN_AGENTS = ("task", "plan", "ask", "setup", "access")


def definition_for(prompt: str, subagents: Mapping[str, Document]) -> Document | None:
    """Returns the subagent whose @NAME the prompt begins with."""
    mention = _MENTION.match(prompt)
    if not (mention and subagents):
        return None
    for name in (mention[1], mention[1].removeprefix("agent-")):
        if name in subagents:
            return subagents[name]
    if "." in mention[1]:  # It names a file.
        return None
    names = shorten(", ".join(subagents), 2000)
    raise ToolError(f"There is no subagent @{mention[1]}. The subagents are: {names}.")


class ToolList:
    """The tools that a definition leaves its subagent. Calls still pass the session's own gate."""

    def __init__(self, definition: Document, workspace: Path) -> None:
        listed = definition.keys.items("tools")
        allow = list(_as_rules(listed or ()))
        deny = list(_as_rules(definition.keys.items("disallowed-tools") or ()))
        self._has_all = listed is None or "*" in allow
        self._allow = [Rule.parse(text.partition("(")[0], workspace) for text in allow]
        self._deny = [Rule.parse(text, workspace) for text in deny if "(" not in text]
        self._rules = Rules(allow, deny, workspace)

    def has(self, tool: str) -> bool:
        if tool in _ONLY_THE_MAIN_AGENTS or any(rule.matches(tool, "") for rule in self._deny):
            return False
        # Calling a server by its name only loads its tools.
        is_listed = (r.matches(tool, "") or r.tool.startswith(f"{tool}__") for r in self._allow)
        return self._has_all or any(is_listed)

    def check(self, tool: str, subject: str, arguments: str) -> None:
        is_loader = tool.startswith("mcp__") and tool.count("__") == 1
        is_allowed = self._has_all or is_loader or self._rules.allows(tool, subject)
        if not (is_allowed and self.has(tool)) or self._rules.denied_by(tool, subject, arguments):
            raise ToolError("Denied: this subagent's definition does not allow that call.")


def _as_rules(entries: Iterable[str]) -> Iterator[str]:
    """Rewrites entries such as `Bash(git diff:*)` as our rules."""
    text = re.sub(r"(?m)(^|\s)#.*", "", "\n".join(entries))
    # In a table of switches, only the tools that are on count.
    text = re.sub(r"(?i)[\w*-]+\s*:\s*false", "", text)
    for name, pattern in _ENTRY.findall(text):
        if name.startswith("mcp__"):
            yield name.removesuffix("*").removesuffix("__")
            continue
        pattern = re.sub(r":\*$", " *", pattern.strip())
        for tool in _OURS.get(name.lower(), (name.lower(),)):
            if pattern in ("", "*"):
                yield tool
            elif tool == "git" and name.lower() != "git":
                if pattern.startswith("git "):
                    yield f"git({pattern.removeprefix('git ')})"
            elif pattern.startswith("domain:"):
                host = pattern.removeprefix("domain:")
                yield from (f"{tool}(https://{host})", f"{tool}(https://{host}/*)")
            elif tool != "job":
                yield f"{tool}({pattern})"
