"""Finds the test runs in a shell script, and says what its exit status proves about them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agent.core.evidence import MAY_RUN_TESTS
from agent.storage.records import RunResult

_SIGPIPE = 141
_WORD = r"""(?:[^\s'"\\;&|<>()]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+"""
_TOKEN = re.compile(
    rf"#[^\n]*|\\\n|\d*(?:&>>?|[<>]&|>>|<<<?-?|[<>])[ \t]*{_WORD}"
    rf"|(?P<operator>&&|\|\||\|&|[;&|\n()])|(?P<word>{_WORD})",
    re.DOTALL,
)
_HERE_DOCUMENT = re.compile(
    r"""(?s)(?<!<)<<-?\s*["'\\]?(\w+)["']?([^\n]*).*?(?:\n\t*\1$|\Z)""", re.M
)
_RUNNERS = {
    *("pytest", "py.test", "unittest", "doctest", "tox", "nox", "jest", "vitest", "mocha"),
    *("ctest", "rspec", "phpunit", "bats", "gotestsum"),
}
_TAKE_A_SUBCOMMAND = {
    *("go", "cargo", "dotnet", "swift", "mix", "deno", "bun", "npm", "pnpm", "yarn", "hatch"),
    *("meson", "bazel", "flutter", "dart", "playwright", "composer", "manage.py", "django"),
}
_TAKE_TARGETS = {"make", "just", "rake", "mvn", "mvnw", "gradle", "gradlew", "sbt", "ninja"}
_SUBCOMMAND = re.compile(r"(test([:_-].+)?|t|nextest)")
_TARGET = re.compile(r"(.*:)?(tests?([:_-].+)?|check|verify|spec)")
_SCRIPT = re.compile(r"(test_.+|.+[_.]test|tests?|run[_-]?tests?)\.(py|sh|[cm]?js)")
_RUNS_NOTHING = {
    *("--version", "--help", "-h", "--collect-only", "--co", "--fixtures", "--no-run", "--list"),
    *("--listTests", "--dry-run", "-DskipTests"),
}
_RUNS_NOTHING_WITH = {
    **dict.fromkeys(("bash", "sh", "make", "just"), ("-n",)),
    **dict.fromkeys(("tox", "nox"), ("-l",)),
    "node": ("--check", "-c"),
    "ctest": ("-N",),
    "go": ("-c", "-list"),
}
_CONDITIONS = {"!", "if", "elif", "while", "until"}
_WRAPPER = re.compile(
    r"env|time|timeout|nice|nohup|exec|sudo|stdbuf|xvfb-run|then|else|do|\{|npx|bunx|uvx|bash|sh"
    r"|(python|pypy)[\d.]*|node|coverage|uv|poetry|pdm|pipenv|pixi|bundle|run"
    r"|\w+=.*|-.*|[\d.]+[smh]?"
)
_TAKE_A_VALUE = {
    *("--with", "--extra", "--group", "--python", "--directory", "--project", "--prefix"),
    *("--filter", "-W", "-X", "-C"),
}
_ONLY_SHOW = {"tail", "head", "grep", "cat", "tee", "wc", "sort", "cut", "echo", "printf", "true"}
_SUMMARY = re.compile(
    r"(?m)^.{0,60}\b\d+ (passed|failed|passing|failing|errors?|failures?)\b.*$"
    r"|^(OK|FAILED)( \(.*\))?$|^(ok|FAIL)\s+\S+\s+(\(cached\)|[\d.]+s).*$|^no tests ran.*$"
)
_RAN_NONE = re.compile(
    r"(?m)^Ran 0 tests|^No tests were found|\[no test(s to run| files)\]$"
    r"|^test result: ok\. 0 passed.* [1-9]\d* filtered out|^[= ]*\d+ skipped.* in [\d.]+s"
)
_RAN_SOME = re.compile(r"(?m)^Ran [1-9]|\b[1-9]\d* pass(ed|ing)\b|^ok\s(?!.*\[no tests to run\]$)")
HIDDEN = "the rest of the command hides their exit code"


class Judgement(NamedTuple):
    result: RunResult
    reason: str = ""


@dataclass
class _Command:
    words: list[str]
    after: str = ""
    """The operator that follows it."""
    is_substituted: bool = False
    is_fallback: bool = False
    """It follows `||`, or stands in brackets that do."""


class Script:
    def __init__(self, text: str) -> None:
        self._commands = _split(text) if MAY_RUN_TESTS.search(text) else []
        self._tests = [n for n, one in enumerate(self._commands) if _runs_tests(one.words)]

    @property
    def runs_tests(self) -> bool:
        return bool(self._tests)

    @property
    def may_change_files_after_tests(self) -> bool:
        later = self._commands[max(self._tests, default=-1) + 1 :]
        return any(command.words[0] not in _ONLY_SHOW for command in later)

    def judge(self, exit_code: int, stages: Sequence[int]) -> Judgement:
        """`stages` are the exit codes in the last pipeline. Of several runs, the worst counts."""
        judgements = [self._judge(place, exit_code, stages) for place in self._tests]
        return min(judgements, key=lambda one: ("failed", "unknown", "passed").index(one.result))

    def _judge(self, place: int, exit_code: int, stages: Sequence[int]) -> Judgement:
        commands, first, last = self._commands, place, place
        while first and commands[first - 1].after == "|":
            first -= 1
        while last + 1 < len(commands) and commands[last].after == "|":
            last += 1
        may_be_skipped = commands[first].is_fallback
        if may_be_skipped or commands[-1].after == "&" or _hides_its_status(commands[place]):
            return Judgement("unknown", HIDDEN)
        if between := {command.after for command in commands[last:-1]}:
            if place != last or not between <= {"&&", "|"}:
                return Judgement("unknown", HIDDEN)
            if exit_code:
                return Judgement("failed", f"exit code {exit_code}, from them or what followed")
        elif place != last:
            if len(stages) != last - first + 1 or stages[place - first] == _SIGPIPE:
                return Judgement("unknown", HIDDEN)
            exit_code = stages[place - first]
        return Judgement("failed", f"exit code {exit_code}") if exit_code else Judgement("passed")


def runners_summary(output: str) -> str:
    """Returns the last line in which a runner counts its tests, if there is one."""
    lines = [found[0] for found in _SUMMARY.finditer(output[-4000:])]
    return lines[-1].strip("= \t")[:200] if lines else ""


def ran_no_test(output: str) -> bool:
    """Many runners exit with 0 when they find no test, or skip them all."""
    return bool(_RAN_NONE.search(output)) and not _RAN_SOME.search(output)


def _split(script: str) -> list[_Command]:
    commands, brackets = [_Command([])], list[bool]()
    for token in _TOKEN.finditer(_HERE_DOCUMENT.sub(r"\2", script)):
        current, operator = commands[-1], token["operator"]
        if operator == "(":
            brackets.append(current.is_fallback)
        elif operator == ")":
            del brackets[-1:]
        if word := token["word"]:
            is_quoted = word[0] == word[-1] and word[0] in "'\""
            current.words.append(word[1:-1] if is_quoted else word)
        elif operator == "(" and current.words:
            commands.append(_Command([], is_substituted=True))
        elif operator and operator not in "()" and current.words:
            current.after = operator.replace("|&", "|")
            commands.append(_Command([], is_fallback=operator == "||" or any(brackets)))
    return [command for command in commands if command.words]


def _runs_tests(words: list[str]) -> bool:
    if inner := _inner_script(words):
        return inner.runs_tests
    if _RUNS_NOTHING.union(_RUNS_NOTHING_WITH.get(words[0], ())).intersection(words):
        return False
    if words[0] == "node" and "--test" in words:
        return True
    names = [
        os.path.basename(word)
        for before, word in zip(["", *words], words, strict=False)
        if before not in _TAKE_A_VALUE and not (_WRAPPER.fullmatch(word) or word in _CONDITIONS)
    ]
    program, *rest = [name for name in names if not _WRAPPER.fullmatch(name)] or [""]
    if program in _TAKE_TARGETS:
        return any(map(_TARGET.fullmatch, rest))
    if program in _TAKE_A_SUBCOMMAND:
        return bool(rest) and (rest[0] in _RUNNERS or bool(_SUBCOMMAND.fullmatch(rest[0])))
    return program in _RUNNERS or bool(_SCRIPT.fullmatch(program))


def _inner_script(words: list[str]) -> Script | None:
    if words[2:] and words[-3] in ("bash", "sh") and re.fullmatch(r"-\w*c", words[-2]):
        return Script(words[-1])
    return None


def _hides_its_status(command: _Command) -> bool:
    if inner := _inner_script(command.words):
        return inner.judge(0, ()).result != "passed"
    return command.is_substituted or command.words[0] in _CONDITIONS
