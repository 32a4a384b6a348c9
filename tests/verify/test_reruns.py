"""The exact chance that luck is taken for a fix, and which tests a rerun or a target picks."""

import asyncio
import math
from collections import defaultdict
from types import SimpleNamespace

import pytest

from agent.verify.baseline import take_baseline
from agent.verify.confirmation import Confirmer
from agent.verify.judge import TestRun
from agent.verify.narrowing import narrowed
from agent.verify.reruns import RerunPolicy
from agent.verify.results import JUNIT, Results
from agent.verify.targets import matching
from bench.flaky import chance_of_a_lucky_patch, chance_of_fixed, chance_with_endless_tries

RATES = [percent / 100 for percent in range(1, 100)]


class OutOfResults(Exception):
    pass


class Tosses:
    """Stands in for the copies, so that every sequence of one test's results can be tried."""

    command = "pytest"

    def __init__(self, failures, seconds):
        self.artefacts = SimpleNamespace(made_by_tests=set())
        self._failures, self._seconds = iter(failures), seconds

    def for_command(self, command):
        return self

    async def test(self, edits):
        if (fails := next(self._failures, None)) is None:
            raise OutOfResults
        results = Results(JUNIT, {"test_coin::test_coin": "failed" if fails else "passed"})
        return TestRun(int(fails), "", results, self._seconds)

    async def test_until(self, edits, enough):
        runs = [await self.test(edits)]
        while not enough(runs):  # At worst, a run in the same copy only repeats the first.
            runs.append(runs[0])
        return runs


async def ends_fixed(copies, tries):
    policy = RerunPolicy()
    baseline = await take_baseline(copies, {}, policy)
    if baseline.has_nothing_to_mend or baseline.is_flaky:
        return False
    confirmer = Confirmer(copies, baseline, policy, {})
    for _ in range(tries):
        run = await copies.test({})
        if not await confirmer.objections({}, run) and not await confirmer.doubts({}, run):
            return True
    return False


async def sequences_that_end_fixed(seconds, tries):
    found, pending = [], [()]
    while pending:
        failures = pending.pop()
        try:
            if await ends_fixed(Tosses(failures, seconds), tries):
                found.append(failures)
        except OutOfResults:
            pending += [(*failures, True), (*failures, False)]
    return found


@pytest.mark.parametrize("seconds", [1, 600])
def test_the_formula_is_what_the_code_does_over_every_sequence_of_results(seconds):
    sequences = asyncio.run(sequences_that_end_fixed(seconds, tries=3))
    for rate in RATES:
        exact = sum(rate ** sum(one) * (1 - rate) ** one.count(False) for one in sequences)
        assert exact == pytest.approx(chance_of_fixed(rate, tries=3))


def test_at_no_rate_and_with_no_number_of_tries_is_it_one_percent():
    rates = [step / 1000 for step in range(1, 1000)]
    assert max(chance_of_fixed(rate, 4) for rate in rates) == pytest.approx(0.0039, abs=5e-5)
    worst = max(rate**4 * chance_with_endless_tries(1 - rate) for rate in rates)
    assert worst == pytest.approx(0.0042, abs=5e-5)
    assert chance_of_a_lucky_patch(0.5, 400) == pytest.approx(chance_with_endless_tries(0.5))
    # A narrowed rerun may fail at another rate than the whole suite, which gives two chances.
    assert 2 * worst < 0.01


def test_nor_if_the_model_may_try_flaky_tests_for_an_issue_without_end():
    both = (chance_with_endless_tries(r) * chance_with_endless_tries(1 - r) for r in RATES)
    assert max(both) < 0.005


@pytest.mark.parametrize("tests", [2, 3, 5, 10, 30])
def test_nor_with_many_flaky_tests_of_which_some_may_seem_steady(tests):
    def chance(rate):
        def split(count, stay):
            return [
                (n, math.comb(count, n) * stay**n * (1 - stay) ** (count - n))
                for n in range(count + 1)
            ]

        # Each state counts the tests that have always failed, and those that have always passed.
        states = {(n, tests - n): weight for n, weight in split(tests, rate) if n}
        total, runs = 0.0, 1
        while states:
            later = defaultdict(float)
            for (failing, passing), weight in states.items():
                flaky = tests - failing - passing
                if runs >= RerunPolicy().needed(flaky):
                    total += weight * chance_with_endless_tries((1 - rate) ** failing, flaky)
                    continue
                for still_failing, one in split(failing, rate)[1:]:
                    for still_passing, other in split(passing, 1 - rate):
                        if weight * one * other > 1e-9:
                            later[still_failing, still_passing] += weight * one * other
            states, runs = later, runs + 1
        return total

    assert max(map(chance, RATES[9::10])) < 0.01


@pytest.mark.parametrize(
    ("command", "tests", "holds"),
    [
        ("make test", ["t.A::test_a[x::y $(z)]", "t::test_b"], "test_a or test_b"),
        ("go test ./...", ["example.com/m::TestA/case", "TestB"], "-run=^(TestA|TestB)$"),
        ("python3 -m unittest -v", ["t.A.test_a"], "unittest -v -k '*.test_a'"),
        ("python3 -m unittest | cat", ["t.A.test_a"], None),
        ("pytest", ["t::test_a", "a_module"], None),
        ("pytest", [f"t::test_{n}" for n in range(51)], None),
    ],
)
def test_a_narrowed_command_holds_only_plain_names(command, tests, holds):
    found = narrowed(command, tests)
    assert found is None if holds is None else holds in found and "$(z)" not in found


NAMES = ["tests.test_a::test_1", "tests.test_a::test_10", "tests.test_b.B::test_x[1.py]"]


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("test_1", [0]),
        ("test_1*", [0, 1]),
        ("./tests/test_a.py", [0, 1]),
        ("tests/test_a.py::test_10", [1]),
        ("tests/test_b.py::B::test_x[1.py]", [2]),
        ("st_x", [2]),
        ("test_x[2]", []),
    ],
)
def test_a_target_is_a_name_as_printed_or_a_part_of_it(pattern, found):
    assert matching(pattern, NAMES) == {NAMES[index] for index in found}
