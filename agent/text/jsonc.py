"""JSON as editors save it: in any Unicode encoding, with comments and trailing commas."""

import json
import re
from typing import Any

from agent.errors import UsageError
from agent.text.user_files import as_user_text, check_depth, syntax_remedy, too_long_a_number
from agent.text.wording import shorten

# Not json5, which would read "C:\Users" as "C:Users" without a word.
_STRING = r'("(?:[^"\\\n]|\\.)*"?)'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*[]}])")


class JsonDocument:
    """A parsed JSON file. Bad input raises UsageError, with the file, the line and the cause."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self._text = without_trailing_commas(without_comments(as_user_text(path, data)))
        check_depth(path, self._text)
        self.value = self._parse() if self._text.strip() else {}

    def place_of(self, key: str) -> str:
        found = self._places_of(key)
        return found[0] if found else self.path

    def _places_of(self, key: str) -> list[str]:
        pattern = re.escape(json.dumps(key, ensure_ascii=False)) + r"\s*:"
        lines = (self._text.count("\n", 0, m.start()) + 1 for m in re.finditer(pattern, self._text))
        return [f"{self.path}, line {line}" for line, _ in zip(lines, range(2), strict=False)]

    def _parse(self) -> Any:
        try:
            return json.loads(self._text, object_pairs_hook=self._without_repeats)
        except json.JSONDecodeError as error:
            hint = "Write each \\ as \\\\." if "escape" in error.msg else "Correct it."
            hint = syntax_remedy(self._text, error.lineno, hint)
            raise UsageError(
                f"{self.path}, line {error.lineno}, column {error.colno}: this is not valid JSON "
                f"({error.msg.removesuffix(' at')}). {hint}"
            ) from None
        except ValueError:
            raise too_long_a_number(self.path, self._text) from None

    def _without_repeats(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for key, value in pairs:
            if key in result:
                places = self._places_of(key)
                place = places[-1] if self._text.count(f'"{key}"') == 2 and places else self.path
                raise UsageError(f'{place}: "{shorten(key, 60)}" is given twice. Keep one.')
            result[key] = value
        return result


def without_comments(text: str) -> str:
    return _COMMENT.sub(_blanked, text)


def without_trailing_commas(text: str) -> str:
    return _TRAILING_COMMA.sub(_blanked, text)


def _blanked(match: re.Match[str]) -> str:
    """Replaces a comment or a trailing comma with spaces, so that lines and columns stay true."""
    return match[1] or re.sub(r"[^\n]", " ", match[0])
