"""The names by which a custom command can be called."""

from collections.abc import Collection


def full_command_name(typed: str, names: Collection[str]) -> str | None:
    """Finds `frontend:component` by `frontend/component` too, or by `component` if only it fits."""
    name = typed.replace("/", ":")
    for exact in (name, name.removeprefix("skill:")):
        if exact in names:
            return exact
    fitting = [each for each in names if each.endswith(f":{name}")]
    return fitting[0] if len(fitting) == 1 else None
