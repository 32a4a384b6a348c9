"""Filling in what the logs of earlier releases lack."""

from msgspec.structs import replace

from agent.storage.records import (
    AssistantMessage,
    CallResult,
    CallStarted,
    Record,
    ToolCall,
    UserAnswer,
)

# The first release stored a user's words only in a result's text, after these openings.
_OPENINGS = {
    "ask": "The user says: ",
    **dict.fromkeys(("shell", "edit", "write"), "Denied by the user, who says: "),
}


def was_denied(result: CallResult) -> bool:
    """For a call that never started. Earlier releases wrote no record of a refusal."""
    return result.is_error and result.text.startswith("Denied")


def was_unanswered(call: ToolCall, result: CallResult) -> bool:
    return call.name == "ask" and not (result.is_error or result.text.startswith("The user says"))


def add_user_answers(records: list[Record]) -> None:
    message, ran = AssistantMessage(0), set[int]()
    for position, record in enumerate(records):
        if type(record) is AssistantMessage:
            message, ran = record, set()
        elif type(record) is CallStarted:
            ran.add(record.index)  # What it printed may look like anything.
        elif type(record) is CallResult and not record.answers and record.index not in ran:
            for call in message.calls[record.index : record.index + 1]:
                opening = _OPENINGS.get(call.name)
                if opening and record.text.startswith(opening):
                    words = record.text.removeprefix(opening)
                    answer = UserAnswer(f"{call.name} {call.arguments}", words, call.name != "ask")
                    records[position] = replace(record, answers=(answer,))
