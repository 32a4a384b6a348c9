"""Runs rounds of load with more and more developers."""

import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from serving.operate.load.developer import Developer, LoadSetup, Measurement
from serving.operate.load.summary import LoadRound, Targets, summarise

# Its multiples spread evenly from 0 to 1, however many of them are taken.
_GOLDEN = 0.618034
_JOINING_GAP_SECONDS = 0.05


class Replay:
    def __init__(
        self,
        setup: LoadSetup,
        targets: Targets,
        progress: Callable[[str], None],
        replicas: Sequence[str] = (),
    ) -> None:
        self._setup, self._targets, self._progress = setup, targets, progress
        self._replicas = replicas
        self._team: list[Developer] = []

    def rounds(self, sizes: Sequence[int], seconds: float) -> Iterator[LoadRound]:
        """Yields a round for each size of team, up to the first that the server does not hold."""
        for size in sorted(set(sizes)):
            failures = self._grow_to(size)
            began = time.monotonic()
            measurements = failures or self._work(seconds)
            result = summarise(
                measurements,
                developers=size,
                seconds=max(seconds, time.monotonic() - began),
                targets=self._targets,
                replicas=self._replicas,
            )
            yield result
            if result.misses:
                return

    def _grow_to(self, size: int) -> list[Measurement]:
        """Has each newcomer's history cached, which is not measured. Returns what failed."""
        length, sent = self._setup.traffic.requests_per_session, list[Measurement]()
        newcomers = [
            Developer(self._setup, requests_done=int(number * _GOLDEN % 1 * (length - 1)))
            for number in range(len(self._team), size)
        ]

        def join(place: int) -> None:
            time.sleep(place * _JOINING_GAP_SECONDS)
            sent.append(newcomers[place].send())

        self._together(
            [partial(join, place) for place in range(len(newcomers))],
            lambda: f"Team of {size}: {len(sent)} of {len(newcomers)} new histories are cached",
        )
        self._team += newcomers
        return [each for each in sent if each.error]

    def _work(self, seconds: float) -> list[Measurement]:
        began, sent = time.monotonic(), list[Measurement]()
        end = began + seconds

        def work(developer: Developer) -> None:
            # Each begins somewhere in a pause, and sends at least once.
            pause = random.uniform(0, min(self._setup.traffic.mean_pause, seconds))
            while True:
                time.sleep(pause)
                sent.append(measurement := developer.send())
                pause = developer.pause * random.uniform(0.5, 1.5)
                if measurement.error or time.monotonic() + pause >= end:
                    return

        def state() -> str:
            spent, failed = time.monotonic() - began, sum(1 for each in sent if each.error)
            return (
                f"Team of {len(self._team)}: {spent:.0f} of {seconds:g} s, "
                f"{len(sent):,} requests, {failed} failed"
            )

        self._together([partial(work, developer) for developer in self._team], state)
        return sorted(sent, key=lambda each: each.began)

    def _together(self, jobs: Sequence[Callable[[], None]], state: Callable[[], str]) -> None:
        # As daemons, they do not hold up Ctrl-C.
        threads = [threading.Thread(target=job, daemon=True) for job in jobs]
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                self._progress(state())
                thread.join(1)
