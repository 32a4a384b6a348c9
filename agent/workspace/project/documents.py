"""Loads skills and custom commands, which are Markdown files that may begin with YAML."""

import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from agent.text.decoding import decode
from agent.text.escaping import well_formed
from agent.text.wording import in_one_line
from agent.workspace.files import read_within
from agent.workspace.ignore.secrets import is_secret

logger = logging.getLogger(__name__)

_PROJECT_FOLDERS = (".kimi-agent", ".agents", ".claude")
_MAX_BYTES, _MAX_FRONT, _MOST = 2**18, 8000, 200
_NAME = re.compile(r"\w[\w.-]{0,63}")
_FRONT = re.compile(r"\s*---[ \t]*\n(.*?\n)?---[ \t]*(\n|\Z)", re.DOTALL)
_INVOCATION = re.compile(r"/(\S+)\s*(.*)", re.DOTALL)


@dataclass(frozen=True)
class Document:
    """One skill or custom command."""

    description: str
    body: str
    folder: Path
    in_workspace: Path | None
    """Its folder from the workspace's root, which holds for a copy of the workspace too."""

    def read_beside(self, name: str) -> bytes | None:
        return None if "\0" in name else read_within(self.folder / name, self.folder, _MAX_BYTES)

    def names_beside(self) -> list[str]:
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return sorted(str(path.relative_to(self.folder)) for path in files)[:_MOST]


@dataclass
class Library:
    """A session's skills and commands, and why any were left out."""

    skills: dict[str, Document] = field(default_factory=dict)
    commands: dict[str, Document] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def expanded(self, prompt: str) -> str:
        """Expands `/NAME ARGUMENTS` to its command's text. Any other prompt stays as it is."""
        found = _INVOCATION.fullmatch(prompt)
        if not found or found[1] not in self.commands:
            return prompt
        body, arguments = self.commands[found[1]].body, found[2].strip()
        return (
            body.replace("$ARGUMENTS", arguments)
            if "$ARGUMENTS" in body
            else f"{body}\n\n{arguments}".strip()
        )


def load_library(workspace: Path, user_folder: Path, secrets: tuple[str, ...] = ()) -> Library:
    """Loads the user's and the project's documents.

    Of two with one name, the user's own wins, so that no project can change what it does.
    """
    library = Library()
    for root in (user_folder, *(workspace / name for name in _PROJECT_FOLDERS)):
        own = root == user_folder
        for kind, found in (("skills", library.skills), ("commands", library.commands)):
            for name, path in _candidates(root / kind, kind):
                if name in found or len(found) >= _MOST:
                    continue
                try:
                    if not own and is_secret(path, workspace, secrets):
                        raise ValueError("it is, or links to, a file hidden from the agent")
                    found[name] = _read(name, path, None if own else workspace, kind == "skills")
                except ValueError as error:
                    library.problems.append(well_formed(f"{path} is left out: {error}."))
    return library


def _candidates(folder: Path, kind: str) -> Iterator[tuple[str, Path]]:
    try:
        names = sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        logger.warning("Cannot list %s: %s", folder, error.strerror)
        return
    for name in names:
        if kind == "commands" and name.endswith(".md"):
            yield name.removesuffix(".md"), folder / name
        elif kind == "skills" and os.path.lexists(folder / name / "SKILL.md"):
            yield name, folder / name / "SKILL.md"


def _read(name: str, path: Path, workspace: Path | None, needs_description: bool) -> Document:
    folder = Path(os.path.realpath(path.parent))
    if not _NAME.fullmatch(name):
        raise ValueError("name it with letters, digits and dashes")
    # A project's link could otherwise put any file of the user's, or a secret, into the prompt.
    inside = workspace is None or folder.is_relative_to(workspace)
    data = read_within(path, folder if workspace else Path("/"), _MAX_BYTES + 1) if inside else None
    decoded = decode(data) if data is not None and len(data) <= _MAX_BYTES else None
    if decoded is None:
        raise ValueError("it must be a text file of 256 KiB or less, and link to nowhere else")
    text = "\n".join(well_formed(decoded.text).splitlines())
    front = _FRONT.match(text)
    body = text[front.end() if front else 0 :].strip()
    description = ""
    # A command needs none, and other agents' keys, such as `argument-hint`, are often not YAML.
    if front and (needs_description or "description" in front[0]):
        description = _description(front[1] or "", text[: front.start(1)].count("\n"))
    if not body:
        raise ValueError("it is empty")
    if needs_description and not description:
        raise ValueError("begin it with a `description:` between two lines of ---")
    summary = description or body.partition("\n")[0].lstrip("# ")
    return Document(
        in_one_line(summary, 1024),
        body,
        folder,
        workspace and folder.relative_to(workspace),
    )


def _description(front: str, lines_above: int) -> str:
    import yaml

    try:
        # Only strings, and only the top level: nothing in it is built or expanded.
        root = yaml.compose(front[:_MAX_FRONT], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        # People write colons in a description without quoting it.
        if plain := re.search(r"(?m)^description: *([^\s|>].*)", front):
            return plain[1]
        mark = getattr(error, "problem_mark", None)
        raise ValueError(
            f"line {lines_above + 1 + (mark.line if mark else 0)} is not valid YAML"
        ) from None
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    values = (value for key, value in pairs if key.value == "description")
    return next(
        (well_formed(value.value) for value in values if isinstance(value, yaml.ScalarNode)), ""
    )
