"""The [models.NAME] tables, which stand in for the settings that describe one model."""

from typing import Any

from msgspec.structs import replace

from agent.config.settings import NamedModel, Settings

ENDPOINT_SETTINGS = ("base_url", "transport")
MODEL_SETTINGS = ("context_window", "max_output", "price_input", "price_cached", "price_output")


def values_of(named: NamedModel) -> dict[str, Any]:
    """Returns the settings that a named model replaces, even with those that it leaves out."""
    return {name: getattr(named, name) for name in (*ENDPOINT_SETTINGS, *MODEL_SETTINGS)}


def with_model(settings: Settings, name: str) -> Settings:
    """Returns the settings for another model: a named one, or one at the same endpoint."""
    if name == settings.model:
        return settings
    if name in settings.models:
        return replace(settings, model=name, **values_of(settings.models[name]))
    models, unset = settings.models, dict.fromkeys(MODEL_SETTINGS)
    if settings.named:  # It takes that endpoint's key too.
        models = {**models, name: replace(settings.named, model=name, **unset)}
    return replace(settings, model=name, models=models, **unset)
