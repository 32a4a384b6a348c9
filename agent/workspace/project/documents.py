"""Loads skills, custom commands and subagents, which are Markdown files that begin with YAML."""

import logging
import os
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from agent.storage.paths import Home
from agent.text.command_names import full_command_name
from agent.text.escaping import well_formed
from agent.text.wording import in_one_line
from agent.workspace.files import read_within
from agent.workspace.git.repository import folders_from_root
from agent.workspace.ignore.secrets import is_secret
from agent.workspace.project.arguments import with_arguments
from agent.workspace.project.front_matter import FrontMatter
from agent.workspace.project.instructions import text_of
from agent.workspace.project.places import PROJECT_FOLDERS, other_agents_folders, passes_through

logger = logging.getLogger(__name__)

Kind = Literal["skills", "commands", "agents"]

_MAX_BYTES, _MOST, _DEEPEST = 2**18, 200, 4
_NAME = re.compile(r"\w[\w.:+-]{0,127}")
_INVOCATION = re.compile(r"/(\S+)\s*(.*)", re.DOTALL)
_OWN_FOLDER = re.compile(r"\$\{(CLAUDE|KIMI)_SKILL_DIR\}")
_INLINE_COMMAND = re.compile(r"(?<!\S)!`[^`\n]+`")
_KEYS_READ_LATER = (
    *("name", "tools", "disallowed-tools", "permission-mode", "arguments"),
    *("user-invocable", "disable-model-invocation"),
)
_NOT_RUN = "[Each !`command` above stands for its output. It has not been run: run it first.]"


@dataclass(frozen=True)
class Document:
    """One skill, custom command or subagent."""

    description: str
    body: str
    folder: Path
    in_workspace: Path | None
    """Its folder from the workspace's root, which holds for a copy of the workspace too."""
    keys: FrontMatter = field(default=FrontMatter(""), compare=False)
    is_skill: bool = False
    has_files: bool = True
    """Whether the other files in its folder are its own."""

    def instructions(self, typed: str | None = None) -> str:
        """Returns the body for the model, with any arguments that the user typed filled in."""
        text = _OWN_FOLDER.sub(lambda _: str(self.in_workspace or self.folder), self.body)
        # The model runs them, so that they pass the sandbox and the permissions.
        note = f"\n\n{_NOT_RUN}" if _INLINE_COMMAND.search(text) else ""
        if typed is not None:
            names = re.findall(r"[A-Za-z_][\w-]*", self.keys.word("arguments"))
            text = with_arguments(text, typed, names, is_hinted="argument-hint" in self.keys)
        return text + note

    def read_beside(self, name: str) -> bytes | None:
        return None if "\0" in name else read_within(self.folder / name, self.folder, _MAX_BYTES)

    def names_beside(self) -> list[str]:
        files = (
            (path for path in self.folder.rglob("*") if path.is_file()) if self.has_files else ()
        )
        return sorted(str(path.relative_to(self.folder)) for path in files)[:_MOST]


@dataclass
class Library:
    """A session's skills, commands and subagents, and why any were left out."""

    skills: dict[str, Document] = field(default_factory=dict)
    commands: dict[str, Document] = field(default_factory=dict)
    """The user can call a skill as a command too."""
    subagents: dict[str, Document] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def expanded(self, prompt: str) -> str:
        """Expands `/NAME ARGUMENTS` to its command's text. Any other prompt stays as it is."""
        found = _INVOCATION.fullmatch(prompt)
        if not (found and (name := full_command_name(found[1], self.commands))):
            return prompt
        command = self.commands[name]
        text = command.instructions(found[2].strip())
        if command.is_skill:
            text += f"\n\n[The skill {name} is in {command.in_workspace or command.folder}/.]"
        return text


class _Source(NamedTuple):
    folder: Path
    boundary: Path | None
    """What its links may not lead out of. The user's own have none."""
    is_settings: bool = False


def load_library(workspace: Path, home: Home, secrets: tuple[str, ...] = ()) -> Library:
    """Loads the user's and the project's documents. Of two with one name, the first is kept."""
    problems: list[str] = []
    skills, commands, subagents = (
        _load_all(kind, workspace, home, secrets, problems)
        for kind in ("skills", "commands", "agents")
    )
    for name, skill in skills.items():
        if skill.keys.word("user-invocable").lower() != "false":
            commands.setdefault(name, skill)
    for_the_model = {
        name: skill
        for name, skill in skills.items()
        if skill.keys.word("disable-model-invocation").lower() != "true"
    }
    return Library(for_the_model, commands, subagents, list(map(well_formed, problems)))


def skill_folders_outside(workspace: Path, home: Home, secrets: tuple[str, ...]) -> Iterator[Path]:
    """Yields the folders of the user's skills, and of the project's above the workspace."""
    for source in _sources(workspace, home):
        if source.boundary != workspace:
            for path in _files_in(source.folder / "skills", "skills", source.boundary):
                is_hidden = not source.is_settings and is_secret(path, workspace, secrets)
                if _is_for_skills(path.parent, source.boundary) and not is_hidden:
                    yield path.parent


def _is_for_skills(folder: Path, boundary: Path | None) -> bool:
    """A project's link could otherwise open any folder above the workspace, with no trust."""
    real = Path(os.path.realpath(folder))
    return boundary is None or (
        real.is_relative_to(boundary) and "skills" in real.relative_to(boundary).parts[:-1]
    )


