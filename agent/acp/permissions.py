"""Approvals and the model's questions, as requests for permission."""

from collections.abc import Callable

from acp import RequestError, schema

from agent.acp.blocks import one_line
from agent.acp.cards import CallCard, Content, verbatim
from agent.acp.view import View
from agent.protocol.events import ApprovalRequest, Reply, Response

_Choices = dict[str, tuple[schema.PermissionOptionKind, str, Response | None]]
"""By id: the kind, the label, and the answer, where None stops the turn."""


class Permissions:
    def __init__(self, view: View, interrupt: Callable[[], None]) -> None:
        self._view = view
        self._updates = view.updates
        self._interrupt = interrupt

    async def ask(self, request: ApprovalRequest) -> Response:
        card = running = next((c for c in self._view.running.values() if _is(c, request)), None)
        if card is None:  # For a host, or for a subagent's call.
            tool = request.tool or ("reach" if request.kind == "host" else request.kind)
            card = CallCard(tool, request.arguments, request.subject, self._view.folder)
            self._updates.send(card.start())
        answer: Response = "no"
        try:
            answer = await self._choose(card, request)
            return answer
        finally:
            if running is None:
                self._updates.send(card.update("failed" if answer == "no" else "completed"))
            elif answer != "no" or request.kind == "question":
                self._updates.send(card.update("in_progress"))

    async def _choose(self, card: CallCard, request: ApprovalRequest) -> Response:
        choices = _choices(request)
        options = [
            schema.PermissionOption(option_id=id, kind=kind, name=name)
            for id, (kind, name, _) in choices.items()
        ]
        call = schema.ToolCallUpdate(
            **card.description(), status="pending", content=_details(card, request)
        )
        await self._updates.flush()
        try:
            reply = await self._updates.editor.request_permission(
                self._updates.session, call, options
            )
        except (RequestError, ConnectionError, ValueError) as error:
            self._view.notice(f"The editor could not ask you, so the answer is no: {error}")
            return "no"
        if isinstance(reply.outcome, schema.AllowedOutcome):
            if reply.outcome.option_id not in choices:
                return "no"
            if answer := choices[reply.outcome.option_id][2]:
                return answer
        self._interrupt()
        return "no"


def _is(card: CallCard, request: ApprovalRequest) -> bool:
    if request.kind == "question":
        return card.tool == request.tool and card.summary == request.subject
    return card.tool == request.tool and request.arguments in ("", card.arguments)


def _details(card: CallCard, request: ApprovalRequest) -> list[Content]:
    """Shows all that is to be approved, since a title may be cut."""
    if request.diff:
        content = card.changes(request.diff)
    elif request.kind == "host":
        content = [verbatim(f"Let the sandbox reach {request.subject}?")]
    elif request.kind == "host_command":
        content = [verbatim("Run this outside the sandbox?"), verbatim(request.subject)]
    elif request.kind == "unsaved":
        content = [verbatim(f"Let the agent change {request.subject}, with no undo?")]
    elif request.tool.startswith("mcp__"):
        content = [verbatim(request.arguments, "json")]
    else:
        content = [verbatim(f"git {request.subject}" if request.tool == "git" else request.subject)]
    if card.given.get("background") or card.given.get("terminal"):
        content.append(verbatim("It will go on in the background."))
    if request.reason:
        content.append(verbatim(f"This needs approval because {request.reason}."))
    return content


def _choices(request: ApprovalRequest) -> _Choices:
    if request.kind == "question":
        return {
            **{
                f"option-{number}": ("allow_once", one_line(option), Reply(option))
                for number, option in enumerate(request.options or ("Yes", "No"), 1)
            },
            "no": ("reject_once", "Go on without an answer", "no"),
            "stop": ("reject_once", "Stop, so that I can type an answer", None),
        }
    if request.kind == "unsaved":
        return {
            "once": ("allow_always", "Allow while the session is open", "once"),
            "no": ("reject_once", "Reject", "no"),
        }
    if request.kind == "host_command":
        return {
            "once": ("allow_once", "Run it once on this machine", "once"),
            "no": ("reject_once", "Reject", "no"),
        }
    if request.kind == "profile":
        return {"once": ("allow_once", "Build it", "once"), "no": ("reject_once", "Reject", "no")}
    lasting: _Choices = {}
    if request.grants:
        granted = one_line(" and ".join(request.grants))
        lasting = {
            "session": ("allow_always", f"Allow {granted} for this session", "session"),
            "project": ("allow_always", f"Allow {granted} in this project", "project"),
        }
    if request.kind == "host":
        once, always = "Allow for this turn", "Always allow in this project"
    elif request.kind == "door":
        once, always = "Allow while the session is open", "Always allow in this project"
    else:
        subject = "command" if request.tool in ("shell", "git") else "call"
        once, always = "Allow", f"Always allow this {'file' if request.diff else subject}"
    return {
        "once": ("allow_once", once, "once"),
        "always": ("allow_always", always, "always"),
        "no": ("reject_once", "Reject", "no"),
        **lasting,
    }
