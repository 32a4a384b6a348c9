"""One attempt: the model works on a copy, and hears back until its patch is verified."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from agent.errors import AgentError
from agent.protocol.events import Emit, Verified
from agent.session.controller import SessionController
from agent.storage.records import UserMessage
from agent.text.escaping import well_formed
from agent.text.wording import name_paths
from agent.verify.judge import TestRun
from agent.verify.prompts import Prompts
from agent.verify.verifier import Verdict, Verifier
from agent.verify.workspace_copies import WorkspaceCopies, WorkspaceCopy
from agent.workspace.patch import Edits

MAX_FEEDBACK = 3


@dataclass
class Attempt:
    number: int
    session: str | None = None
    verdict: Verdict | None = None
    verified: bool = False
    verifier: Verifier | None = None
    unverified: Edits = field(default_factory=dict)
    """The model's latest changes, which are kept even if they are refused."""
    verifications: int = 0
    before: TestRun | None = None
    frozen: list[str] = field(default_factory=list)
    tampering: dict[str, str] = field(default_factory=dict)
    """The tampering of every round, even if the model took it back."""
    explanation: str = ""
    limit: str | None = None
    error: AgentError | None = None


@dataclass(frozen=True, kw_only=True)
class AttemptRunner:
    attempt: Attempt
    copies: WorkspaceCopies
    copy: WorkspaceCopy
    controller: SessionController
    verifier: Verifier
    emit: Emit

    async def run(self, prompts: Prompts, reproduce_first: bool) -> None:
        attempt, verifier = self.attempt, self.verifier
        attempt.session, attempt.verifier = self.controller.options.id, verifier
        if not reproduce_first:
            prompt = prompts.fix(verifier.baseline.run)
        elif await self._until_accepted(prompts.reproduce(), verifier.freeze, prompts, "test"):
            attempt.before, attempt.frozen = verifier.baseline.run, list(verifier.frozen)
            prompt = prompts.fix_frozen(verifier.baseline.run, verifier.frozen)
            attempt.verdict = None
        else:
            return
        attempt.verified = await self._until_accepted(prompt, verifier.verify, prompts, "fix")

    async def _until_accepted(
        self,
        prompt: str,
        judge: Callable[[Edits], Awaitable[Verdict]],
        prompts: Prompts,
        stage: str,
    ) -> bool:
        """Runs turns until one is accepted. One that a limit or an error ended is judged too."""
        attempt, judged, verdict = self.attempt, None, None
        for _ in range(1 + MAX_FEEDBACK):
            try:
                outcome = await self.controller.run_turn(UserMessage(prompt), is_last=True)
            finally:  # The time limit or a signal ends a turn from outside, and the copy then goes.
                edits, ignored = await self.copies.edits_in(self.copy)
                attempt.unverified = self.verifier.worth_keeping(edits)
            result = outcome.result
            attempt.explanation = result.text or attempt.explanation
            attempt.limit = result.error if result.status == "limit" else None
            attempt.error = outcome.error
            if verdict is None or edits != judged:
                judged, verdict = edits, await judge(edits)
                attempt.verifications += 1
                if verdict.problems and ignored:
                    verdict.problems.append(
                        f"Left out, since git ignores them: {name_paths(ignored)}."
                    )
            attempt.verdict = verdict
            attempt.tampering |= verdict.tampering
            if edits or result.status == "done":
                self.emit(
                    Verified(stage, not verdict.problems, [*map(well_formed, verdict.problems)])
                )
            if not verdict.problems or result.status != "done":
                break
            if self.verifier.guard and verdict.guard_run and verdict.is_worse_for_guard:
                of_guard = replace(prompts, command=self.copies.redact(self.verifier.guard.command))
                prompt = of_guard.again(verdict.problems, verdict.guard_run)
            else:
                prompt = prompts.again(verdict.problems, verdict.run)
        return verdict is not None and not verdict.problems
