"""Choosing a model for the first time: Moonshot, a subscription, a server, or the local one."""

from typing import Any

from agent.config.credentials import check_key, save_key
from agent.config.files import update_user_file
from agent.config.settings import Settings, check_value
from agent.errors import ModelError, UsageError
from agent.model.endpoint import MOONSHOT_URL, SUBSCRIPTION_URL, Endpoint, route
from agent.storage.paths import Home

_SERVICES = {
    "moonshot": (MOONSHOT_URL, "Moonshot's console"),
    "subscription": (SUBSCRIPTION_URL, "the Kimi Code console"),
}


async def log_in(home: Home, kind: str, url: str, key: str) -> dict[str, Any]:
    """Check the choice, and save it as the default. Returns the settings that it means."""
    from agent.model.local.launch import check_installed
    from agent.model.probe import served_models

    if kind == "local":
        check_installed()
        update_user_file(home.settings_file, {"model": "local"})
        return {"model": "local"}
    key, default = check_key(key, "your input"), Settings().model
    if kind in _SERVICES and not key:
        raise UsageError(f"The key is empty. Paste one from {_SERVICES[kind][1]}.")
    given = check_value("base_url", url or _SERVICES.get(kind, [""])[0], "Not saved")
    base_url = route(Settings(base_url=given))[2]
    assert base_url
    try:
        served = await served_models(Endpoint("", "direct", base_url, key or None, "your input"))
    except ModelError as error:
        raise ModelError(f"{error}\nNothing was saved.") from None
    model = default if default in served or kind in _SERVICES or not served else served[0]
    chosen = {"base_url": base_url, "model": check_value("model", model, base_url)}
    defaults = (MOONSHOT_URL, default)
    update_user_file(
        home.settings_file, {n: None if v in defaults else v for n, v in chosen.items()}
    )
    if key:
        save_key(home, base_url, key)
    return chosen
