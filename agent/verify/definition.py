"""Finds the scripts, makefiles and package scripts that a test command leads to."""

import contextlib
import fnmatch
import glob
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from agent.text.shell_syntax import script_commands, unwrapped
from agent.verify.linters import is_linter
from agent.workspace.files import read_within
from agent.workspace.project.manifests import MAKEFILES

_SHELLS = ("sh", "bash", "zsh", "dash", "source", ".")
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*|node|deno|bun|tsx|ruby|perl|php|lua|bats|expect")
_LAUNCHERS = ("uv", "poetry", "pdm", "pipenv", "hatch", "bundle")
_FETCHERS = ("npx", "bunx", "uvx", "cross-env")
_SEQUENCERS = ("npm-run-all", "run-s", "run-p")
_CONFIG_OPTIONS = (
    *("-c", "--config", "--rcfile", "--config-file", "--config-path", "--append-config"),
    *("--ignore-path", "--project", "-p"),
)
_RULE = re.compile(r"(?m)^([^\s#:=][^#:=\n]*)::?(?!=)([^\n;]*)((?:;.*)?(?:\n(?:\t.*|#.*|$))*)")
_VARIABLE = re.compile(r"(?m)^(?:export +)?(\w+) *[:?]*= *(.*)$")
_CHECK = re.compile(r"(checks?|verify|run[_-]?tests?)([_.*-]|$)")
_COMPILED = re.compile(r"\.(o|a|so|c|cc|cpp|h|hpp)$")
_SHARED_FILES = ("pyproject.toml", "setup.cfg", "package.json")
_MAX_DEPTH = 5
_REFERENCE = re.compile(r"\$[({](\w+)[)}]")
_MOST_EXPANDED = 4 * 2**20


@dataclass
class Definition:
    """The files and programs that a test command leads to."""

    scripts: set[str] = field(default_factory=set)
    """Files that are run, or that output is compared with."""
    settings: set[str] = field(default_factory=set)
    programs: set[str] = field(default_factory=set)
    """The names of all that it calls, Python modules and such as `go:vet` included."""


def define(command: str, root: Path, guard: str | None = None) -> Definition:
    reader = _DefinitionReader(root)
    for each in filter(None, (command, guard)):  # Each starts in the root.
        reader.follow(each, "", 0)
    return reader.found


