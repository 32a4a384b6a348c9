"""Finds a project's keys, in its untracked files, its remotes and the environment."""

import contextlib
import itertools
import logging
import math
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from agent.errors import UsageError
from agent.text.decoding import decode
from agent.workspace.files import read_within
from agent.workspace.git.command import GitFailed, HostGit
from agent.workspace.git.repository import find_repository, folders_from_root
from agent.workspace.ignore.secrets import TEMPLATE_ENDINGS, holds_credentials, is_translation
from agent.workspace.keys import values
from agent.workspace.keys.files import Walk, candidates_in, candidates_named
from agent.workspace.keys.masker import Masker
from agent.workspace.keys.values import Key

logger = logging.getLogger(__name__)

WHOLE_TREE = math.inf
# How many names of the tree are looked at.
_EACH_TURN, _EACH_CALL = 10_000, 1000
_MOST_BYTES = 2**18
_LARGEST_KEY_FILE = 2**14
_GIT_SECONDS = 1.0
_SECRET_VARIABLE = re.compile("KEY|TOKEN|SECRET|PASSW|CREDENTIAL")
# A shorter value may be an ordinary word, such as a test database's password.
_SHORTEST_KEY, _SHORTEST_OTHER = 8, 12


class ProjectMasker(Masker):
    """A masker that keeps looking for the project's keys."""

    def __init__(self, workspace: Path, owner: Masker | None = None) -> None:
        """The keys of an added folder go to the `owner`, which is the masker of the workspace."""
        super().__init__()
        self._owner = owner or self
        self._added: dict[Path, ProjectMasker] = {}
        self._workspace = workspace
        self._repository = find_repository(workspace)
        self._root = self._boundary = self._repository.root if self._repository else workspace
        self._near = folders_from_root(workspace)
        self._walk = Walk(workspace)
        self._stamps: dict[Path, tuple[int, ...]] = {}
        self._watched: dict[Path, None] = {}
        self._git_settings = [Path(os.path.expanduser("~/.gitconfig"))]
        if repository := self._repository:
            self._git_settings += [repository.common_folder / "config"]
            self._git_settings += [repository.git_folder / "config.worktree"]
            self._git_settings += itertools.islice(
                repository.common_folder.glob("modules/*/config"), 100
            )
        self._unchecked: dict[str, Path] = {}
        """The values from files that git has not been asked about yet."""
        self._public: dict[str, bool] = {}

    def add_environment(self, model_keys: Iterable[str], passed: Collection[str] = ()) -> None:
        """Adds the model's keys and those in the environment.

        `passed` names the variables that the project's commands are given.
        """
        keys = [Key("api-key", key) for key in model_keys if len(key) >= _SHORTEST_KEY]
        for name, value in os.environ.items():
            if name in passed:
                keys += values.in_variable(name, value)
                keys += values.in_file(name, value)  # It may be JSON, or a connection string.
            keys += values.logins(name, value)
            shortest = _SHORTEST_KEY if name.endswith("API_KEY") else _SHORTEST_OTHER
            if len(value := value.strip()) < shortest or not _SECRET_VARIABLE.search(name.upper()):
                continue
            if name.endswith("API_KEY"):
                keys.append(Key(name, value))
            else:
                keys += values.in_variable(name, value)
        self._public |= {key.value: False for key in keys}
        self.add(keys)

    def follow_links(self) -> None:
        """Follows links out of the project too, since commands can when there is no sandbox."""
        self._boundary = Path("/")

    def include(self, folders: Iterable[Path]) -> None:
        for folder in folders:
            if folder not in self._added:
                added = self._added[folder] = ProjectMasker(folder, owner=self)
                if self._boundary == Path("/"):
                    added.follow_links()
                added.survey()

    def survey(self, budget: float = _EACH_TURN) -> None:
        if budget == WHOLE_TREE:
            self._walk = Walk(self._workspace)
        near = (path for folder in self._near for path in candidates_in(folder, _EACH_CALL))
        # Sorted, so that a key has the same mask in every session.
        found = sorted({*near, *self._walk.advance(budget)}, key=lambda p: (len(p.parts), p))
        self._read([*self._git_settings, *self._watched, *found])
        for added in self._added.values():
            added.survey(budget)

    def look(self, mentions: str = "") -> None:
        self.survey(_EACH_CALL)
        folders = (self._workspace, *self._added)
        named = [path for folder in folders for path in candidates_named(mentions, folder)]
        for masker in (self, *self._added.values()):
            masker._read(named)
            if "commit" in mentions:  # Or the agent's own commit of `.env` would lift the masks.
                masker._ask_git()

    def _read(self, paths: Iterable[Path]) -> None:
        new: list[Key] = []
        for path in dict.fromkeys(paths):
            with contextlib.suppress(OSError):
                status = path.stat()
                stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
                if self._stamps.get(path) != stamp:
                    self._stamps[path] = stamp
                    new += self._keys_in(path, status.st_size)
        if new:
            self._owner.add(new)

    def _keys_in(self, path: Path, size: int) -> list[Key]:
        is_ours, by_name = path in self._git_settings, holds_credentials(path.name)
        is_gits = is_ours or path.parts[-2:] == (".git", "config")
        if not (is_gits or by_name or size <= _LARGEST_KEY_FILE):
            return []
        data = read_within(path, Path("/") if is_ours else self._boundary, _MOST_BYTES)
        if not (decoded := decode(data or b"")):
            return []
        if is_gits:
            keys = list(values.logins("remote", decoded.text))
            self._public |= {key.value: False for key in keys}
        elif by_name and not is_translation(path):
            keys = list(values.in_file(path.name, decoded.text))
        else:
            keys = list(values.private_keys(decoded.text))
        if decoded.encoding.startswith("utf-16"):  # As `cat` shows it.
            keys += [Key(key.name, "␀".join(key.value)) for key in keys]
        if keys:
            self._watched[path] = None
        for key in keys:
            if key.value not in self._public:
                self._unchecked.setdefault(key.value, path)
        return keys

    def _is_public(self, key: Key) -> bool:
        """Whether a key is committed or in a sample.

        Git is asked only once a key turns up in some text, so that starting needs no git.
        """
        verdicts = []
        for masker in (self, *self._added.values()):
            if key.value not in masker._public:
                masker._ask_git()
            if key.value in masker._public:
                verdicts.append(masker._public[key.value])
        return bool(verdicts) and all(verdicts)

    def _ask_git(self) -> None:
        unchecked, self._unchecked = self._unchecked, {}
        if unchecked:
            public = self._committed(unchecked) if self._repository else self._in_samples(unchecked)
            self._public = {value: value in public for value in unchecked} | self._public

    def _committed(self, sources: dict[str, Path]) -> set[str]:
        """Returns the values that are committed in their own file, or in a sample beside it.

        A value that a person made up may be committed anywhere.

        HEAD decides and not the index, or `git add` would lift the masks.
        """
        files = {p for path in set(sources.values()) for p in (path, *_samples_beside(path))}
        names = [p.relative_to(self._root) for p in files if p.is_relative_to(self._root)]
        public = set()
        if names:
            public |= self._grep(sources, [f":(top,literal){name}" for name in names])
        if made_up := [value for value in sources.keys() - public if _is_made_up(value)]:
            public |= self._grep(made_up, [":/"], "--word-regexp")
        return public

    def _grep(self, wanted: Collection[str], paths: list[str], *how: str) -> set[str]:
        assert self._repository
        options = [*how, "-FohI", "--no-color", "--no-line-number", "--no-column", "-f", "-"]
        try:
            _, found, _ = HostGit(self._repository.git_folder).attempt(
                *("grep", *options, "HEAD", "--", *paths),
                stdin="\n".join(wanted).encode(errors="replace"),
                timeout=_GIT_SECONDS,
            )
        except (GitFailed, UsageError, OSError) as error:
            logger.info("Cannot tell which values are committed, so all are masked: %s", error)
            return set()
        return set(found.decode(errors="replace").split("\n"))

    def _in_samples(self, sources: dict[str, Path]) -> set[str]:
        samples = {p for path in set(sources.values()) for p in _samples_beside(path)}
        texts = [decode(read_within(path, self._root, _MOST_BYTES) or b"") for path in samples]
        shown = "\n".join(decoded.text for decoded in texts if decoded)
        return {value for value in sources if _is_made_up(value) and value in shown}


def _samples_beside(path: Path) -> list[Path]:
    names = (f"{stem}.{ending}" for stem in (path.name, ".env") for ending in TEMPLATE_ENDINGS)
    return [path.with_name(name) for name in names]


def _is_made_up(value: str) -> bool:
    return len(value) <= 60 and not values.looks_random(value)
