"""A side question: one request on the conversation's cached prefix, which leaves no trace in it."""

from dataclasses import replace

from msgspec import structs

from agent.context.conversation import Conversation, MemoryLog
from agent.context.masking import masking_errors
from agent.core.usage import usage_event
from agent.errors import ModelError, UsageError
from agent.model.transport import Request
from agent.protocol.events import Emit
from agent.session.controller import SessionController
from agent.storage.records import AssistantMessage, CallResult, Charge, Note, Record, UserMessage
from agent.text.escaping import well_formed
from agent.text.harness_tags import harness_note

_ROLE = harness_note(
    "The user has a side question. Answer it briefly, from what you know now, and say so if you "
    "would have to look. Call no tool. Your work goes on elsewhere, and will not see this."
)
_UNFINISHED = "[This call has not finished yet.]"


async def ask_aside(controller: SessionController, question: str, emit: Emit) -> str:
    """Returns the answer. It waits for no turn, and only the session's budget pays for it."""
    agent = await controller.current_agent()
    conversation, masker = agent.conversation, agent.conversation.masker
    if len(conversation.request().messages) <= 1 + len(conversation.header.preface):
        raise UsageError("There is no conversation to ask about yet. Send this as a message.")
    masker.look(question)
    request = _request(conversation, well_formed(question), controller.turn_running)

    def charge(record: Record) -> None:
        if isinstance(record, Charge):
            count_aside(controller, record, emit)

    with masking_errors(masker):
        reply = await agent.model.twin(continuing=True).complete(request, 0, lambda _: None, charge)
    if not reply.text.strip():
        raise ModelError("The model gave no answer without its tools. Send this as a message.")
    return masker(well_formed(reply.text.strip()))


def count_aside(controller: SessionController, charge: Charge, emit: Emit) -> None:
    """Adds a request that is not part of the conversation to the session's cost."""
    charge = structs.replace(charge, aside=True, miss=None)
    emit(usage_event(charge))
    if controller.agent:  # The session may have been closed, or opened again, meanwhile.
        controller.agent.conversation.record(charge)


def _request(conversation: Conversation, question: str, is_in_turn: bool) -> Request:
    log = MemoryLog(conversation.header, list(conversation.records))
    aside = Conversation(log, conversation.masker)
    for step, index in _unfinished_calls(conversation) if is_in_turn else ():
        aside.record(CallResult(step, index, _UNFINISHED))  # It would read as interrupted.
    aside.record(Note(_ROLE))
    aside.record(UserMessage(question))
    return replace(aside.request(), tool_choice="none")


def _unfinished_calls(conversation: Conversation) -> list[tuple[int, int]]:
    """Returns the step and index of each call whose result no request has held yet."""
    finished = set()
    for record in reversed(conversation.recent_records()):
        if isinstance(record, UserMessage):
            break
        if isinstance(record, CallResult):
            finished.add(record.index)
        elif isinstance(record, AssistantMessage):
            return [(record.step, i) for i in range(len(record.calls)) if i not in finished]
    return []
