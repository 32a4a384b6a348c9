"""Reading single values from a chunk, which may hold anything."""

from typing import Any

from agent.text.escaping import well_formed

_DEEPEST_EXTRA = 32


def string(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    raise TypeError


def storable(value: Any, depth: int = 0) -> Any:
    """Makes a provider's own fields fit for the log: no lone surrogates, and no deep nesting."""
    if depth > _DEEPEST_EXTRA:
        return None
    if isinstance(value, dict):
        return {storable(key): storable(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [storable(item, depth + 1) for item in value]
    return well_formed(value) if isinstance(value, str) else value
