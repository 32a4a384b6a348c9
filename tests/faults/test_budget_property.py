"""Whatever a session goes through, no request reaches the server once its budget is spent."""

import contextlib
import itertools
import random
import threading

import msgspec
import pytest

from agent.errors import UsageError
from agent.model.budget import BudgetSpent
from agent.session.side_question import ask_aside
from agent.session.undo import UndoRequest
from agent.storage.records import UserMessage
from rigs.daemon_client import until
from rigs.script import Reply, call, calling
from tests.harness import UNSANDBOXED, say
from tests.support.billing import is_subagents

pytestmark = pytest.mark.anyio

# A token costs a millionth of a dollar, so that the server can keep its bill in whole numbers.
PRICES = {"price_input": 1, "price_cached": 1, "price_output": 1}


def input_tokens(request):
    """A little under the agent's estimate, so that a lost charge is not hidden by a high one."""
    parts = [request.body["tools"], *request.body["messages"]]
    return sum(len(msgspec.json.encode(part)) // 4 - 1 for part in parts)


class Provider:
    """Bills a request as it arrives, and notes those that arrive too late."""

    def __init__(self, seed):
        self.random, self.budget, self.billed, self.late = random.Random(seed), 0, 0, []
        self.victim, self.kill_in = None, 0
        self._numbers, self._lock = itertools.count(), threading.Lock()

    def __call__(self, request):
        with self._lock:
            if self.billed >= self.budget:
                self.late.append(f"billed {self.billed} of {self.budget}")
            self.billed += input_tokens(request)
            self.kill_in -= 1
            if self.victim and self.kill_in <= 0:
                self.victim.kill()
                return Reply(fault="silence", fault_after=0)
            return self._reply(request)

    def _reply(self, request):
        # Nobody can know what a sibling's reply will cost, so those of subagents hold no surprise.
        output = 0 if is_subagents(request) else self.random.choice([0, 0, 0, 300, 6000])
        kind = self.random.choice(["answer", "answer", "read", "read", "subagents", "break"])
        if kind == "break" and not is_subagents(request):
            return Reply("Half a reply", fault="cut", fault_after=3)
        self.billed += output
        usage = (input_tokens(request), 0, output)
        if kind == "answer" or request.body.get("tool_choice") == "none":
            return Reply("An answer", usage=usage)
        if kind == "read" or is_subagents(request):
            return calling(call("read", path=str(next(self._numbers))), usage=usage)
        return calling(*(call("task", prompt=f"Part {n}") for n in range(3)), usage=usage)


async def queue_turns(session):
    for number in range(3):
        session.send(UserMessage(f"Task {number}"))
    await until(lambda: not session.busy)


async def ask(session):
    await ask_aside(session, "How is it going?", lambda _: None)


async def compact(session):
    await session.compact()


async def undo_a_turn(session):
    if (await say(session, "Try it")).steps:
        await session.undo(UndoRequest(undo=True))


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.extended) for n in range(2, 4))]
)
async def test_no_request_starts_once_the_budget_is_spent(agent, cli, model, monkeypatch, seed):
    for name, value in (PRICES | {"retry_delay": 0.001, "max_retries": 100}).items():
        monkeypatch.setenv(f"KIMI_AGENT_{name.upper()}", str(value))
    dice = random.Random(seed)
    model.improvise = provider = Provider(seed)
    provider.budget = dice.randrange(60_000, 90_000)
    setting = ("budget", "daily_budget")[seed % 3 == 1]
    flags = {setting: provider.budget / 1e6}
    model.will(Reply("Ready", usage=None))
    async with agent.session(**flags) as session:
        usage = (await say(session, "Begin")).usage
    provider.billed = usage.input + usage.output
    if setting == "daily_budget":  # A session's own budget is never given again.
        monkeypatch.setenv("KIMI_AGENT_DAILY_BUDGET", str(flags[setting]))

    def run_and_be_killed():
        provider.kill_in = dice.randint(1, 3)
        provider.victim = cli.start("run", "--continue", *UNSANDBOXED)
        provider.victim.communicate(timeout=90)
        provider.victim = None

    for round in range(4):
        if round < 2:
            run_and_be_killed()
        async with agent.session(again=True) as session:
            for action in dice.choices([queue_turns, ask, compact, undo_a_turn], k=3):
                with contextlib.suppress(BudgetSpent, UsageError):
                    await action(session)
    async with agent.session(again=True) as session:
        with contextlib.suppress(BudgetSpent):  # These take what was too little for a turn.
            for _ in range(40):
                await ask(session)
    assert not provider.late and not model.refusals
    assert provider.billed > provider.budget / 2
