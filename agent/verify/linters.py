"""Knows linters, type checkers and builds: their names, and the files that steer them."""

import re
from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Linter:
    programs: str
    files: str
    """A pattern for the names of its settings and ignore files, in any folder."""
    sections: str = ""
    """Its parts of shared files, each as FILE:KEY."""


_GIT_IGNORES = r"\.gitignore|\.ignore"
_BUILD_LISTS = r"CMakeLists\.txt|meson\.build"
_LINTERS = (
    Linter(
        "ruff",
        rf"\.?ruff\.toml|{_GIT_IGNORES}",
        "pyproject.toml:tool.ruff pyproject.toml:project.requires-python",
    ),
    Linter(
        "flake8 pycodestyle pydocstyle pyflakes",
        r"\.flake8|\.pycodestyle|\.pydocstyle.*",
        "setup.cfg:flake8 setup.cfg:pycodestyle setup.cfg:pydocstyle pyproject.toml:tool.flake8 "
        "pyproject.toml:tool.pydocstyle",
    ),
    Linter("pylint", r"\.?pylintrc(\.toml)?", "pyproject.toml:tool.pylint setup.cfg:pylint"),
    Linter("mypy dmypy", r"\.?mypy\.ini|\.gitignore", "pyproject.toml:tool.mypy setup.cfg:mypy"),
    Linter(
        "pyright basedpyright",
        r"pyrightconfig.*\.json|baseline\.json",
        "pyproject.toml:tool.pyright pyproject.toml:tool.basedpyright",
    ),
    Linter(
        "ty pyrefly",
        rf"(ty|pyrefly)\.toml|{_GIT_IGNORES}",
        "pyproject.toml:tool.ty pyproject.toml:tool.pyrefly",
    ),
    Linter("black", r"\.gitignore", "pyproject.toml:tool.black"),
    Linter("isort", r"\.isort\.cfg|\.editorconfig", "pyproject.toml:tool.isort setup.cfg:isort"),
    Linter("bandit", r"\.bandit", "pyproject.toml:tool.bandit"),
    Linter("codespell", r"\.codespellrc", "pyproject.toml:tool.codespell setup.cfg:codespell"),
    Linter(
        "lint-imports", r"\.importlinter", "pyproject.toml:tool.importlinter setup.cfg:importlinter"
    ),
    Linter(
        "eslint xo standard",
        r"\.eslintrc.*|eslint\.config\..*|\.eslintignore|eslint-suppressions\.json|\.gitignore",
        "package.json:eslintConfig package.json:eslintIgnore package.json:xo package.json:standard",
    ),
    Linter("tsc vue-tsc tsgo", r"[tj]sconfig.*\.json"),
    Linter("biome oxlint", rf"\.?biome\.jsonc?|\.oxlintrc.*|\.eslintignore|{_GIT_IGNORES}"),
    Linter(
        "prettier",
        r"\.prettier(rc.*|ignore)|prettier\.config\..*|\.editorconfig|\.gitignore",
        "package.json:prettier",
    ),
    Linter("stylelint", r"\.stylelint.*|stylelint\.config\..*", "package.json:stylelint"),
    Linter("go:vet gofmt staticcheck golangci-lint", r"\.golangci\.\w+|staticcheck\.conf|go\.work"),
    Linter(
        "cargo:clippy cargo-clippy cargo:check cargo:fmt rustfmt",
        r"\.?(clippy|rustfmt)\.toml|rust-toolchain(\.toml)?",
        "Cargo.toml:lints Cargo.toml:workspace.lints Cargo.toml:workspace.exclude "
        "Cargo.toml:workspace.default-members Cargo.toml:lib.path",
    ),
    Linter("clang-tidy clang-format cppcheck", r"[._]clang-(tidy|format.*)|compile_flags\.txt"),
    Linter("shellcheck", r"\.?shellcheckrc"),
    Linter("rubocop", r"\.rubocop.*\.yml"),
    Linter("pre-commit", r"\.pre-commit-config\.ya?ml"),
)
_BUILDS = (
    Linter("cmake ctest meson ninja", rf"{_BUILD_LISTS}|.*\.cmake|CMake\w*Presets\.json"),
    Linter("cargo:build", r"rust-toolchain(\.toml)?", "Cargo.toml:lints Cargo.toml:lib.path"),
    Linter("go:build cc c++ gcc g++ clang clang++ javac rustc", r"go\.work"),
)
# What these run is not followed, so it may be any linter.
_DRIVERS = {"tox", "nox", "pre-commit", "just", "task", "poe", "turbo", "nx", "lerna"}
_RUN_NO_TEST = {
    *("make", "gmake", "npm", "yarn", "pnpm", "npx", "bunx", "uvx", "run-s", "run-p"),
    *("npm-run-all", "cargo", "go", "sh", "bash", "echo", "printf", "cd", "set", "mkdir", "rm"),
    *("touch", "true", "exit", "export", "ar", "tee", "python", "python3"),
}
_SOURCE_NAME = re.compile(rb"[\w./${}-]+\.(c|cc|cpp|cxx|h|hpp)'?,?")


class Checks:
    """The linters, type checkers and builds that a command leads to."""

    def __init__(self, programs: Collection[str]) -> None:
        called = set(programs)
        linters = [each for each in _LINTERS if called & set(each.programs.split())]
        builds = [each for each in _BUILDS if called & set(each.programs.split())]
        known = {name for each in (*linters, *builds) for name in each.programs.split()}
        self.has_linter = bool(linters)
        self.runs_no_test = bool(known) and called <= (known | _RUN_NO_TEST) - {"ctest"}
        self._steered = [*(_LINTERS if called & _DRIVERS else linters), *builds]

    def is_settings_file(self, name: str) -> bool:
        return any(re.fullmatch(each.files, name) for each in self._steered)

    def sections(self, name: str) -> list[str]:
        parts = (part.partition(":") for each in self._steered for part in each.sections.split())
        return [key for file, _, key in parts if file == name]


def is_linter(program: str) -> bool:
    return any(program in each.programs.split() for each in _LINTERS)


def only_lists_more_sources(name: str, old: bytes, new: bytes) -> bool:
    """Whether a build's list only gained source files, which is how many builds are mended."""
    if not re.fullmatch(_BUILD_LISTS, name):
        return False
    kept = re.findall(rb"[^\s()\[\],]+", old)[::-1]
    for word in re.findall(rb"[^\s()\[\],]+", new):
        if kept and word == kept[-1]:
            kept.pop()
        elif not _SOURCE_NAME.fullmatch(word.strip(b"'\"")):
            return False
    return not kept


class NamedFiles:
    """The files that a command's output names, from whichever folder it ran in."""

    def __init__(self, output: str) -> None:
        words = re.split(r"[\s:()\[\]'\"`,<>]+", re.sub(r"\x1b\[[\d;]*m", "", output))
        self._names = {word.removeprefix("./") for word in words if "." in word}

    def __contains__(self, path: str) -> bool:
        parts = path.split("/")
        return any("/".join(parts[start:]) in self._names for start in range(len(parts)))
