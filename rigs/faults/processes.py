"""A process for each session, with a time limit.

multiprocessing.Pool has no such limit and waits for ever for a worker that died. It also ends its
idle workers by a signal, which one that has a handler and is about to block can miss.
"""

import faulthandler
import multiprocessing
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait

from rigs.faults.plan import fault_of
from rigs.faults.trial import Verdict

_SESSION_SECONDS = 200
_TIDYING_SECONDS = 30


def run_apart(
    trial: Callable[[int], Verdict], seeds: Iterable[int], jobs: int
) -> Iterator[Verdict]:
    """In order of ending. A session that hangs or dies gets a failing verdict."""
    waiting = deque(seeds)
    running: list[_Session] = []
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                running.append(_Session(trial, waiting.popleft()))
            oldest = running[0]
            ready = wait([session.pipe for session in running], oldest.deadline - time.monotonic())
            ended = next((session for session in running if session.pipe in ready), oldest)
            verdict = ended.collect() if ready else ended.give_up()
            running.remove(ended)
            yield verdict
    finally:
        for session in running:
            session.stop()


class _Session:
    def __init__(self, trial: Callable[[int], Verdict], seed: int) -> None:
        context = multiprocessing.get_context("fork")
        self.deadline = time.monotonic() + _SESSION_SECONDS
        self.pipe, sender = context.Pipe(duplex=False)
        self._seed = seed
        self._process = context.Process(target=_run, args=(trial, seed, sender))
        with sender:
            self._process.start()

    def collect(self) -> Verdict:
        try:
            verdict: Verdict | None = self.pipe.recv()
        except EOFError:
            verdict = None
        self._await_end()
        return verdict or self._failure(f"its process died, with code {self._process.exitcode}")

    def give_up(self) -> Verdict:
        assert self._process.pid
        os.kill(self._process.pid, signal.SIGUSR1)
        self.stop()
        return self._failure(f"it hung for {_SESSION_SECONDS} s; its stacks are on standard error")

    def stop(self) -> None:
        self._process.terminate()
        self._await_end()

    def _await_end(self) -> None:
        self._process.join(_TIDYING_SECONDS)
        self._process.kill()
        self._process.join()
        self.pipe.close()

    def _failure(self, problem: str) -> Verdict:
        return Verdict(self._seed, fault_of(self._seed), problems=[problem])


def _run(trial: Callable[[int], Verdict], seed: int, sender: Connection) -> None:
    # On Ctrl-C the parent sends SIGTERM, which would leave disks mounted and sessions running.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    faulthandler.register(signal.SIGUSR1)
    sender.send(trial(seed))
