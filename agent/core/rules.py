"""Allow and deny rules: TOOL, or TOOL(PATTERN)."""

import contextlib
import fnmatch
import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from agent.config.settings import Settings
from agent.sandbox.guest.files import SCRATCH
from agent.text.keystrokes import typed_lines
from agent.text.shell_syntax import plain_commands, split_commands, unwrapped
from agent.tools.git.commands import consenting_pattern, forcing_words, split_folder
from agent.tools.shell.job import TYPING
from agent.workspace.ignore.patterns import anchored, carried_to, named_outright, restricts

_SAME_TOOL = {"write": "edit"}
_PATH_TOOLS = ("read", "edit", "search")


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
            from agent.workspace.ignore.gitignore import IgnoreRules

            return IgnoreRules().extended(self.pattern.encode()).ignores(subject)
        # `pytest *` covers a bare `pytest` too.
        return fnmatch.fnmatchcase(subject, self.pattern) or f"{subject} *" == self.pattern

    def _names(self, tool: str) -> bool:
        if self.tool.startswith("mcp") and tool.startswith("mcp__"):
            from agent.mcp.names import covers

            return covers(self.tool, tool)
        return self.tool == _SAME_TOOL.get(tool, tool)


class Rules:
    """The rules of one session. A subject's path is relative to the workspace, or whole."""

    def __init__(
        self,
        allow: Iterable[str] = (),
        deny: Sequence[str] = (),
        workspace: Path = Path("/"),
        added: Mapping[Path, Settings] | None = None,
    ) -> None:
        """`added` holds each added folder, with its own restrictions."""
        self._workspace, self._added = workspace, list(added or ())
        self._allow = [Rule.parse(text, workspace) for text in allow]
        self._deny = {workspace: [Rule.parse(text, workspace) for text in deny]}
        """Each folder's rules. Their patterns for paths start at its top."""
        for folder, own in (added or {}).items():
            self._deny[folder] = [Rule.parse(text, folder) for text in own.deny]
            self._deny[folder] += _carried(deny, workspace, folder)

    def __bool__(self) -> bool:
        return bool(self._allow) or any(self._deny.values())

    def denied_paths(self, tool: str, folder: Path | None = None) -> tuple[str, ...]:
        """Returns the patterns that deny a tool in an added folder, or else in the workspace."""
        rules = self._deny[folder or self._workspace]
        return tuple(rule.pattern for rule in rules if rule.tool == tool and rule.pattern)

    def denied_by(self, tool: str, subject: str, arguments: str = "") -> Rule | None:
        """Returns the rule that denies a call, whose `arguments` are JSON.

        For shell, any one of its commands may match. That stops mistakes, not disguises.
        """
        views = self._views(tool, subject, _fields(arguments)) if any(self._deny.values()) else []
        for folder, rules in self._deny.items():
            for rule in rules:
                # A bare `shell` should not take the git tool with it.
                bound = views if rule.pattern else views[:1]
                if any(self._denies(rule, folder, *view) for view in bound):
                    return rule
        return None

    def _views(self, tool: str, subject: str, fields: dict[str, Any]) -> list[tuple[str, str]]:
        """Returns the call as each rule that bears on it would name it."""
        views = [(tool, subject)]
        if tool == "shell":
            split = list(map(unwrapped, split_commands(subject)))
            split += [["git", *split_folder(words[1:])[1]] for words in split if words[0] == "git"]
            commands = [" ".join(words) for words in split]
            views += [("shell", command) for command in commands]
            views += [("git", c.removeprefix("git ")) for c in commands if c.startswith("git ")]
        elif tool == "git":
            plain = shlex.join(split_folder(shlex.split(subject))[1])  # It has no -C.
            views += [(tool, plain), ("shell", f"git {subject}"), ("shell", f"git {plain}")]
        elif tool == "job":  # The program on the terminal may be a shell.
            lines = typed_lines(str(fields.get("input") or ""))
            views += [view for line in lines for view in self._views("shell", line, {})]
        elif tool == "fetch":
            views += [(tool, url) for url in _url_views(subject)]
        elif tool in ("godot", "blender_file"):
            action = fields.get("action")
            views += [(tool, f"{action} {subject}"), (tool, f"{action}")]
            views += [("edit", subject)] if tool == "blender_file" and action != "open" else []
        if isinstance(path := fields.get("path"), str) and path:  # A link's own name counts too.
            named = os.path.relpath(self._workspace / path, self._workspace)
            views += [(name, named) for name, seen in views if seen == subject]
        return views

    def _denies(self, rule: Rule, folder: Path, tool: str, subject: str) -> bool:
        if rule.tool not in _PATH_TOOLS:
            return rule.matches(tool, subject)
        if rule.tool != _SAME_TOOL.get(tool, tool):
            return False
        path = Path(os.path.normpath(self._workspace / subject))
        holder = next(filter(path.is_relative_to, self._added), self._workspace)
        if not rule.pattern:
            return folder in (self._workspace, holder)
        patterns = (rule.pattern,)
        if any(map(path.is_relative_to, named_outright(patterns, folder))):
            return True
        if holder != self._workspace:
            subject = str(path.relative_to(holder))
        if subject != "." and os.path.isdir(path):
            subject += "/"
        return holder == folder and restricts(patterns, subject)

    def _allows_outside(self, rule: Rule, tool: str, path: str) -> bool:
        """Outside the workspace, a pattern allows only if it spells out the folder."""
        tops = tuple(f"{folder}/" for folder in (*self._added, SCRATCH))
        is_meant = not rule.pattern or f"{rule.pattern}/".startswith(tops)
        return is_meant and rule.matches(tool, path.removeprefix("/"))

    def allows_some(self, tool: str) -> bool:
        return any(rule.tool == tool for rule in self._allow)

    def allows(self, tool: str, subject: str) -> bool:
        """Says whether a rule allows a call. For shell, each of its commands must be allowed."""
        if _SAME_TOOL.get(tool, tool) in _PATH_TOOLS and os.path.isabs(subject):
            return any(self._allows_outside(rule, tool, subject) for rule in self._allow)
        if tool == "job" and subject.startswith(TYPING):
            return any(_allows_typing(rule, subject) for rule in self._allow)
        if tool != "shell":
            return any(rule.matches(tool, subject) for rule in self._allow)
        if any(rule.tool == tool and rule.pattern in (None, "*", subject) for rule in self._allow):
            return True
        commands = plain_commands(subject)
        return bool(commands) and all(map(self.allows_command, commands or ()))

    def allows_command(self, words: Sequence[str]) -> bool:
        command = " ".join(shlex.split(" ".join(words)))
        return any(rule.matches("shell", command) for rule in self._allow)

    def consents_to(self, command: str) -> bool:
        """Says whether an allow rule spells out what makes this git command need approval."""
        needed = forcing_words(shlex.split(command))
        for rule in self._allow:
            spelled = (rule.pattern or "").replace("*", " ").split()
            named = rule.pattern == command or (needed and set(needed) <= set(spelled))
            if named and rule.matches("git", command):
                return True
        return False