class _DefinitionReader:
    """Follows a command through scripts, makefiles and package scripts."""

    def __init__(self, root: Path) -> None:
        self.found = Definition()
        self._root = root
        self._seen: set[tuple[str, str]] = set()

    def follow(self, script: str, folder: str, depth: int) -> None:
        if depth > _MAX_DEPTH or (script, folder) in self._seen:
            return
        self._seen.add((script, folder))
        commands = script_commands(script)
        # What feeds a comparison is the program under test.
        compares = any(words[0] in ("diff", "cmp") for words in commands)
        for words in commands:
            if not any(map(is_linter, _without_launcher(words)[:3])):
                self._add_checks(words, folder)
            if words[0] == "cd" and words[1:] and (self._root / folder / words[1]).is_dir():
                folder = os.path.normpath(os.path.join(folder, words[1]))
            else:
                known = set(self.found.scripts)
                self._follow_command(_without_launcher(words), folder, depth + 1)
                if compares and words[0] not in ("diff", "cmp"):
                    self.found.scripts = known

    def _add_checks(self, words: list[str], folder: str) -> None:
        """Adds the files that a command only mentions, if their names say that they are checks."""
        for word in words:
            if _CHECK.match(os.path.basename(word)) and not word.startswith(("/", "..")):
                names = glob.glob(word, root_dir=self._root / folder)
                paths = filter(None, (self._file(name, folder) for name in names))
                self.found.scripts.update(p for p in paths if "\0" not in self._text(p)[:100])

    def _follow_command(self, words: list[str], folder: str, depth: int) -> None:
        program, arguments = os.path.basename(words[0]), words[1:]
        plain = [word for word in arguments if not word.startswith("-")]
        self.found.programs.add(program)
        if program in ("go", "cargo"):
            self.found.programs.update([f"{program}:{w}" for w in plain if w[:1] != "+"][:1])
        elif program == "cmake" and {"test", "check"} & set(plain):
            self.found.programs.add("ctest")
        elif program in _SEQUENCERS:
            for pattern in plain:
                self._follow_package([pattern], folder, depth)
        elif program in ("make", "gmake"):
            self._follow_make(arguments, folder, depth)
        elif program in ("npm", "yarn", "pnpm"):
            self._follow_package(plain, folder, depth)
            for member in self._workspaces(folder):
                self._follow_package(plain, member, depth)
        elif program in _SHELLS and "-c" in arguments and plain:
            self.follow(plain[0], folder, depth)
        elif _INTERPRETER.fullmatch(program) and (module := _after(arguments, "-m")):
            self.found.programs.add(module)
            self._add_script(module.replace(".", "/") + ".py", folder, depth)
        elif program in _SHELLS or _INTERPRETER.fullmatch(program):
            if program not in _SHELLS:
                self.found.programs.add(f"{program}:script")
            if name := next((word for word in plain if self._file(word, folder)), None):
                self._add_script(name, folder, depth, program in _SHELLS)
        elif program in ("diff", "cmp"):
            self.found.scripts.update(filter(None, (self._file(name, folder) for name in plain)))
        elif "/" in words[0] and not is_linter(program):
            self._add_script(words[0], folder, depth)
        if program not in ("cc", "gcc", "g++", "clang", "grep"):
            is_checked = any(map(is_linter, words[:3]))
            for option in _CONFIG_OPTIONS if is_checked else _CONFIG_OPTIONS[:3]:
                named = self._file(_after(arguments, option) or "", folder)
                # To prettier, -c means "check", and a source file follows.
                is_source = option == "-c" and program == "prettier"
                if named and not named.endswith(_SHARED_FILES) and not is_source:
                    self.found.settings.add(named)

    def _add_script(self, name: str, folder: str, depth: int, is_shell: bool = False) -> None:
        if path := self._file(name, folder):
            text = self._text(path)
            if not text.startswith("\x7fELF"):
                self.found.scripts.add(path)
            if is_shell or re.match(r"#!.*\b(ba|z|da)?sh\b", text):
                self.follow(text, folder, depth)

    def _follow_make(self, arguments: list[str], folder: str, depth: int) -> None:
        below, named = _after(arguments, "-C"), _after(arguments, "-f", "--file")
        folder = os.path.normpath(os.path.join(folder, below or ""))
        names = [named] if named else MAKEFILES
        # Those that do not exist too, since a new one could take precedence.
        paths = [os.path.normpath(os.path.join(folder, name)) for name in names]
        text = "\n".join(map(self._text, paths)).replace("\\\n", " ")
        for included in " ".join(re.findall(r"(?m)^-?include +(.+)$", text)).split():
            paths.append(os.path.normpath(os.path.join(folder, included)))
            text += "\n" + self._text(paths[-1])
        self.found.settings.update(paths)
        values = {"MAKE": "make", **dict(_VARIABLE.findall(text))}
        for _ in range(2):
            text = _expanded(text, values)
        rules = [
            (names.split(), needs.split(), recipe) for names, needs, recipe in _RULE.findall(text)
        ]
        goals = [
            a for a in arguments if not re.match(r"-|\d+$|\w+=", a) and a not in (below, named)
        ]
        goals = goals or [name for names, _, _ in rules for name in names if name[0] != "."][:1]
        # The list grows as we go. What builds a file may well be the bug, so it stops there.
        for goal in goals:
            for names, needs, recipe in rules:
                if goal in names:
                    self._add_checks(needs, folder)
                    if any("." in need and not _COMPILED.search(need) for need in needs):
                        self.found.programs.add("make:file")  # Its recipe may run anything.
                    goals += [need for need in needs if "." not in need and need not in goals]
                    self.follow(re.sub(r"(?m)^[\t;][@+ -]*", "", recipe), folder, depth)

    def _follow_package(self, words: list[str], folder: str, depth: int) -> None:
        name = next((word for word in words if word not in ("run", "run-script")), "")
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
            scripts = json.loads(self._text(os.path.join(folder, "package.json"))).get(
                "scripts", {}
            )
            for each in (named := fnmatch.filter(scripts, name)):
                self.follow(scripts[each], folder, depth)
            if name and not named:  # Yarn and pnpm then run the program of that name.
                self.found.programs.add(name)
            for hook in (f"pre{name}", f"post{name}"):
                # Its linters count, but a script that it runs may well hold the bug.
                known = set(self.found.scripts)
                self.follow(scripts.get(hook, ""), folder, depth)
                self.found.scripts = known

    def _workspaces(self, folder: str) -> list[str]:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            patterns = json.loads(self._text(os.path.join(folder, "package.json")))["workspaces"]
            found = (
                n for pattern in patterns for n in glob.glob(pattern, root_dir=self._root / folder)
            )
            return [os.path.normpath(os.path.join(folder, name)) for name in found]
        return []

    def _file(self, name: str, folder: str) -> str | None:
        path = os.path.normpath(os.path.join(folder, name))
        inside = not path.startswith(("/", "../")) and "\0" not in path
        return path if inside and os.path.isfile(self._root / path) else None

    def _text(self, path: str) -> str:
        return os.fsdecode(read_within(self._root / path, self._root, 2**18) or b"")


def _expanded(text: str, values: dict[str, str]) -> str:
    """Expands make's variables, unless those that name each other would make the text huge."""
    if sum(len(values.get(name, "")) for name in _REFERENCE.findall(text)) > _MOST_EXPANDED:
        return text
    return _REFERENCE.sub(lambda name: values.get(name[1], name[0]), text)


def _without_launcher(words: list[str]) -> list[str]:
    words = words[-len(unwrapped(words)) :]
    launches = words[0] in _LAUNCHERS and words[1:2] in (["run"], ["exec"])
    launches |= words[0] in ("npm", "yarn", "pnpm") and words[1:2] in (["exec"], ["dlx"])
    if launches or words[0] in _FETCHERS:
        rest = words[2:] if launches else words[1:]
        start = next((n for n, word in enumerate(rest) if not re.match(r"-|\w+=", word)), None)
        if start is not None:
            return [re.sub(r"(?<=\w)@.*|^@biomejs/", "", rest[start]), *rest[start + 1 :]]
    return words[2:] if words[0] == "timeout" and words[2:] else words


def _after(arguments: list[str], *options: str) -> str | None:
    for option, value in zip(arguments, [*arguments[1:], None], strict=False):
        name, equals, attached = option.partition("=")
        if name in options:
            return attached if equals else value
    return None
