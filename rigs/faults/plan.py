"""What a seed stands for: the model's replies, the fault, and its moment."""

import random
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal

from rigs.faults.work import random_call
from rigs.script import Reply

MAX_RETRIES = 2
LANDMARKS = ("session", "turn", "step", "message", "tool_call", "tool_result")
"""The events that a fault's moment is counted in."""


class Fault(StrEnum):
    AGENT_KILLED = "agent killed"
    DAEMON_KILLED = "daemon killed"
    WORKER_KILLED = "worker killed"
    CONTAINER_KILLED = "container killed"
    STREAM_CUT = "stream cut"
    STREAM_STALLED = "stream stalled"
    STREAM_GARBLED = "stream garbled"
    STATE_FULL = "state disk full"
    WORKSPACE_FULL = "workspace disk full"
    BOTH_FULL = "shared disk full"


DISK_FAULTS = (Fault.STATE_FULL, Fault.WORKSPACE_FULL, Fault.BOTH_FULL)
PROCESS_FAULTS = (Fault.AGENT_KILLED, Fault.DAEMON_KILLED, Fault.WORKER_KILLED)
_Break = Literal["silence", "cut", "early_end", "garbage", "error_event"]
STREAM_FAULTS: dict[Fault, tuple[_Break, ...]] = {
    Fault.STREAM_CUT: ("cut", "early_end"),
    Fault.STREAM_STALLED: ("silence",),
    Fault.STREAM_GARBLED: ("garbage", "error_event"),
}


@dataclass(frozen=True)
class Plan:
    fault: Fault
    through_daemon: bool
    replies: list[Reply]
    broken_step: int
    broken_replies: list[Reply]
    """For a stream fault: what that step gets first. More than MAX_RETRIES end the turn."""
    landmark: int
    delay: float
    """Any other fault comes this many seconds after that many landmarks."""
    spare_bytes: int
    """What a filled disk has left."""


def fault_of(seed: int) -> Fault:
    return list(Fault)[seed % len(Fault)]


def make_plan(seed: int) -> Plan:
    rng, fault = random.Random(seed), fault_of(seed)
    replies = [_reply(rng, step, rng.randint(1, 3)) for step in range(rng.randint(2, 5))]
    replies.append(_reply(rng, len(replies), 0))
    step = rng.randrange(len(replies))
    times = rng.randint(1, MAX_RETRIES + 1) if fault in STREAM_FAULTS else 0
    landmark = rng.randint(0, 2 + sum(2 + 2 * len(reply.calls) for reply in replies))
    if rng.random() < 0.15:  # Starting up has few landmarks, and much that can go wrong.
        landmark = rng.randint(0, 2)
    if fault is Fault.WORKSPACE_FULL:  # Only a write that is still to come can meet it.
        landmark //= 3
    return Plan(
        fault,
        fault in (Fault.DAEMON_KILLED, Fault.WORKER_KILLED)
        or (fault is not Fault.AGENT_KILLED and rng.random() < 0.25),
        replies,
        step,
        [_broken(rng, replies[step], STREAM_FAULTS[fault]) for _ in range(times)],
        landmark,
        rng.uniform(0, 0.6 if landmark <= 2 else rng.choice([0.003, 0.03, 0.2])),
        rng.choice([0, 0, 4096, 8192, 16384]),
    )


def _reply(rng: random.Random, step: int, calls: int) -> Reply:
    chosen = tuple(random_call(rng, f"call-{step}-{index}") for index in range(calls))
    return Reply(f"Step {step}: 你好.", chosen, f"Thought {step}.", pause=rng.choice([0, 0.003]))


def _broken(rng: random.Random, reply: Reply, breaks: tuple[_Break, ...]) -> Reply:
    # The last two chunks hold the finish reason and the usage. After those, nothing is lost.
    sent = rng.randint(0, len(reply.chunks()) - 2)
    return replace(reply, fault=rng.choice(breaks), fault_after=sent)