def _allows_typing(rule: Rule, subject: str) -> bool:
    """What is typed may be any command, so a rule for reading jobs or for one command is none."""
    if rule.tool == "shell":
        return rule.pattern in (None, "*")
    return (rule.pattern or "").startswith(TYPING) and rule.matches("job", subject)


def _carried(deny: Iterable[str], workspace: Path, folder: Path) -> Iterator[Rule]:
    """Yields a session's rules for paths, as they hold in an added folder."""
    for text in deny:
        rule, written = Rule.parse(text, workspace), text.partition("(")[2][:-1]
        if written and rule.tool in _PATH_TOOLS:
            for pattern in carried_to(folder, workspace, written):
                yield rule._replace(pattern=pattern)


def consenting_rule(command: str) -> str:
    return f"git({consenting_pattern(shlex.split(command))})"


def _url_views(address: str) -> list[str]:
    """As the server will see it, and as people write it in a rule."""
    import httpx

    try:
        url = httpx.URL(address.strip())
        host = url.host.rstrip(".")
    except (httpx.InvalidURL, UnicodeError):
        return []
    site = host if url.port in (None, 80, 443) else f"{host}:{url.port}"
    page = site + re.sub("/+", "/", url.path)
    query = f"?{url.query.decode()}" if url.query else ""
    return [
        host,
        site,
        page,
        page + query,
        f"{url.scheme}://{page}",
        f"{url.scheme}://{page}{query}",
    ]


def _fields(arguments: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(arguments), dict):
            return fields
    return {}


def secret_patterns(settings: Settings, workspace: Path) -> tuple[str, ...]:
    """Returns what the sandbox hides: the secrets, and whatever a rule forbids reading."""
    unreadable = Rules((), settings.deny, workspace).denied_paths("read")
    return (*(anchored(pattern, workspace) for pattern in settings.secrets), *unreadable)
