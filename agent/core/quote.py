"""What changing the model or effort costs: the cached prefix is lost."""

from typing import Any

from agent.core.history import last_counted_request
from agent.core.session import Session
from agent.model.endpoint import is_local
from agent.model.profiles import LOCAL, known_profile
from agent.protocol import Usage


def price_of_change(session: Session, changes: dict[str, Any]) -> dict[str, Any]:
    """The next request's input, at today's cached price and at the new fresh one."""
    settings, log = session.settings, session.log
    changed = {name for name, value in changes.items() if value != getattr(settings, name)}
    counted = last_counted_request(log.header, log.records)
    tokens = counted[1] if counted and changed & {"model", "effort"} else 0
    now = then = session.model.profile.price
    if "model" in changed and settings.price_input is None:
        profile = LOCAL if is_local(changes["model"]) else known_profile(changes["model"])
        then = profile.price if profile else None
    return {
        "tokens": tokens,
        "cached_usd": now.cost(Usage(tokens, tokens)) if now else None,
        "fresh_usd": then.cost(Usage(tokens)) if then else None,
    }
