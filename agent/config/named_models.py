"""The [models.NAME] tables, which stand in for the settings that describe one model."""

from typing import Any

from msgspec.structs import replace

from agent.config.settings import NamedModel, Settings

ENDPOINT_SETTINGS = ("base_url", "transport")
MODEL_SETTINGS = ("context_window", "max_output", "price_input", "price_cached", "price_output")


def values_of(named: NamedModel) -> dict[str, Any]:
    """Returns the settings that a named model replaces, even with those that it leaves out."""
    own = (name for name in ENDPOINT_SETTINGS if named.has_endpoint or getattr(named, name))
    return {name: getattr(named, name) for name in (*own, *MODEL_SETTINGS)}


def with_model(settings: Settings, name: str) -> Settings:
    """Returns the settings for a second model.

    It has the first one's key only if it is at the first one's endpoint.
    """
    if name == settings.model:
        return settings
    table, first = settings.models.get(name), settings.named
    second = replace(settings, model=name, **values_of(table or NamedModel()))
    if table and table.has_endpoint:
        return second
    if not settings.base_url and _provider(second.model_id) != _provider(settings.model_id):
        table = replace(table or NamedModel(), model=second.model_id)
        if not (table.has_endpoint or second.model_id.partition(":")[0] == "local"):
            table = replace(table, model=f"moonshot/{table.model}", transport="direct")
        return replace(second, models={name: table}, **values_of(table))
    if first and first.has_endpoint:
        return replace(second, models={name: replace(first, model=second.model_id)})
    return second


def _provider(model: str) -> str:
    return model.partition("/")[0] if "/" in model else "moonshot"