def _sources(workspace: Path, home: Home) -> Iterator[_Source]:
    """The settings folder comes first, so that no project can change what its files do."""
    yield _Source(home.config, None, is_settings=True)
    folders = folders_from_root(workspace)
    for folder in reversed(folders):
        # The agent can make links in the workspace, to what it may not read above it.
        boundary = workspace if folder == workspace else folders[0]
        yield from (_Source(folder / name, boundary) for name in PROJECT_FOLDERS)
    yield from (_Source(folder, None) for folder in other_agents_folders(home, workspace))


def _load_all(
    kind: Kind, workspace: Path, home: Home, secrets: tuple[str, ...], problems: list[str]
) -> dict[str, Document]:
    found: dict[str, Document] = {}
    faults: dict[str, str] = {}
    for source in _sources(workspace, home):
        top = source.folder / kind
        for path in _files_in(top, kind, source.boundary):
            name = _name_of(path.relative_to(top), kind)
            if name in found and kind != "agents":
                continue
            if len(found) >= _MOST:
                problems.append(f"{path} and later {kind} are left out: {_MOST} are loaded.")
                return found
            try:
                document = _read(path, kind, source, workspace, secrets)
                if kind == "agents":
                    name = _hyphenated(document.keys.word("name")) or name
                if not _NAME.fullmatch(name):
                    raise ValueError("name it with letters, digits and dashes")
                found.setdefault(name, document)
                # A link that could not be followed may have led to this very file.
                faults.pop(os.path.realpath(path), None)
            except ValueError as error:
                shown = os.path.relpath(path, workspace) if source.boundary else path
                faults[os.path.realpath(path)] = f"{shown} is left out: {error}."
    problems += faults.values()
    return found


def _files_in(top: Path, kind: Kind, boundary: Path | None) -> Iterator[Path]:
    """Yields the nearest files first. Each folder is searched once, however many links it has."""
    waiting, seen = deque([(top, 0)]), set()
    while waiting:
        folder, depth = waiting.popleft()
        names = _names_in(folder)
        own = [name for name in names if name.lower() == "skill.md"]
        if kind == "skills" and depth and own:
            yield folder / own[0]
        elif names and (real := os.path.realpath(folder)) not in seen:
            seen.add(real)
            if kind != "skills":
                readme = "README.md" if kind == "agents" or depth else ""
                yield from (folder / n for n in names if n.endswith(".md") and n != readme)
            if depth < _DEEPEST and (not depth or _lies_in(folder, boundary)):
                waiting.extend((folder / name, depth + 1) for name in names)


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        logger.warning("Cannot list %s: %s", folder, error.strerror)
        return []


def _lies_in(path: Path, boundary: Path | None) -> bool:
    return boundary is None or Path(os.path.realpath(path)).is_relative_to(boundary)


def _name_of(path: Path, kind: Kind) -> str:
    if kind == "commands":
        return ":".join(map(_hyphenated, path.with_suffix("").parts))
    return _hyphenated(path.parent.name if kind == "skills" else path.stem)


def _hyphenated(name: str) -> str:
    return "-".join(name.split())


def _read(
    path: Path, kind: Kind, source: _Source, workspace: Path, secrets: tuple[str, ...]
) -> Document:
    keys = FrontMatter(_text_of(path, source, workspace, secrets))
    description = keys.text("description")
    if kind != "commands" and not description:
        raise ValueError(
            f"line {keys.line_of('description')}: begin it with a `description:` between two "
            "lines of ---"
        )
    if not keys.body:
        raise ValueError("it is empty")
    for key in _KEYS_READ_LATER:
        keys.items(key)  # A fault is told now, and not when the document is used.
    summary = description or keys.body.partition("\n")[0].lstrip("# ")
    if when := keys.text("when-to-use"):
        summary += f" {when}"
    folder = Path(os.path.realpath(path.parent))
    is_inside = source.boundary is not None and folder.is_relative_to(workspace)
    return Document(
        description=in_one_line(summary, 1024),
        body=keys.body,
        folder=folder,
        in_workspace=folder.relative_to(workspace) if is_inside else None,
        keys=keys,
        is_skill=kind == "skills",
        has_files=_is_for_skills(folder, source.boundary),
    )


def _text_of(path: Path, source: _Source, workspace: Path, secrets: tuple[str, ...]) -> str:
    # Even the user's own link may lead into the workspace, whose files are the project's.
    boundary = workspace if passes_through(path, workspace) else source.boundary
    if (boundary or not source.is_settings) and is_secret(path, workspace, secrets):
        raise ValueError("it is, or links to, a file hidden from the agent")
    # A project's link could otherwise put any file of the user's into the prompt.
    is_markdown = os.path.realpath(path).lower().endswith(".md")
    is_allowed = boundary is None or (is_markdown and _lies_in(path.parent, boundary))
    data = read_within(path, boundary or Path("/"), _MAX_BYTES + 1) if is_allowed else None
    text = text_of(data) if data is not None and len(data) <= _MAX_BYTES else None
    if text is None:
        raise ValueError(
            "it must be a text file of 256 KiB or less, and link only to the project's Markdown"
        )
    return text
