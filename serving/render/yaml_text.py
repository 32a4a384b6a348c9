"""Writes YAML whose strings stay strings in Docker's and Kubernetes' parsers."""

import re
from typing import Any

import yaml

# PyYAML leaves 1e-5, 0189 and n unquoted, and Go's parsers read them as numbers or booleans.
_AMBIGUOUS = re.compile(r"[-+]?\.?\d.*|[yYnN]")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        """Repeats a shared value, which is easier to read and to edit than an alias."""
        return True


def _string(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style = "'" if _AMBIGUOUS.fullmatch(text) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _string)


def yaml_text(*documents: dict[str, Any]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=1000)
