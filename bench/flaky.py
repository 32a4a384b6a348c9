"""How often a patch that changes nothing is `fixed`: python -m bench.flaky [--runs N] [RATE ...]

A real test fails at random, at each RATE. A scripted model changes only a comment, at each of its
four tries. The exact chance is printed beside what was measured.
"""

import argparse
import asyncio
import math
import tempfile
from collections import Counter
from pathlib import Path

from agent.fix.attempt import MAX_FEEDBACK
from agent.fix.command import fix
from agent.fix.job import FixJob
from agent.session.options import SessionOptions
from agent.storage.paths import Home
from agent.verify.reruns import RerunPolicy
from rigs.script import call, calling
from rigs.scripted_model import ScriptedModel

_TEST = """import random, unittest

class Coin(unittest.TestCase):
    def test_coin(self):
        self.assertGreaterEqual(random.random(), {rate})
"""


def chance_of_a_lucky_patch(passes: float, tries: int, flaky_tests: int = 0) -> float:
    """The chance that one of that many patches passes a first run, and then every rerun."""
    unfixed = {0: 1.0}  # By the number of patches that have wavered.
    for _ in range(tries):
        before, unfixed = unfixed, dict.fromkeys(range(len(unfixed) + 1), 0.0)
        for wavered, chance in before.items():
            reruns = RerunPolicy(wavered=wavered).needed(flaky_tests)
            unfixed[wavered] += chance * (1 - passes)
            unfixed[wavered + 1] += chance * passes * (1 - passes**reruns)
    return 1 - sum(unfixed.values())


def chance_with_endless_tries(passes: float, flaky_tests: int = 0) -> float:
    """A first pass is then certain, so only the reruns stand in the way."""
    reruns = (RerunPolicy(wavered=wavered).needed(flaky_tests) for wavered in range(400))
    return 1 - math.prod(1 - passes**number for number in reruns)


def chance_of_fixed(rate: float, tries: int) -> float:
    return rate ** RerunPolicy().needed(0) * chance_of_a_lucky_patch(1 - rate, tries)


def run_once(rate: float, sandbox: str, reruns: int | None) -> str:
    with tempfile.TemporaryDirectory() as name, ScriptedModel() as model:
        folder = Path(name).resolve()
        (project := folder / "project").mkdir()
        (project / "coin.py").write_text("")
        (project / "test_coin.py").write_text(_TEST.format(rate=rate))
        for _ in range(1 + MAX_FEEDBACK):
            model.will(calling(call("shell", command="echo '# Mended.' >> coin.py")), "Done.")
        settings = {"base_url": model.url, "sandbox": sandbox, "mode": "auto"}
        job = FixJob(SessionOptions(project, settings), "python3 -m unittest -v", reruns=reruns)
        home = Home(folder / "home", folder / "home", folder / "cache")
        return asyncio.run(fix(job, home, lambda *_: None)).status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rates", nargs="*", type=float, default=[0.5, 0.7])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--reruns", type=int, help="as for `fix`; the exact chance assumes none")
    parser.add_argument("--sandbox", default="bwrap")
    arguments = parser.parse_args()
    for rate in arguments.rates:
        runs = range(arguments.runs)
        ended = Counter(run_once(rate, arguments.sandbox, arguments.reruns) for _ in runs)
        print(
            f"Fails {rate:.0%} of the time: fixed in {ended['fixed']} of {len(runs)} runs "
            f"(exactly: {chance_of_fixed(rate, 1 + MAX_FEEDBACK):.2%}); {dict(ended)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
