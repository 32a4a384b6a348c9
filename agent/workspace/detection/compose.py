"""Finds the TCP ports that a project's Compose file publishes on this machine."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agent.workspace.detection.files import ProjectFiles, table_at, text_at

# Compose takes the first of each that exists.
_NAMES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
_OVERRIDES = tuple(name.replace(".y", ".override.y") for name in _NAMES)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?([-?])([^${}]*))?\})")
_ASSIGNMENT = re.compile(r"""(?m)^(?:export +)?(\w+) *= *["']?([0-9.:]+)["']?(?:\s|$)""")
_SHORT_SYNTAX = re.compile(r"(?:\[?(.*?)\]?:)?([0-9]{1,5}):[^:/]+(?:/tcp)?")
_ON_LOOPBACK = ("", "0.0.0.0", "127.0.0.1", "::", "::1")
_MOST_PORTS, _LONGEST_ENTRY = 20, 200


def compose_ports(workspace: Path) -> dict[int, str]:
    """Returns each port with its service's name. Raises UsageError if a file cannot be parsed."""
    files = ProjectFiles(workspace)
    ports: dict[int, str] = {}
    for names in (_NAMES, _OVERRIDES):
        name = next(filter(files.has, names), None)
        if name is None:
            break
        variables = {**dict(_ASSIGNMENT.findall(files.text(".env"))), **os.environ}
        for service, definition in table_at(files.yaml(name), "services").items():
            ports |= dict.fromkeys(_published(definition, variables), service)
    return dict(list(ports.items())[:_MOST_PORTS])


def _published(definition: Any, variables: Mapping[str, str]) -> Iterator[int]:
    def value_of(found: re.Match[str]) -> str:
        return variables.get(found[1] or found[2]) or (found[4] if found[3] == "-" else "")

    entries = table_at(definition).get("ports") or table_at(definition, "<<").get("ports")
    for entry in entries[:_MOST_PORTS] if isinstance(entries, list) else ():
        if not isinstance(entry, str):
            address, port = text_at(entry, "host_ip"), text_at(entry, "published")
            entry = f"{address}:{port}:0/{text_at(entry, 'protocol') or 'tcp'}"
        entry = _VARIABLE.sub(value_of, entry[:_LONGEST_ENTRY])
        found = _SHORT_SYNTAX.fullmatch(entry[:_LONGEST_ENTRY])
        if found and (found[1] or "") in _ON_LOOPBACK and 0 < int(found[2]) < 2**16:
            yield int(found[2])
