"""Allow and deny rules: TOOL, or TOOL(PATTERN)."""

import fnmatch
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from agent.tools.git_commands import forcing_words
from agent.workspace.shell_syntax import split_commands, unwrapped

_SAME_TOOL = {"write": "edit"}
_PATH_TOOLS = ("read", "edit", "search")
# Through these, a command does more than its words show.
# A # does too, since a quote inside a comment means one thing to bash and another to shlex.
_INDIRECT = re.compile(r"[$`<>()#]")
_HARMLESS_REDIRECTS = re.compile(r" [12]?>(&[12]| ?/dev/null)(?=$|[\s;&|])")


class Rule(NamedTuple):
    text: str
    tool: str
    pattern: str | None

    @classmethod
    def parse(cls, text: str, workspace: Path) -> "Rule":
        tool, _, rest = text.partition("(")
        tool, pattern = _SAME_TOOL.get(tool, tool), rest[:-1] or None
        is_path = pattern and tool in _PATH_TOOLS
        return cls(text, tool, anchored(pattern, workspace) if pattern and is_path else pattern)

    def matches(self, tool: str, subject: str) -> bool:
        if not self._names(tool):
            return False
        if self.pattern is None:
            return True
        if self.tool in _PATH_TOOLS:
            from agent.workspace.ignore import IgnoreRules

            return IgnoreRules().extended(self.pattern.encode()).ignores(subject)
        # `pytest *` covers a bare `pytest` too.
        return fnmatch.fnmatchcase(subject, self.pattern) or f"{subject} *" == self.pattern

    def _names(self, tool: str) -> bool:
        if self.tool.startswith("mcp") and tool.startswith("mcp__"):
            from agent.mcp.names import covers

            return covers(self.tool, tool)
        return self.tool == _SAME_TOOL.get(tool, tool)


class Rules:
    def __init__(
        self, allow: Iterable[str] = (), deny: Iterable[str] = (), workspace: Path = Path("/")
    ) -> None:
        self._allow = [Rule.parse(text, workspace) for text in allow]
        self._deny = [Rule.parse(text, workspace) for text in deny]

    def __bool__(self) -> bool:
        return bool(self._allow or self._deny)

    def unreadable(self) -> list[str]:
        """What may not be read must be hidden from search and shell as well."""
        return [rule.pattern for rule in self._deny if rule.tool == "read" and rule.pattern]

    def denied_by(self, tool: str, subject: str) -> Rule | None:
        """For shell, a match on any of its commands. That stops mistakes, not disguises."""
        views = [(tool, subject)]
        if tool == "shell" and self._deny:
            commands = [" ".join(unwrapped(words)) for words in split_commands(subject)]
            views += [("shell", command) for command in commands]
            views += [("git", c.removeprefix("git ")) for c in commands if c.startswith("git ")]
        elif tool == "git":
            views.append(("shell", f"git {subject}"))
        for rule in self._deny:
            # A bare `shell` should not take the git tool with it.
            if any(rule.matches(*view) for view in (views if rule.pattern else views[:1])):
                return rule
        return None

    def allows(self, tool: str, subject: str) -> bool:
        """For shell, every one of its commands must match, and nothing may be hidden in it."""
        if tool != "shell":
            return any(rule.matches(tool, subject) for rule in self._allow)
        if any(rule.tool == tool and rule.pattern in (None, "*", subject) for rule in self._allow):
            return True
        plain = _HARMLESS_REDIRECTS.sub("", subject)
        commands = [" ".join(words) for words in split_commands(plain)]
        matched = (any(rule.matches(tool, c) for rule in self._allow) for c in commands)
        return bool(commands) and not _INDIRECT.search(plain) and all(matched)

    def consents_to(self, command: str) -> bool:
        """Whether an allow rule spells out what makes this git command need approval."""
        needed = forcing_words(shlex.split(command))
        for rule in self._allow:
            spelled = (rule.pattern or "").replace("*", " ").split()
            named = rule.pattern == command or (needed and set(needed) <= set(spelled))
            if named and rule.matches("git", command):
                return True
        return False


def consenting_rule(command: str) -> str:
    subcommand, *options = forcing_words(shlex.split(command)) or [""]
    return f"git({subcommand} {'*'.join(['', *options, ''])})" if subcommand else f"git({command})"


def anchored(pattern: str, workspace: Path) -> str:
    """People write ./name and whole paths, which .gitignore's syntax would never match."""
    for start in ("./", f"{workspace}/"):
        if pattern.startswith(start):
            return "/" + pattern.removeprefix(start)
    return pattern
