"""Makes a ready client from the settings."""

import asyncio
import contextlib
import importlib
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from agent.config.named_models import with_model
from agent.config.settings import Settings
from agent.errors import UsageError
from agent.imports import import_without
from agent.model.budget import SessionBudget
from agent.model.client import ModelClient
from agent.model.endpoint import Endpoint, is_local, is_subscription, resolve_endpoint, route
from agent.model.failures import ModelFailure
from agent.model.profiles import LOCAL, STAND_IN_PRICE, Price, Profile, known_profile
from agent.model.retries import Pace
from agent.model.transport import Transport
from agent.storage.paths import Home

if TYPE_CHECKING:
    from agent.model.transports.http import Connections

_LISTING_SECONDS = 3
_UNPRICED = (
    "{model} has no price, so unless the endpoint reports costs the budget counts its tokens: a "
    "million are ${price.input:g} in, ${price.cached:g} cached and ${price.output:g} out. Set "
    "`price_input` and `price_output`, or cap the tokens themselves with --budget-tokens."
)


def check_model_settings(settings: Settings, home: Home) -> None:
    """Raises any error in the model's settings that shows without connecting."""
    _configured_price(settings)
    if not is_local(settings.model_id):
        resolve_endpoint(settings, home)


async def connect_model(
    settings: Settings,
    home: Home,
    progress: Callable[[str], None],
    cleanup: AsyncExitStack,
    budget: SessionBudget | None = None,
) -> ModelClient:
    """Connects. A session that changes its model passes the `budget` that it has."""
    budget = budget or SessionBudget(settings, home.spending)
    client = await _connect(settings, home, progress, cleanup, budget)
    if settings.subagent_model and settings.subagent_model != settings.model:
        theirs = with_model(settings, settings.subagent_model)
        client.for_subagents = await _connect(theirs, home, progress, cleanup, budget)
        client.notices += client.for_subagents.notices
    return client


async def _connect(
    settings: Settings,
    home: Home,
    progress: Callable[[str], None],
    cleanup: AsyncExitStack,
    budget: SessionBudget,
) -> ModelClient:
    known: Profile | None
    if is_local(settings.model_id):
        from agent.model.local.launch import start_local_model

        endpoint, known = await start_local_model(settings, home, progress, cleanup), LOCAL
    else:
        endpoint, known = resolve_endpoint(settings, home), known_profile(settings.model_id)
    connections = open_connections(endpoint, cleanup)
    served, notices = await _served_window(endpoint, connections, settings, progress)
    transport = await make_transport(endpoint, connections, served)
    profile = _adjusted(known or transport.profile(), settings, served)
    if endpoint.is_subscription:
        profile = replace(profile, price=_configured_price(settings), is_kimi=True)
    pace = Pace(home.cache / "pace", endpoint)
    client = ModelClient(endpoint, transport, profile, settings, pace=pace, budget=budget)
    client.notices += notices
    if not profile.price and (settings.budget or settings.daily_budget):
        client.notices.append(_UNPRICED.format(model=endpoint.served_name, price=STAND_IN_PRICE))
    if endpoint.is_subscription:
        from agent.model.subscription import Subscription

        client.subscription = Subscription(endpoint, connections)
    if settings.search_url or endpoint.is_subscription:
        from agent.model.web_search import WebSearch

        kimis = WebSearch(connections, endpoint.base_url or "", is_kimis=True, key=endpoint.key)
        own = settings.search_url
        client.web_search = WebSearch(connections, own) if own else kimis
    return client


