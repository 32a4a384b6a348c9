"""Changing the model, effort or mode of an open session, and what that costs."""

from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any

from msgspec import Struct

from agent.config.named_models import with_model
from agent.core.agent import Agent
from agent.model.connect import connect_model, listed_price
from agent.model.endpoint import is_local
from agent.session.options import SessionOptions, resolve_settings
from agent.session.returning.lacking_options import OPTIONS
from agent.storage.paths import Home
from agent.storage.records import Reconfigured, TurnStarted
from agent.storage.usage import Usage


class PriceOfChange(Struct):
    jobs: int
    """How many background jobs would end."""
    tokens: int
    """How much of the next request would miss the prompt cache."""
    cached_usd: float | None
    fresh_usd: float | None


def needs_reopening(agent: Agent, changes: Mapping[str, Any]) -> bool:
    if "base_url" in changes or changes.keys() & OPTIONS.keys() - {"mode"}:
        return True
    old, new = (
        agent.settings,
        with_model(agent.settings, changes.get("model", agent.settings.model)),
    )
    is_unused = not agent.log.records  # Then its prompt is still to be chosen, by the model.
    return old.model != new.model and (
        is_unused or is_local(old.model_id) or is_local(new.model_id)
    )


async def change_in_place(
    agent: Agent, wanted: SessionOptions, home: Home, cleanup: AsyncExitStack
) -> None:
    """Changes the settings of an open session, so that its sandbox and jobs live on."""
    settings = resolve_settings(wanted, home, agent.log.records, attended=True).settings
    if settings.model == agent.settings.model:
        model = agent.model.twin(settings)
    else:
        model = await connect_model(settings, home, lambda _: None, cleanup, agent.model.budget)
    await agent.reconfigure(settings, model)
    model.budget.settings = settings


def mode_outside_plan(
    agent: Agent, modes_used: Sequence[str | None], options: SessionOptions, home: Home
) -> str:
    """Returns the last other mode that the session had, or else the one that it would have had."""
    records = (r for r in agent.log.records if isinstance(r, TurnStarted | Reconfigured))
    used = [*(record.settings.get("mode", "auto") for record in records), *modes_used]
    if others := [mode for mode in used if mode != "plan"]:
        return str(others[-1])
    mode = resolve_settings(options.with_flags({"mode": None}), home, attended=True).settings.mode
    return mode if mode and mode != "plan" else "ask"


async def price_of_change(agent: Agent, changes: Mapping[str, Any]) -> PriceOfChange:
    settings, sandbox = agent.settings, agent.runtime.sandbox
    changed = {name for name, value in changes.items() if value != getattr(settings, name)}
    counted = agent.conversation.last_counted_request()
    tokens = counted[1] if counted and changed & {"model", "effort"} else 0
    now = then = agent.model.profile.price
    if "model" in changed:
        then = listed_price(with_model(settings, changes["model"]))
    remounts = "mode" in changed and "plan" in (settings.mode, changes["mode"])
    restarts = needs_reopening(agent, changes) or (remounts and sandbox.backend.isolated)
    return PriceOfChange(
        jobs=len(sandbox.jobs.running) if restarts else 0,
        tokens=tokens,
        cached_usd=now.cost(Usage(tokens, tokens)) if now else None,
        fresh_usd=then.cost(Usage(tokens)) if then else None,
    )
