"""The settings that an editor offers in its menus."""

from collections.abc import Mapping
from typing import get_args

from acp import schema

from agent.config.settings import Effort, Settings

CHANGEABLE = ("mode", "model", "effort")
Option = schema.SessionConfigOptionSelect | schema.SessionConfigOptionBoolean

_MODES = {
    "ask": "Asks before each edit and command",
    "auto": "Edits files and runs commands without asking",
    "plan": "Only reads, and proposes changes",
}
_KIMI_MODELS = ("kimi-k3.1-pro", "kimi-k3.1-pro-highspeed")


def modes(settings: Settings) -> schema.SessionModeState:
    available = [
        schema.SessionMode(id=mode, name=mode.capitalize(), description=text)
        for mode, text in _MODES.items()
    ]
    return schema.SessionModeState(current_mode_id=str(settings.mode), available_modes=available)


def config_options(settings: Settings, first_model: str) -> list[Option]:
    # Another model's endpoint is not known to serve Kimi.
    siblings = _KIMI_MODELS if first_model in _KIMI_MODELS else ()
    models = dict.fromkeys([first_model, *siblings, *settings.models, settings.model])
    return [
        _select(settings, "mode", "mode", _MODES),
        _select(settings, "model", "model", models),
        _select(settings, "effort", "thought_level", dict.fromkeys(get_args(Effort))),
    ]


def _select(
    settings: Settings, name: str, category: str, values: Mapping[str, str | None]
) -> Option:
    options = [
        schema.SessionConfigSelectOption(
            value=value, name=value if name == "model" else value.capitalize(), description=text
        )
        for value, text in values.items()
    ]
    return schema.SessionConfigOptionSelect(
        id=name,
        name=name.capitalize(),
        category=category,
        current_value=getattr(settings, name),
        options=options,
    )
