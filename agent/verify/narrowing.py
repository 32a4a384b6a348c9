"""Makes a test command run only some tests, so that rerunning them in a slow suite is cheap.

The result is a guess, which the baseline tries before anything relies on it.
"""

import re
import shlex
from collections.abc import Collection

_MOST_NAMES = 50
_PYTEST_NAME = re.compile(r"[^\[]*::(\w+)(\[.*)?", re.DOTALL)
_GO_NAME = re.compile(r"(?:^|[\s:.])(Test\w*)(/|$)")
_UNITTEST_NAME = re.compile(r"[\w.]+\.(test\w*)")
_UNITTEST_COMMAND = re.compile(r"[\w ./=-]*(-m unittest|manage\.py test)\b[\w ./=-]*")


def narrowed(command: str, tests: Collection[str]) -> str | None:
    """Returns a command that runs those tests and few others, if the runner has a way."""
    if not tests or len(tests) > _MOST_NAMES:
        return None
    if _UNITTEST_COMMAND.fullmatch(command):
        names = _short_names(_UNITTEST_NAME, tests)
        return command + "".join(f" -k '*.{name}'" for name in names) if names else None
    if names := _short_names(_GO_NAME, tests):
        return _with_option("GOFLAGS", f"-run=^({'|'.join(names)})$", command)
    if names := _short_names(_PYTEST_NAME, tests):
        return _with_option("PYTEST_ADDOPTS", f"-k '{' or '.join(names)}'", command)
    return None


def _short_names(pattern: re.Pattern[str], tests: Collection[str]) -> list[str]:
    """Returns the names of the tests' functions, or none unless each test has one."""
    found = [pattern.search(test) for test in tests]
    return sorted({match[1] for match in found if match}) if all(found) else []


def _with_option(variable: str, option: str, command: str) -> str:
    return f'export {variable}="${{{variable}-}} "{shlex.quote(option)}\n{command}'
