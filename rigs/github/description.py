"""GitHub's own description of its API and its events, from Octokit's packages on npm."""

import json
import re
import subprocess
import tarfile
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import jsonschema

from rigs import system
from rigs.docker_engine import CACHE

REST, WEBHOOKS = "@octokit/openapi@23.0.2", "@octokit/openapi-webhooks@12.1.0"
_PLAIN = {"string": "x", "integer": 1, "number": 1, "boolean": False, "null": None}
_ANY: Any = object()


class Description:
    def __init__(self, package: str) -> None:
        self.document = json.loads(_installed(package).read_bytes(), object_hook=_with_null)
        self._validator = jsonschema.Draft202012Validator(self.document)

    def resolved(self, node: Any) -> Any:
        while "$ref" in node:
            path, node = node["$ref"], self.document
            for name in path.split("/")[1:]:
                node = node[name]
        return node

    def check(self, schema: Any, value: object) -> None:
        self._validator.evolve(schema=schema).validate(value)

    def operation(self, method: str, path: str) -> tuple[Any, dict[str, str]]:
        """Returns the operation that a request names, and the parameters in its path."""
        for template in sorted(self.document["paths"], key=lambda name: name.count("{")):
            operation = self.document["paths"][template].get(method.lower())
            pattern = re.sub(
                r"\{(\w+)\}", r"(?P<\1>[^/]+)", template.replace("{ref}", "(?P<ref>.+)")
            )
            if operation and template.startswith("/repos/") and (m := re.fullmatch(pattern, path)):
                return operation, m.groupdict()
        raise LookupError(f"GitHub has no {method} {path}")

    def filled(self, schema: Any, given: Any = _ANY) -> Any:
        """Returns the value with all that the schema requires. It may have no unknown field."""
        schema = self.resolved(schema)
        if given is None:
            return None
        if choices := schema.get("oneOf") or schema.get("anyOf"):
            return self._one_of(choices, given)
        if parts := [self.resolved(part) for part in schema.get("allOf", ())]:
            return self.filled(self._joined(parts), given)
        kinds = schema.get("type", "object")
        kind = kinds if isinstance(kinds, str) else kinds[0]
        if kind == "array":
            return [self.filled(schema["items"], item) for item in ([] if given is _ANY else given)]
        if kind == "object":
            fields, known = {} if given is _ANY else given, schema.get("properties", {})
            if unknown := fields.keys() - known.keys():
                raise LookupError(f"GitHub does not describe {unknown}")
            names = {*schema.get("required", ()), *fields}
            return {
                name: self.filled(known.get(name, {}), fields.get(name, _ANY)) for name in names
            }
        if given is not _ANY:
            return given
        return schema["enum"][0] if "enum" in schema else _PLAIN[kind]

    def _one_of(self, choices: list[Any], given: Any) -> Any:
        for choice in choices[:-1]:
            try:
                return self.filled(choice, given)
            except LookupError:
                continue
        return self.filled(choices[-1], given)

    def _joined(self, parts: list[Any]) -> Any:
        fields: dict[str, Any] = {}
        for part in reversed(parts):
            fields |= part.get("properties", {})
        required = [name for part in parts for name in part.get("required", ())]
        return {"type": "object", "properties": fields, "required": required}


@cache
def described(package: str) -> Description:
    return Description(package)


def webhook(name: str, fields: dict[str, Any]) -> Any:
    """Returns a whole event, which GitHub's description accepts."""
    description = described(WEBHOOKS)
    key = "-".join(filter(None, [name, fields.get("action")])).replace("_", "-")
    body = description.document["webhooks"][key]["post"]["requestBody"]
    schema = body["content"]["application/json"]["schema"]
    event = description.filled(schema, fields)
    description.check(schema, event)
    return event


def _with_null(node: dict[str, Any]) -> dict[str, Any]:
    """Says OpenAPI 3.0's `nullable` in the words of JSON Schema."""
    if node.get("nullable") is True and isinstance(node.get("type"), str):
        node["type"] = [node["type"], "null"]
    return node


def _installed(package: str) -> Path:
    target = CACHE / f"{package.removeprefix('@').replace('/', '-')}.json"
    if target.exists():
        return target
    if not system.install({"npm": "npm"}):
        raise RuntimeError("GitHub's description of its API comes from npm. Install npm.")
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        subprocess.run(["npm", "pack", "--silent", package], cwd=folder, check=True)
        with tarfile.open(next(Path(folder).glob("*.tgz"))) as archive:
            member = archive.extractfile("package/generated/api.github.com.json")
            assert member
            (staged := Path(folder) / "description").write_bytes(member.read())
        staged.replace(target)
    return target
