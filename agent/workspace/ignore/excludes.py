"""Gathers git's ignore rules for a workspace: the user's, the repository's and each folder's."""

import os
from pathlib import Path

from agent.errors import UsageError
from agent.text.decoding import decode
from agent.workspace.files import read_within, seen_from
from agent.workspace.git.command import GitFailed, HostGit
from agent.workspace.git.formats import parse_config
from agent.workspace.git.repository import find_repository, inherited_files
from agent.workspace.git.settings import default_ignore_file
from agent.workspace.ignore.gitignore import IgnoreRules

MOST_BYTES = 2**20
_SECONDS = 10


class Excludes:
    """Tells what git would ignore.

    It blocks. It raises UsageError where rules cannot be read, since some file would then leak.
    """

    def __init__(self, workspace: Path, content: Path | None = None, first: bytes = b"") -> None:
        """Reads the rules.

        The folders' own ignore files are read in `content`, which is a copy of the workspace.
        `first` holds patterns that any other rule can overrule.
        """
        self._workspace, self._content = workspace, content or workspace
        repository = find_repository(workspace)
        self._git = HostGit(repository.git_folder if repository else Path(os.devnull))
        root = repository.root if repository else workspace
        settings = self._settings()
        users = root / settings.get("core.excludesfile", default_ignore_file())
        files = [(Path(os.path.realpath(users)), root)]
        if repository:
            files.append((Path(os.path.realpath(repository.common_folder / "info/exclude")), root))
        files += [(path, path.parent) for path in inherited_files(workspace, ".gitignore")]
        ignore_case = settings.get("core.ignorecase", "").lower() in ("true", "yes", "on", "1")
        rules = IgnoreRules(ignore_case=ignore_case).extended(first)
        for path, folder in files:
            above = seen_from(folder, workspace)
            rules = rules.extended(_sparing(above, _read(path)), above=above)
        self.outer = rules
        """The rules that come from outside the workspace."""
        self._rules: dict[str, IgnoreRules] = {}

    def ignores(self, path: str) -> bool:
        """Whether the rules match a path, tracked or not. A folder's path ends in a slash."""
        return self._rules_in(path[: path.rfind("/", 0, -1) + 1]).ignores(path)

    def _rules_in(self, folder: str) -> IgnoreRules:
        if folder in self._rules:
            return self._rules[folder]
        rules, below = self.outer, ""
        for name in ("", *folder.split("/")[:-1]):
            if name:
                below += f"{name}/"
            if below not in self._rules:
                self._rules[below] = self._with_own_files(rules, below)
            rules = self._rules[below]
        return rules

    def _with_own_files(self, rules: IgnoreRules, below: str) -> IgnoreRules:
        is_nested = below and os.path.exists(f"{self._workspace}/{below}.git")
        if is_nested and (inner := find_repository(self._workspace / below)):
            rules = rules.extended(_read(inner.common_folder / "info/exclude"), below=below)
        if os.path.exists(f"{self._content}/{below}.gitignore"):
            rules = rules.extended(_read(self._content / below / ".gitignore"), below=below)
        return rules

    def _settings(self) -> dict[str, str]:
        asked = ("config", "-z", "--path", "--get-regexp", r"^core\.(excludesfile|ignorecase)$")
        try:
            status, found, errors = self._git.attempt(*asked, timeout=_SECONDS)
        except UsageError:  # There is no git, and so no setting of git's.
            return {}
        except GitFailed as error:
            status, errors = 2, str(error)
        if status > 1:
            raise UsageError(
                f"Cannot tell which files git ignores: {errors.strip()}\nCorrect git's settings."
            )
        return dict(parse_config(found))


def _sparing(above: str, content: bytes) -> bytes:
    """Drops the lines that ignore the workspace itself, which the user has chosen all the same."""
    decoded = decode(content)
    if not (above and decoded and IgnoreRules().extended(content).ignores(above)):
        return content
    lines = (line.encode(errors="replace") for line in decoded.text.splitlines())
    return b"\n".join(line for line in lines if not IgnoreRules().extended(line).ignores(above))


def _read(path: Path) -> bytes:
    content = read_within(path, path.parent, MOST_BYTES + 1) or b""
    if len(content) > MOST_BYTES:
        raise UsageError(
            f"{path} is larger than {MOST_BYTES // 2**20} MiB. Name folders or patterns in it, "
            "in place of single files."
        )
    return content