async def _served_window(
    endpoint: Endpoint,
    connections: "Connections",
    settings: Settings,
    progress: Callable[[str], None],
) -> tuple[int | None, list[str]]:
    """Returns the window that the server has, if it tells, and what the user should know."""
    from agent.model import ollama
    from agent.model.listing import find_model, list_models

    name, key, wanted = endpoint.served_name, endpoint.key, settings.context_window
    root = (endpoint.base_url or "").removesuffix("/v1")
    if endpoint.provider == "ollama_chat":
        most = await ollama.trained_window(connections, root, key, name)
        return min(wanted or ollama.DEFAULT_WINDOW, most or sys.maxsize), []
    served = []
    if endpoint.lists_models and not (endpoint.is_moonshot or endpoint.is_embedded):
        with contextlib.suppress(ModelFailure):  # The first request will meet it too, and tell.
            served = await list_models(endpoint, connections, _LISTING_SECONDS)
    names = [model.id for model in served]
    if endpoint.is_subscription and names and name not in names:
        # The service answers for an unknown name with some other model.
        return None, [f"Your subscription lists no {name}. It has {', '.join(names[:10])}."]
    if not (model := find_model(name, served)):
        return None, []
    # Each of Ollama's names has a tag.
    may_be_ollama = ":" in model.id and model.id.startswith(name) and not model.window
    if may_be_ollama and await ollama.trained_window(connections, root, key, model.id):
        progress(f"Ollama is loading {model.id}")
        window = await ollama.running_window(connections, root, key, model.id)
        if window and window < (wanted or ollama.DEFAULT_WINDOW):
            return window, [ollama.SMALL_WINDOW.format(model=name, window=window)]
        return wanted or window, []
    return wanted or model.window, []


def profile_without_connecting(settings: Settings) -> Profile:
    """Returns the profile that a session would have, unless its server says otherwise."""
    profile = LOCAL if is_local(settings.model_id) else known_profile(settings.model_id)
    if profile is None and route(settings)[1] == "litellm":
        from agent.model.transports.litellm import bundled_profile

        profile = bundled_profile(Endpoint(*route(settings)))
    return _adjusted(profile or Profile(), settings)


def listed_price(settings: Settings) -> Price | None:
    """Returns the price that the settings or our own table give. LiteLLM's is not loaded."""
    known = LOCAL if is_local(settings.model_id) else known_profile(settings.model_id)
    is_priced = known and not is_subscription(settings.base_url)
    return _configured_price(settings) or (known.price if known and is_priced else None)


def _adjusted(profile: Profile, settings: Settings, served_window: int | None = None) -> Profile:
    window, price = served_window or settings.context_window, _configured_price(settings)
    return replace(
        profile,
        window=window or profile.window,
        is_window_certain=bool(window),
        max_output=settings.max_output or profile.max_output or settings.context_window,
        price=price or profile.price,
        has_users_price=bool(price),
        marks_cache="claude" in settings.model_id.lower(),
    )


def open_connections(endpoint: Endpoint, cleanup: AsyncExitStack) -> "Connections":
    if endpoint.transport == "direct":
        # Those are httpx's command line (click, rich, pygments) and HTTP/2.
        import_without(["httpx", "httpcore"], extras=["httpx._main", "h2"])
    from agent.model.transports.http import Connections

    connections = Connections()
    cleanup.push_async_callback(connections.close)
    if endpoint.base_url:
        connections.prepare(endpoint.base_url)
    return connections


async def make_transport(
    endpoint: Endpoint, connections: "Connections", window: int | None = None
) -> Transport:
    if endpoint.transport == "direct":
        from agent.model.transports.direct import DirectTransport

        return DirectTransport(endpoint, connections)
    await asyncio.to_thread(importlib.import_module, "agent.model.transports.litellm")
    from agent.model.transports.litellm import LiteLLMTransport

    return LiteLLMTransport(endpoint, connections, window)


def _configured_price(settings: Settings) -> Price | None:
    fresh, cached, output = settings.price_input, settings.price_cached, settings.price_output
    if (fresh, cached, output) == (None, None, None):
        return None
    if fresh is None or output is None:
        raise UsageError("A price needs both `price_input` and `price_output`. Set the other too.")
    return Price(fresh, fresh if cached is None else cached, output)
