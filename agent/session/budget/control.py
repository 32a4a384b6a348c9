"""Changing a session's budget, and telling of the messages that wait for that."""

from collections.abc import Sequence

from msgspec.structs import replace

from agent.config.settings import BUDGETS
from agent.core.agent import Agent
from agent.protocol.events import Notice
from agent.session.options import SessionOptions, resolve_settings
from agent.session.replay import note_of
from agent.storage.paths import Home
from agent.storage.records import Reconfigured, TurnStarted, UserMessage
from agent.text.wording import count, in_one_line

_NAMED = 10


def load_budgets(agent: Agent, options: SessionOptions, home: Home) -> None:
    """Takes the budgets that the options and files give now, also in the middle of a turn."""
    loaded = resolve_settings(options, home, agent.log.records, attended=True).settings
    wanted = {name: getattr(loaded, name) for name in (*BUDGETS, "daily_budget")}
    agent.settings = agent.model.budget.settings = replace(agent.settings, **wanted)
    store_budgets(agent)


def store_budgets(agent: Agent) -> None:
    """Puts a new budget in the log at once, so that it holds even if no turn follows."""
    records, now = reversed(agent.log.records), agent.kept_settings
    kept = next((r.settings for r in records if isinstance(r, TurnStarted | Reconfigured)), {})
    if agent.log.records and any(kept.get(name) != now.get(name) for name in BUDGETS):
        agent.conversation.record(Reconfigured(now))


def name_unstarted(agent: Agent, queue: Sequence[UserMessage]) -> Notice:
    """Returns the notice, and keeps it for whoever returns to the session."""
    masker = agent.conversation.masker
    lines = [f"Not started, and still queued: {count(len(queue), 'task')}."]
    lines += [f"- {in_one_line(masker(message.text), 70)}" for message in queue[:_NAMED]]
    if len(queue) > _NAMED:
        lines.append(f"- and {len(queue) - _NAMED} more")
    notice = Notice("\n".join(lines))
    if agent.log.records:
        agent.conversation.record(note_of(notice, ""))
    return notice
