"""Loads AGENTS.md and CLAUDE.md files, with the files that they import."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from agent.storage.paths import Home
from agent.text.decoding import decode
from agent.text.escaping import well_formed
from agent.workspace.files import read_within
from agent.workspace.git.repository import folders_from_root
from agent.workspace.ignore.secrets import has_secret_name, holds_credentials, is_secret
from agent.workspace.project.markdown import prose_of
from agent.workspace.project.places import other_agents_folders, passes_through

_PLAIN_NAMES = ("AGENTS.md", "CLAUDE.md")
FILE_NAMES = (*_PLAIN_NAMES, ".kimi-code/AGENTS.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
_MAX_BYTES = 2**20
# An address or a decorator's call is none. A space in the name has a backslash before it.
_IMPORT = re.compile(r"(?<![^\s(*：，])@((?:\\ |[\w./~\\+@-]){1,300})")  # noqa: RUF001


class Import(NamedTuple):
    name: str
    line: int

    @property
    def is_surely_a_file(self) -> bool:
        """Whether its absence is worth a note, as that of `@alice` or `@types/node` is not."""
        return self.name.endswith(".md") or self.name.startswith(("./", "../", "~/"))


def imports_in(text: str) -> Iterator[Import]:
    for number, line in enumerate(prose_of(text).split("\n") if "@" in text else (), 1):
        for written in _IMPORT.findall(line):
            if name := written.replace("\\ ", " ").replace("\\", "/").rstrip("."):
                yield Import(name, number)


def is_private(path: Path) -> bool:
    """Whether a file is too likely to hold keys for an import to send it unasked."""
    return has_secret_name(path.name) or holds_credentials(path.name) or ".git" in path.parts


def only_imports(text: str) -> bool:
    """Whether a file only points to others. On Windows, git writes a link as its target's name."""
    return text.strip() in _PLAIN_NAMES or all(map(_IMPORT.fullmatch, text.split()))


def text_of(data: bytes) -> str | None:
    decoded = decode(data)
    return "\n".join(well_formed(decoded.text).splitlines()) if decoded else None


def cut(text: str, limit: int) -> str:
    text = text.strip()
    return (
        text if len(text) <= limit else f"{text[:limit]}\n[Cut here. Read the file for the rest.]"
    )


def load_instructions(
    workspace: Path, home: Home, limit: int, secrets: tuple[str, ...] = ()
) -> tuple[str, list[str]]:
    """Returns the instructions, and notices for the user.

    The user's own files come first, and then each folder's from the repository's root down.
    The files of one folder share the limit with all that they import.

    Headings hold no absolute path, so that every checkout gives the same prompt.
    """
    loader = _Loader(workspace, home, limit, secrets)
    for folder in (home.config, *other_agents_folders(home, workspace)):
        for name in _PLAIN_NAMES:
            loader.add(folder / name, is_own=True)
    for folder in folders_from_root(workspace):
        loader.room = limit
        for name in FILE_NAMES:
            loader.add(folder / name, is_own=False)
    return "\n\n".join(loader.sections), list(dict.fromkeys(loader.notices))


class _Loader:
    def __init__(self, workspace: Path, home: Home, limit: int, secrets: tuple[str, ...]) -> None:
        self.sections: list[str] = []
        self.notices: list[str] = []
        self.room = self._limit = limit
        self._workspace, self._home, self._secrets = workspace, home, secrets
        self._root = folders_from_root(workspace)[0]
        self._texts: set[str] = set()
        self._paths: set[Path] = set()

    def add(self, path: Path, is_own: bool) -> None:
        """Adds a file, and after it each that it imports."""
        if not (os.path.isfile(path) or os.path.islink(path)):
            return
        boundary: Path | None = self._root
        if is_own:  # The user's link may lead into the workspace, whose files are the project's.
            boundary = self._workspace if passes_through(path, self._workspace) else None
        waiting = [(path, boundary, f"{path} is left out")]
        while waiting:
            path, boundary, left_out = waiting.pop()
            real = Path(os.path.realpath(path))
            if real in self._paths:
                continue
            try:
                text = self._read(path, boundary or Path("/"))
            except ValueError as error:
                self.notices.append(f"{left_out}: {error}.")
                continue
            self._paths.add(real)
            shown = self._show(path, text, is_own)
            waiting += reversed(list(self._imports(real, shown, is_own=boundary is None)))

    def _read(self, path: Path, boundary: Path) -> str:
        data = read_within(path, boundary, _MAX_BYTES)
        if data is None or (text := text_of(data)) is None:
            raise ValueError(f"it is not plain text, or not inside {boundary}")
        if is_secret(path, self._workspace, self._secrets):
            raise ValueError("it is, or links to, a file hidden from the agent")
        return text

    def _show(self, path: Path, text: str, is_own: bool) -> str:
        """Puts a text into the prompt, unless it is there. Returns the part whose imports count."""
        body, room = text.strip(), self.room
        if body in self._texts or only_imports(body):
            return text[: self._limit]
        self._texts.add(body)
        if len(body) > room:
            self.notices.append(
                f"Only the first {room:,} characters of {path} are in the prompt."
                if room
                else f"{path} is left out: a folder's instructions get {self._limit:,} characters."
            )
        if room:
            name = os.path.relpath(path, self._workspace)
            heading = f"The user's own {path.name}" if is_own else well_formed(name)
            self.sections.append(f"## {heading}\n\n{cut(body, room)}")
        self.room = max(0, room - len(body))
        return text if len(body) <= room else ""

    def _imports(
        self, importer: Path, text: str, is_own: bool
    ) -> Iterator[tuple[Path, Path | None, str]]:
        """Yields each file that may be imported, what it must lie in, and a notice's start."""
        is_agents = importer.is_relative_to(self._workspace)
        for each in imports_in(text):
            path = Path(os.path.normpath(importer.parent / os.path.expanduser(each.name)))
            left_out = f"{importer}, line {each.line}: @{each.name} is left out"
            if not os.path.isfile(path):
                if each.is_surely_a_file and not os.path.isdir(path):
                    self.notices.append(f"{left_out}: there is no such file.")
            elif refusal := self._refusal(path, is_own, is_agents):
                self.notices.append(f"{left_out}: {refusal}.")
            else:
                is_free = is_own and not passes_through(path, self._workspace)
                yield path, None if is_free else self._root, left_out

    def _refusal(self, path: Path, is_own: bool, is_agents: bool) -> str | None:
        """`is_agents` says that the agent could have written the import."""
        real = Path(os.path.realpath(path))
        if is_private(path) or is_private(real):
            return "it may hold keys"
        if is_own:
            return None if real.suffix == ".md" else "your own files can import only Markdown"
        is_ours = (folder for folder in self._home.private_folders if real.is_relative_to(folder))
        if not real.is_relative_to(self._root) or not all(map(self._root.is_relative_to, is_ours)):
            return "it lies outside the repository"
        if is_agents and real.suffix != ".md" and not real.is_relative_to(self._workspace):
            return "only Markdown can be imported from above the workspace"
        return None
