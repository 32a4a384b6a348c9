"""A session's events, gathered into what a reader sees. The UI and the exports share it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from agent.protocol import events, verdicts
from agent.protocol.events import USER_COMMAND, Event
from agent.protocol.job_words import describe_ending
from agent.protocol.quota import Quota
from agent.storage.usage import Usage
from agent.text.wording import count, name_paths

Kind = Literal["user", "reasoning", "text", "tool", "info", "notice", "error", "report"]


@dataclass(eq=False)
class Block:
    kind: Kind
    text: str = ""
    turn: str | None = None
    running: bool = False
    began: float | None = None
    ended: float | None = None
    images: tuple[str, ...] = ()
    name: str = ""
    """The tool's name.

    This field and the later ones are for calls, whose `text` is their output.
    """
    summary: str = ""
    is_error: bool = False
    diff: str | None = None
    by_user: bool = False
    """Whether the user ran the command, and not the model."""


@dataclass
class Spending:
    requests: int = 0
    usage: Usage = field(default_factory=Usage)
    cost_usd: float | None = 0.0
    """The total cost, or None once a request had no known price."""
    estimated: bool = False
    saved_usd: float = 0.0
    misses: Counter[str] = field(default_factory=Counter)
    quotas: tuple[Quota, ...] | None = None
    """How much of a subscription is used, if one paid for the latest request."""

    def add(self, event: events.UsageCounted) -> None:
        self.requests += 1
        self.usage += event.usage
        self.estimated |= event.estimated
        self.saved_usd += event.saved_usd or 0
        if event.miss:
            self.misses[event.miss] += 1
        if not event.aside:
            self.quotas = (self.quotas or ()) if event.subscription else None
        total, cost = self.cost_usd, event.cost_usd
        self.cost_usd = None if total is None or cost is None else total + cost

    @property
    def cost(self) -> str:
        if self.cost_usd is None and self.quotas is not None:
            return ", ".join(f"{q.period} {q.used_percent}%" for q in self.quotas) or "subscription"
        if self.cost_usd is None:
            return "cost unknown"
        about = "~" if self.estimated else ""
        decimals = 2 if self.cost_usd >= 1 else 3
        return f"{about}${self.cost_usd:.{decimals}f}"


class Transcript:
    def __init__(self) -> None:
        self.spending = Spending()
        self.window: int | None = None
        self.prompts: dict[str, Block] = {}
        """The first message of each turn, undone turns included."""
        self._blocks: list[Block] = []
        self._visible: list[Block] | None = []
        self._removed: set[str] = set()
        self._turn: str | None = None
        self._reply: dict[Kind, Block] = {}
        self._calls: dict[int, Block] = {}
        self._context: dict[str | None, int] = {}
        self._plans: dict[str | None, events.Planned] = {}

    @property
    def blocks(self) -> list[Block]:
        """The blocks to show, which leaves out those of undone turns."""
        if self._visible is None:
            self._visible = [block for block in self._blocks if block.turn not in self._removed]
        return self._visible

    @property
    def context_tokens(self) -> int:
        sizes = (
            size for turn, size in reversed(self._context.items()) if turn not in self._removed
        )
        return next(sizes, 0)

    @property
    def plan(self) -> events.Planned | None:
        plans = (plan for turn, plan in reversed(self._plans.items()) if turn not in self._removed)
        return next(plans, None)

    @property
    def subagents(self) -> list[Block]:
        """The subagents at work. The last line of each one's `text` is its latest call."""
        return [block for block in self._calls.values() if block.name == "task"]

    def live_prompts(self) -> dict[str, Block]:
        return {turn: block for turn, block in self.prompts.items() if turn not in self._removed}

    def add(self, block: Block) -> Block:
        block.turn = self._turn
        self._blocks.append(block)
        if self._visible is not None:
            self._visible.append(block)
        return block

    def apply(self, event: Event, time: float | None = None) -> None:
        if isinstance(event, events.Result) and event.quotas:
            self.spending.quotas = event.quotas
        match event:
            case events.SessionStarted():
                self.window = event.context_window
            case events.TurnBegan():
                self._turn = event.turn
            case events.Prompted():
                block = self.add(Block("user", event.text, images=event.images))
                self.prompts.setdefault(self._turn or "", block)
            case events.ReasoningDelta():
                self._part("reasoning", time).text += event.text
            case events.TextDelta():
                self._end_thinking(time)
                self._part("text", time).text += event.text
            case events.CallDelta():
                self._end_thinking(time)
            case events.MessageFinished():
                if event.text.strip():
                    self._part("text", time).text = event.text
                self._end_reply(time)
            case events.Retrying():
                void = self._reply.values()
                self._blocks = [block for block in self._blocks if block not in void]
                self._reply, self._visible = {}, None
            case events.UsageCounted():
                self.spending.add(event)
                self.window = event.context_window or self.window
                if not event.aside:
                    self._context[self._turn] = event.usage.input + event.usage.output
            case events.Planned():
                self._plans[self._turn] = event
            case events.Compacted():
                latest_turn = self._turn or next(reversed(self.live_prompts()), None)
                self._context[latest_turn] = event.tokens_after
                self.add(Block("info", describe_compaction(event)))
            case events.ToolStarted() | events.ToolPrinted() | events.ToolFinished():
                self._apply_to_call(event, time)
            case events.ApprovalClosed():
                for block in self._calls.values():
                    block.began = time
            case events.Notice():
                self.add(Block("notice", event.text))
            case events.JobFinished():
                went_well = event.exit_code == 0 or event.ending == "stopped"
                self.add(Block("info" if went_well else "notice", describe_ending(event)))
            case events.GoalUpdated():
                self._describe_goal(event)
            case events.Reviewed():
                self._describe_review(event)
            case events.FilesChanged():
                self._describe(event)
            case events.Result():
                self._end_turn(event.error, "notice" if event.status == "interrupted" else "error")
            case events.Failure() if event.kind != "no_key":
                self._end_turn(event.text, "error")
            case events.TurnMoved():
                if event.removed:
                    self._removed.add(event.turn)
                else:
                    self._removed.discard(event.turn)
                self._visible = None

    def _part(self, kind: Kind, time: float | None) -> Block:
        if kind not in self._reply:
            self._reply[kind] = self.add(Block(kind, running=True, began=time))
        return self._reply[kind]

    def _end_thinking(self, time: float | None) -> None:
        if (block := self._reply.get("reasoning")) and block.running:
            block.running, block.ended = False, time

    def _end_reply(self, time: float | None) -> None:
        self._end_thinking(time)
        for block in self._reply.values():
            block.running = False
        self._reply = {}

    def _end_turn(self, problem: str | None, kind: Kind) -> None:
        self._end_reply(None)
        for block in self._calls.values():
            block.running, block.is_error = False, True
        self._calls = {}
        if problem:
            self.add(Block(kind, problem))
        self._turn = None

    def _apply_to_call(
        self,
        event: events.ToolStarted | events.ToolPrinted | events.ToolFinished,
        time: float | None,
    ) -> None:
        if isinstance(event, events.ToolStarted):
            card = Block("tool", running=True, began=time, name=event.name, summary=event.summary)
            if event.name == USER_COMMAND:
                card.name, card.by_user = "you ran", True
            self._calls[event.index] = self.add(card)
        elif block := self._calls.get(event.index):
            block.text = event.text
            if isinstance(event, events.ToolFinished):
                block.running, block.ended, block.is_error = False, time, event.is_error
                block.diff, block.images = event.diff, event.images or ()
                del self._calls[event.index]

    def _describe_goal(self, goal: events.GoalUpdated) -> None:
        if goal.state == "started":
            self.add(Block("info", verdicts.describe_budget(goal)))
        elif verdict := verdicts.describe_verdict(goal):
            name, summary, details = verdict
            failed = goal.state not in ("met", "passes_already")
            if not goal.round and (output := goal.reason.partition("\n")[2]):
                self.add(Block("tool", output, name="check", summary=goal.command, is_error=True))
            self.add(Block("tool", details, name=name, summary=summary, is_error=failed))

    def _describe_review(self, review: events.Reviewed) -> None:
        for number, finding in enumerate(review.findings, 1):
            self.add(Block("text", verdicts.finding_as_markdown(number, finding)))
        for problem in verdicts.review_problems(review):
            self.add(Block("error" if review.status == "error" else "notice", problem))
        hint = '\nThe agent has them: tell it "mend 1", for example.' if review.findings else ""
        self.add(Block("info", f"{verdicts.describe_review(review)} {review.summary}{hint}"))

    def _describe(self, changes: events.FilesChanged) -> None:
        if changes.files:
            names = name_paths(list(changes.files), 5)
            self.add(Block("info", f"Changed {count(len(changes.files), 'file')}: {names}"))
        if changes.unsaved:
            self.add(Block("notice", f"Undo cannot take back {name_paths(changes.unsaved)}."))
        if changes.flagged:
            flagged = name_paths(changes.flagged, 50)
            self.add(Block("error", f"Your machine may run these, so read them first: {flagged}."))


def describe_compaction(event: events.Compacted) -> str:
    sizes = f" from about {event.tokens_before:,} to {event.tokens_after:,} tokens"
    how = "" if event.by_model else ", from the log alone"
    return f"Compacted the conversation{sizes if event.tokens_before else ''}{how}."
