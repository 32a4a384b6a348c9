"""The last reply before a limit, which says where the work stands."""

import logging
from dataclasses import replace

from agent.context.compaction import Compactor
from agent.core.handover.costs import FEWEST_REPLY_TOKENS
from agent.core.handover.watch import LimitWatch
from agent.errors import ModelError
from agent.model.budget import BudgetSpent
from agent.protocol.events import Emit, MessageFinished, StepStarted
from agent.storage.records import AssistantMessage, Note
from agent.text.harness_tags import harness_note

logger = logging.getLogger(__name__)

_FINISHED = "All done."
_HAND_OVER = (
    "A limit ends this turn, and this is its last reply. Think little, and call no tool. Hand "
    "over in at most {words} words: what is done and how it was checked, what is not done, and "
    f'the next step. Only if nothing is left to do, begin with "{_FINISHED}" and give your answer.'
)


async def hand_over(watch: LimitWatch, compactor: Compactor, emit: Emit) -> AssistantMessage | None:
    """Returns the reply, if there was one with words and no calls.

    The request only adds to the last one, with the same tools and effort, so it is cached. For
    that reason nothing is compacted first.
    """
    conversation, tokens = watch.conversation, watch.reply_tokens()
    if tokens < FEWEST_REPLY_TOKENS or watch.budget.exhausted:
        return None
    watch.budget.check()
    conversation.record(Note(harness_note(_HAND_OVER.format(words=min(300, tokens // 4)))))
    step = conversation.last_step() + 1
    emit(StepStarted(step))
    request = replace(conversation.request(), max_output=tokens)
    # Kimi's cache outlasts a change of `tool_choice`. Another model's may not.
    if watch.model.profile.is_kimi or not watch.model.likely_usage(request).cached:
        request = replace(request, tool_choice="none")
    try:
        reply = await watch.model.complete(request, step, emit, compactor.record)
    except (ModelError, BudgetSpent) as error:  # The limit is still what ended the work.
        logger.warning("There is no hand-over: %s", error)
        return None
    emit(MessageFinished(reply.text))
    return reply if reply.text.strip() and not reply.calls else None


def says_finished(reply: AssistantMessage) -> bool:
    """A task that needed just this one more reply is done, as it would be with no hand-over."""
    return reply.finish != "length" and reply.text.lstrip("*# \n").startswith(_FINISHED)
