"""Reads the YAML at the start of a Markdown file, which people often write loosely."""

import functools
import re
import textwrap

from agent.text.escaping import well_formed

_LONGEST_YAML = 8000
_FRONT = re.compile(r"\s*-{3,}[^\S\n]*\n(.*?\n)??-{3,}[^\S\n]*(\n|\Z)", re.DOTALL)
_KEY = re.compile(r"""(?m)^["']?([\w-]+)["']?[^\S\n]*:(?!//)""")


class FrontMatter:
    """A file's keys and its body.

    Each value is parsed alone and on demand, so that a fault in one that we do not use, such as
    `argument-hint: [a] [b]`, costs nothing. A `ValueError` names the line of one that we do.
    """

    def __init__(self, text: str) -> None:
        front = _FRONT.match(text)
        self.body = text[front.end() if front else 0 :].strip()
        self._entries: dict[str, tuple[int, str]] = {}
        if not (front and front[1]):
            return
        line = text.count("\n", 0, front.start(1)) + 1
        above, *pieces = _KEY.split(textwrap.dedent(front[1]))
        line += above.count("\n")
        for key, value in zip(pieces[::2], pieces[1::2], strict=True):
            self._entries.setdefault(_plain_key(key), (line, value))
            line += value.count("\n")

    def __contains__(self, key: str) -> bool:
        return _plain_key(key) in self._entries

    def text(self, key: str) -> str:
        return " ".join(" ".join(self.items(key) or ()).split())

    def word(self, key: str) -> str:
        """Returns a value such as `true` or a name, without any comment after it."""
        return self.text(key).partition(" #")[0]

    def items(self, key: str) -> tuple[str, ...] | None:
        """Returns a list, or a text as a list of one. It is None if the key has no value."""
        line, value = self._entries.get(_plain_key(key), (0, ""))
        if not (plain := re.sub(r"(?m)^[^\S\n]*#.*", "", value).strip()):
            return None
        if plain[0] not in "\"'|>[-":  # People write colons and # in such text without quotes.
            return (plain,)
        parsed = _parse(value[:_LONGEST_YAML].replace("\t", "  "))
        if isinstance(parsed, tuple):
            return parsed
        if re.match(r"[|>][-+\d]*\s*\n", plain):
            raise ValueError(f"line {line + parsed} is not valid YAML. Indent it")
        return (plain[1:-1] if plain[0] == plain[-1] and plain[0] in "\"'" else plain,)

    def line_of(self, key: str) -> int:
        return self._entries.get(_plain_key(key), (1, ""))[0]


def _plain_key(key: str) -> str:
    return re.sub("[-_]", "", key.lower())


@functools.lru_cache(maxsize=1024)
def _parse(value: str) -> tuple[str, ...] | int:
    """Returns the strings in a YAML value, or else how many lines down its fault is."""
    import yaml

    try:
        # Only strings: nothing in it is built or expanded.
        root = yaml.compose(f"key: {value}", yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        return min(mark.line, value.rstrip().count("\n")) if mark else 0
    assert root
    node: yaml.Node = root.value[0][1]
    nodes = node.value if isinstance(node, yaml.SequenceNode) else [node]
    if not all(isinstance(each, yaml.ScalarNode) for each in nodes):
        return 0
    return tuple(well_formed(each.value) for each in nodes)
