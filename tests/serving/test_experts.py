import json
import pickle
import zipfile

import numpy as np
import pytest

from serving.errors import ServingError
from serving.experts.files import read_loads, read_placement
from serving.experts.placement import TARGET, balance, default_placement, moves, rebalance

LOADS = np.rint(1000 * np.random.default_rng(1).lognormal(0, 0.5, (4, 896))) * [[0], [1], [1], [1]]


@pytest.mark.parametrize(("gpus", "spare"), [(8, 0), (32, 0), (16, 16), (32, 64)])
def test_a_placement_is_whole_balanced_and_then_stays(gpus, spare):
    start = default_placement(4, 896, 896)
    placed = rebalance(LOADS, start, gpus, 896 + spare)
    assert all(set(row) == set(range(896)) for row in placed)
    assert all(len(set(held)) == len(held) for held in placed.reshape(4 * gpus, -1))
    assert balance(LOADS, start, gpus).max() < 0.97 and balance(LOADS, placed, gpus).min() >= TARGET
    assert moves(start, placed, gpus) < 0.15 * placed.size
    assert moves(placed, rebalance(LOADS, placed, gpus, 896 + spare), gpus) == 0


def test_replicas_go_to_an_expert_that_has_become_hot():
    placed, loads = rebalance(LOADS, default_placement(4, 896, 896), 32, 928), LOADS.copy()
    loads[1:, 5] = loads[1].sum() / 5
    again = rebalance(loads, placed, 32, 928)
    assert (again[1:] == 5).sum(axis=1).min() >= 6 and balance(loads, again, 32).min() > 0.99


def test_balance_and_moves_on_a_case_small_enough_to_count():
    loads, start = np.array([[4.0, 3, 2, 1]]), default_placement(1, 4, 4)
    placed = rebalance(loads, start, 2, 4)
    assert (balance(loads, start, 2), balance(loads, placed, 2), moves(start, placed, 2)) == (
        5 / 7,
        1,
        2,
    )


def test_the_command_works_from_a_recording(cli, workspace):
    (workspace / "counts.json").write_text(json.dumps({"logical_count": [LOADS.tolist()] * 2}))
    options = ["serve", "experts", "--from", "counts.json", "--ep", 16]
    assert "slots change" in cli(*options, "--redundant", 16).stdout
    assert read_placement(workspace / "placement.json", 4, 896).shape == (4, 912)
    assert cli(*options, "--current", "placement.json", "--json").events[0]["moves"] == 0
    assert "must divide" in cli(*options, "--redundant", 5).stderr


@pytest.mark.parametrize("counts", [[], [[0, 0]], [[1, -1]], [[1], [1, 2]], [["a"]], [1, 2], None])
def test_unusable_recordings_are_explained(tmp_path, counts):
    (tmp_path / "r.json").write_text(json.dumps({"logical_count": counts}))
    with pytest.raises(ServingError, match=r"r\.json has"):
        read_loads(tmp_path / "r.json")


def test_a_recording_cannot_run_code(tmp_path):
    class Toucher:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with zipfile.ZipFile(tmp_path / "r.pt", "w") as archive:
        archive.writestr("r/data.pkl", pickle.dumps({"logical_count": Toucher()}))
    with pytest.raises(ServingError):
        read_loads(tmp_path / "r.pt")
    assert not (tmp_path / "ran").exists()
