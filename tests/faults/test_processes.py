"""The benchmark ends, and names the seed, whatever becomes of a session's process."""

import os
import signal
import time

import psutil
import pytest

from rigs.faults import processes
from rigs.faults.plan import fault_of
from rigs.faults.processes import run_apart
from rigs.faults.trial import Verdict


def survive(seed):
    return Verdict(seed, fault_of(seed), fired=True)


def test_each_session_has_a_process_of_its_own_and_none_is_left():
    def tell_process(seed):
        return Verdict(seed, fault_of(seed), problems=[str(os.getpid())])

    done = list(run_apart(tell_process, range(5), jobs=2))
    assert sorted(verdict.seed for verdict in done) == [0, 1, 2, 3, 4]
    pids = {int(verdict.problems[0]) for verdict in done}
    assert len(pids) == 5
    assert not any(map(psutil.pid_exists, pids))


def test_a_session_that_dies_fails_alone():
    def die_once(seed):
        if seed == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return survive(seed)

    problems = {verdict.seed: verdict.problems for verdict in run_apart(die_once, range(3), jobs=2)}
    assert problems == {0: [], 1: ["its process died, with code -9"], 2: []}


@pytest.mark.parametrize("misses_the_signal", [False, True])
@pytest.mark.extended
def test_a_session_that_hangs_is_ended_and_shows_where(misses_the_signal, monkeypatch, capfd):
    def stuck_here(seed):
        if misses_the_signal:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(600)

    monkeypatch.setattr(processes, "_SESSION_SECONDS", 2)
    monkeypatch.setattr(processes, "_TIDYING_SECONDS", 1)
    (verdict,) = run_apart(stuck_here, [26], jobs=1)
    assert verdict.seed == 26
    assert verdict.problems == ["it hung for 2 s; its stacks are on standard error"]
    assert "in stuck_here" in capfd.readouterr().err


def test_stopping_lets_a_running_session_tidy_up(tmp_path):
    mounted = tmp_path / "mounted"

    def trial(seed):
        if seed == 0:
            while not mounted.exists():
                time.sleep(0.01)
            return survive(seed)
        try:
            mounted.touch()
            while True:
                time.sleep(0.01)
        finally:
            mounted.unlink()

    verdicts = run_apart(trial, [0, 1], jobs=2)
    assert next(verdicts).seed == 0
    verdicts.close()
    assert not mounted.exists()
