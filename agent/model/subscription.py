"""How much of a Kimi subscription's quota is used."""

import asyncio
import logging
from datetime import datetime
from typing import Any

from agent.model.endpoint import Endpoint
from agent.model.failures import ModelFailure
from agent.model.transports.http import Connections
from agent.protocol.quota import Quota, describe_quotas

logger = logging.getLogger(__name__)

_SECONDS = 3
_MINUTES = {"TIME_UNIT_MINUTE": 1, "TIME_UNIT_HOUR": 60, "TIME_UNIT_DAY": 1440}
_MOST_LIMITS = 4


class Subscription:
    def __init__(self, endpoint: Endpoint, connections: Connections) -> None:
        self._endpoint = endpoint
        self._connections = connections

    async def quotas(self) -> tuple[Quota, ...]:
        """Returns none if the service does not tell, since no work depends on it."""
        endpoint = self._endpoint
        try:
            async with asyncio.timeout(_SECONDS):
                told = await self._connections.fetch_json(
                    f"{endpoint.base_url}/usages", endpoint.key
                )
            limits = (told.get("limits") or [])[:_MOST_LIMITS]
            counts = [(_period(limit["window"]), limit["detail"]) for limit in limits]
            counts += [("weekly", told["usage"])] if told.get("usage") else []
            return tuple(_quota(period, count) for period, count in counts)
        except (ModelFailure, TimeoutError) as error:
            logger.warning("The subscription's usage was not told: %s", type(error).__name__)
        except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError) as error:
            logger.warning("The subscription's usage has an unknown form: %r", error)
        return ()

    async def describe(self) -> str:
        quotas = await self.quotas()
        return f"You have used {describe_quotas(quotas, resets=True)}." if quotas else ""


def _period(window: dict[str, Any]) -> str:
    minutes = int(window["duration"]) * _MINUTES[window["timeUnit"]]
    if minutes % 1440 == 0:
        return f"{minutes // 1440}-day"
    return f"{minutes // 60}-hour" if minutes % 60 == 0 else f"{minutes}-minute"


def _quota(period: str, count: dict[str, Any]) -> Quota:
    """The numbers come as strings, and one that is zero is left out."""
    limit = int(count["limit"])
    used = int(count["used"]) if "used" in count else limit - int(count.get("remaining", limit))
    reset = count.get("resetTime")
    resets = datetime.fromisoformat(reset).isoformat(timespec="seconds") if reset else None
    return Quota(period, 100 * used // limit, resets)
