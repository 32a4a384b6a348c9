"""The words for what was not put to the user, in the log and on the screen."""

from agent.protocol.events import ApprovalRequest, Notice
from agent.storage.records import Deferred
from agent.text.escaping import well_formed
from agent.text.wording import in_one_line

_LONGEST_SUBJECT = 400
_LEADS = {
    "host": "reach",
    "setup": "set-up:",
    "unsaved": "change, with no undo,",
    "host_command": "run outside the sandbox:",
    "live": "run in your Blender:",
    "git": "git",
    "question": "",
    "door": "",
    "profile": "",
}


def deferral_of(request: ApprovalRequest) -> Deferred:
    lead = _LEADS.get(request.kind, request.tool)
    subject = in_one_line(well_formed(f"{lead} {request.subject}".strip()), _LONGEST_SUBJECT)
    return Deferred("question" if request.kind == "question" else "approval", subject)


def notice_of(deferred: Deferred) -> Notice:
    fate = "Left to the agent's judgement" if deferred.kind == "question" else "Refused for now"
    return Notice(f"{fate}, since you were away: {deferred.subject}")
