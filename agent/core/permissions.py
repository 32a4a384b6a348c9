"""The one gate that every tool call passes, and every request for approval."""

from collections.abc import Awaitable, Callable, Iterable, Sequence

from msgspec.structs import replace

from agent.core.grants import Grants, can_be_granted, describe_grant
from agent.core.rules import Rules, consenting_rule
from agent.protocol.events import Absent, ApprovalRequest, Approver, Refusal, Reply, Response
from agent.storage.records import UserAnswer
from agent.text.escaping import well_formed
from agent.text.wording import shorten
from agent.tools.base import Effect
from agent.tools.shell.job import TYPING

_LONGEST_SUBJECT = 400
_REFUSED = "Denied by the user. Do not try it another way; ask what they want instead."
_GO_ON = "Take the most reasonable course, and say which you took."
_AWAY = "The user is away. Use your judgement, and say what you assumed."
_NOT_NOW = (
    "Refused for now: this needs approval, and the user is away. It is on a list for them. Do not "
    "try it another way, or again in this turn. Go on with the rest, and say what is left."
)


class PermissionGate:
    """Each `refuse_` method returns the reason for a refusal, in words for the model, or None."""

    def __init__(
        self,
        mode: str,
        rules: Rules,
        approver: Approver | None,
        remember: Callable[[str, str], None],
        grants: Grants,
    ) -> None:
        """With no approver, as in a headless run, whatever needs approval is denied.

        `remember` adds an item to a setting's list, for this project.
        """
        self.can_ask = approver is not None
        self.asks_a_person = False
        """The approver is no program, so the model may ask it to open the sandbox's doors."""
        self.mode = mode
        self.answers: list[UserAnswer] = []
        """Every answer that came with the user's own words, whatever had asked."""
        self._rules = rules
        self._approver = approver
        self.remember = remember
        self.grants = grants
        self.note_denial: Callable[[str, str, str], None] = lambda *_: None
        """It takes the tool, the subject and the reason, for the session's report."""
        self.always: set[tuple[str, str, str]] = set()
        """The kind, tool and subject of each request that was answered with "always"."""

    @property
    def has_rules(self) -> bool:
        return bool(self._rules)

    @property
    def may_run_commands(self) -> bool:
        is_permitted = self.mode == "auto" or self.can_ask or self._rules.allows_some("shell")
        return is_permitted and not self._rules.denied_by("shell", "true")

    def use_rules(self, rules: Rules) -> None:
        self._rules = rules

    async def refuse_call(
        self,
        effect: Effect,
        request: ApprovalRequest,
        preview: Callable[[], Awaitable[str | None]],
        isolated: bool,
    ) -> str | None:
        if refusal := self.refuse_by_rule(request.tool, request.subject, request.arguments):
            return refusal
        if effect in (Effect.READS, Effect.ASKS) or (effect is Effect.INSPECTS and isolated):
            return None
        if self.mode == "plan":
            if effect is Effect.EXECUTES and isolated:  # The workspace is mounted read-only.
                return None
            return "Denied: plan mode is read-only. Use read and search, and describe the change."
        if effect is Effect.PROPOSES or self.mode == "auto":
            return None
        if self._rules.allows(request.tool, request.subject):
            return None
        if request.tool == "job" and not request.subject.startswith(TYPING):
            return None  # Its command was allowed, and may have become a job only by being slow.
        can_last = can_be_granted(request)
        wanted = self.grants.missing(request, self._rules, isolated) if can_last else []
        if can_last and not wanted:
            return None
        if self._approver is None:
            return (
                "Denied: this needs approval, and nobody is here to give it. Go on with read and "
                "search, or stop and tell the user that the task needs --mode auto."
            )
        grants = tuple(well_formed(describe_grant(grant)) for grant in wanted)
        answer = await self._ask(replace(request, diff=await preview(), grants=grants))
        if answer == "session" or answer == "project":
            self.grants.add(answer, wanted)
            return None
        return _refusal_of(answer)

    async def refuse_git(self, request: ApprovalRequest) -> str | None:
        """Asks about a remote, a forced change or a skipped check. That is so in every mode."""
        if self._rules.consents_to(request.subject):
            return None
        if self._approver is None:
            rule = consenting_rule(request.subject)
            return (
                "That needs approval, and nobody is here to give it. Tell the user, "
                f'who can run it or put "{rule}" in the `allow` setting'
            )
        return _refusal_of(await self._ask(request))

    def refuse_edits(self, paths: Iterable[str]) -> str | None:
        """Holds the files that a git command would change to the rules for `edit`."""
        for path in paths if self.has_rules else ():
            if rule := self._rules.denied_by("edit", path):
                return f"it changes {path}, against the user's rule {rule.text}. Do without that"
        return None

    async def refuse_each_time(self, request: ApprovalRequest) -> str | None:
        """Asks in every mode, and remembers no answer."""
        return _refusal_of(await self._answer_to(request))

    async def agrees(self, request: ApprovalRequest) -> bool:
        return _refusal_of(await self._ask(request)) is None

    def always_allows_host(self, entry: str) -> bool:
        return ("host", "", entry) in self.always

    async def refuse_hosts(self, request: ApprovalRequest, entries: Sequence[str]) -> str | None:
        """Asks about hosts. The answer "always" adds `entries` to the project's allow-list."""
        answer = await self._answer_to(request)
        for entry in entries if answer == "always" else ():
            self.always.add(("host", "", entry))
            self.remember("allow_hosts", entry)
        return _refusal_of(answer)

    async def ask_about_door(self, request: ApprovalRequest) -> tuple[str | None, bool]:
        """Returns the reason for a refusal, and whether the answer was "always"."""
        answer = await self._answer_to(request)
        return _refusal_of(answer), answer == "always"

    def refuse_by_rule(self, tool: str, subject: str, arguments: str = "") -> str | None:
        if rule := self._rules.denied_by(tool, subject, arguments):
            return f"Denied by the user's rule {rule.text}. Do not try it another way."
        return None

    async def question(self, question: str, options: tuple[str, ...]) -> str:
        """Asks the model's question, and returns the answer in words for the model."""
        if self._approver is None:
            return f"Nobody is here to answer. {_GO_ON}"
        answer = await self._answer_to(
            ApprovalRequest("question", question, "ask", options=options)
        )
        if isinstance(answer, Absent):
            return _AWAY
        if words := _words_in(answer):
            return f"The user says: {words}"
        if answer == "no" or options:
            return f"The user gave no answer. {_GO_ON}"
        return "The user says yes."

    async def _ask(self, request: ApprovalRequest) -> Response:
        """Asks, unless the user has said "always"."""
        key = (request.kind, request.tool, request.subject)
        if key in self.always:
            return "always"
        answer = await self._answer_to(request)
        if answer == "always":
            self.always.add(key)
        return answer

    async def _answer_to(self, request: ApprovalRequest) -> Response:
        answer = await self._approver(request) if self._approver else "no"
        if words := _words_in(answer):
            subject = shorten(f"{request.tool or request.kind} {request.subject}", _LONGEST_SUBJECT)
            refused = request.kind != "question"
            self.answers.append(UserAnswer(well_formed(subject), well_formed(words), refused))
        return answer


def _words_in(answer: Response) -> str:
    if isinstance(answer, Reply):
        return answer.text
    return answer.reason if isinstance(answer, Refusal) else ""


def _refusal_of(answer: Response) -> str | None:
    if isinstance(answer, Absent):
        return _NOT_NOW
    if isinstance(answer, Refusal):
        return f"Denied by the user, who says: {answer.reason}"
    return None if answer in ("once", "always") else _REFUSED
