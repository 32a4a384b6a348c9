"""`serve load` against a scripted server, and its sums."""

import json
import signal
from collections import defaultdict
from itertools import pairwise

import pytest
from PIL import Image

from rigs.script import Reply, http_error
from rigs.scripted_replica import ScriptedReplica
from serving.operate.load.developer import Measurement
from serving.operate.load.summary import Spread, Targets, summarise
from serving.router import SESSION_HEADER
from tests.harness import wait_until

QUICKLY = ("--seconds", 1, "--context", "2k", "--pauses", 0.001)
LENIENTLY = ("--first-token", 99, "--stall", 99, "--speed", 0)


@pytest.fixture
def server(tmp_path):
    with ScriptedReplica(None, 0, tmp_path) as replica:
        yield replica


def test_load_replays_growing_sessions_and_reports_them(cli, server, workspace):
    finished = cli("serve", "load", server.url, "--developers", "3,1", *QUICKLY, *LENIENTLY)
    assert finished.code == 0 and "held 3 developers, the most that were tried" in finished.stdout
    assert "Team of 1: " in finished.stderr and "traffic was scaled" in finished.stdout
    sessions = defaultdict(list)
    for request in server.requests[1:]:
        sessions[request.headers[SESSION_HEADER]].append(request.body["messages"])
    assert len({str(history[0][0]) for history in sessions.values()}) == 1
    assert len({len(history[0]) for history in sessions.values()}) >= 3
    steps = [step for history in sessions.values() for step in pairwise(history)]
    answer = {"role": "assistant", "content": "All is done."}
    assert len(steps) >= 4 and all(later[:-1] == [*earlier, answer] for earlier, later in steps)
    report = json.loads((workspace / "load.json").read_text())
    assert [each["developers"] for each in report["rounds"]] == [1, 3]
    for each in report["rounds"]:
        assert each["cached_share"] == pytest.approx(each["ideal_cached_share"], abs=0.01)
    assert Image.open(workspace / "load.png").format == "PNG"


@pytest.mark.extended
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (http_error(503, "unavailable", "Full"), "answered 503"),
        (Reply("Half", fault="early_end"), "broke off"),
        (Reply("Slow", pause=0.05, usage=(1000, 900, 2)), "Streams ran at"),
    ],
)
def test_load_stops_at_the_first_team_that_is_not_held(cli, model, fault, said):
    model.strict, model.improvise = False, lambda _: fault
    model.will("The shared start")
    options = ("--developers", "1,2", *QUICKLY, *LENIENTLY, "--speed", 10**6, "--json")
    finished = cli("serve", "load", model.url, *options)
    (report,) = finished.events
    (only,) = report["rounds"]
    assert (finished.code, report["developers_held"]) == (1, 0) and said in only["misses"][0]


@pytest.mark.extended
def test_an_interrupted_load_keeps_the_finished_rounds(cli, model, workspace):
    def answer(request):
        return Reply("Go on", fault="silence" if (workspace / "load.json").exists() else None)

    model.strict, model.improvise = False, answer
    options = ("--developers", "1,2", "--seconds", 1, "--context", "8k", *LENIENTLY)
    process = cli.start("serve", "load", model.url, *options)
    wait_until((workspace / "load.png").exists)
    process.send_signal(signal.SIGINT)
    assert cli.finish(process).code == 130
    assert json.loads((workspace / "load.json").read_text())["developers_held"] == 1


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--developers 0", "from 1 to 1,024"),
        ("--developers 4,many", "from 1 to 1,024"),
        ("--context 100", "Give --context 512"),
        ("--seconds nan", "not a number"),
        ("--out mine", "was not written by `serve load`"),
    ],
)
def test_bad_options_send_nothing(cli, model, workspace, options, said):
    (workspace / "mine").mkdir()
    (workspace / "mine/load.json").write_text("{}")
    finished = cli("serve", "load", model.url, *options.split())
    assert finished.code == 2 and said in finished.stderr and model.requests == []


def test_a_round_is_judged_by_95_in_100_and_counts_an_idle_replica():
    def summed(slow):
        common = {"began": 0, "session": "s", "replica": "a", "output_tokens": 10}
        common |= {"prompt_tokens": 100, "cached_tokens": 60, "ideal_cached_tokens": 80}
        good = Measurement(first_token=1, stall=1, speed=50, **common)
        bad = Measurement(first_token=30, stall=9, speed=2, **common)
        return summarise(
            [bad] * slow + [good] * (100 - slow),
            developers=2,
            seconds=20,
            targets=Targets(first_token=10, stall=5, speed=20),
            replicas=["a", "b"],
        )

    held = summed(slow=5)
    assert held.misses == [] and len(summed(slow=6).misses) == 3
    assert (held.first_token, held.speed) == (Spread(1, 1, 30), Spread(50, 50, 2))
    assert (held.cached_share, held.ideal_cached_share) == (0.6, 0.8)
    assert (held.output_tokens_per_second, held.imbalance) == (50, 1)
