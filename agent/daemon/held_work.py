"""Runs the user's own `stopped` hooks for work that a restart could not take up."""

import logging
from pathlib import Path

from agent.config.layers import own_settings
from agent.errors import UsageError
from agent.protocol.wire import Json
from agent.storage.paths import Home
from agent.storage.unfinished import read_unfinished

logger = logging.getLogger(__name__)


async def tell_of_hold(home: Home, log: Path, about: Json) -> None:
    """`about` has the session, its workspace and the reason. No worker is there to tell of it."""
    try:
        hooks, work = own_settings(home).hooks, read_unfinished(log)
    except UsageError as error:
        logger.warning("No hook is told that session %s waits: %s", log.stem, error)
        return
    if not any(hook.event == "stopped" and hook.host for hook in hooks):
        return
    from agent.session.away.notifier import Notifier

    facts: Json = {
        "event": "stopped",
        "status": "error",
        "limit": None,
        "text": "",
        "cost_usd": None,
    }
    facts |= {"queued": len(work.queue) if work else 0, "deferred": []}
    notifier = Notifier(home.config, Path(about["workspace"]), lambda _: None)
    reason = f"The work did not go on after a restart. {about['reason']}"
    notifier.tell(hooks, None, facts | about | {"reason": reason})
    await notifier.close()
