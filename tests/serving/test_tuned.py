"""How the results of tuning reach a plan. The results here are made up."""

import json
import shutil
from pathlib import Path

import pytest

import serving
from serving.errors import ServingError
from serving.plan.arguments import environment
from serving.plan.choices import choices
from serving.plan.planner import make_plan
from serving.tuned import KernelTiming, Tuning, build_of, current_build, encode_tuning, read_tuning
from tests.serving.plans import plan_inputs


def result(kernel, sizes, seconds, heads=6, sglang_seconds=1.0):
    return KernelTiming(
        kernel=kernel,
        heads=heads,
        sizes=sizes,
        config={"size": sizes[0]},
        error=0.004,
        seconds=seconds,
        sglang_seconds=sglang_seconds,
    )


def tuning(gpu="NVIDIA H200", build=None):
    results = [
        result("kda_prefill", (256, 1), 1.2),
        result("kda_prefill", (8192, 1), 0.3),
        result("kda_prefill", (8192, 16), 0.99),
        result("kda_prefill", (8192, 1), 0.3, heads=12),
        result("attention", (1,), 0.5, heads=12),
        result("index_prefill", (1024, 2**18), 0.5, heads=None),
        result("kda_decode", (8,), None),
        result("output_gate", (8,), 0.1, sglang_seconds=None),
    ]
    return Tuning(1, gpu, build or current_build(), results)


def plan_without_dcp(**options):
    return make_plan(plan_inputs(**{"sizes": {"dcp": 1, "pp": 1}} | options))


def kernels_of(plan):
    selection = json.loads(environment(plan).get("KIMI_SERVING_KERNELS", '{"points": {}}'))
    return list(selection["points"]), next(c.reason for c in choices(plan) if c.topic == "kernels")


def test_a_kernel_runs_only_near_the_sizes_where_it_was_right_and_faster():
    selection = tuning().select(6)
    assert list(selection.points) == ["kda_prefill", "index_prefill"]
    sizes = [(1, 1), (1000, 1), (3000, 1), (16384, 2), (8000, 30)]
    assert [bool(selection.config_for("kda_prefill", size)) for size in sizes] == [0, 0, 1, 1, 0]
    assert selection.config_for("kda_decode", (8,)) is None


@pytest.mark.parametrize(
    ("options", "kernels", "reason"),
    [
        ({"tuning": tuning()}, ["kda_prefill", "index_prefill"], "found them faster"),
        ({}, [], "until `serve tune --heads 6`"),
        ({"tuning": tuning(), "kernels": False}, [], "as you asked"),
        ({"tuning": tuning("NVIDIA GH200 480GB")}, [], "tuned on NVIDIA GH200"),
        ({"tuning": tuning(build="other")}, [], "have changed"),
        ({"tuning": tuning(), "count": 32}, [], "--heads 3"),
        ({"tuning": tuning(), "sizes": {}}, [], "with DCP; `--dcp 1"),
        ({"tuning": tuning("MI355X"), "gpu": "mi355x", "count": 8}, [], "on AMD"),
        (
            {"tuning": tuning("B300"), "gpu": "b300", "count": 8, "sizes": {"dcp": 1, "ep": 1}},
            [],
            "with speculation",
        ),
        (
            {
                "tuning": tuning("B300"),
                "gpu": "b300",
                "count": 8,
                "sizes": {"dcp": 1},
                "speculation": False,
            },
            ["kda_prefill", "index_prefill"],
            "found them faster",
        ),
    ],
)
def test_when_a_plan_uses_the_kernels(options, kernels, reason):
    found, why = kernels_of(plan_without_dcp(**options))
    assert found == kernels and reason in why


def test_the_decode_indexer_is_used_only_up_to_the_context_that_was_timed():
    timed = tuning()
    timed.results.append(result("index_decode", (1, 2**18), 0.5, heads=None))
    assert "index_decode" in kernels_of(plan_without_dcp(tuning=timed, context=2**18))[0]
    found, why = kernels_of(plan_without_dcp(tuning=timed, context=2**19))
    assert found == ["kda_prefill", "index_prefill"] and "--heads 6 --context 524288" in why


def test_only_a_change_to_a_kernels_code_makes_a_new_build(tmp_path):
    folder = shutil.copytree(Path(serving.__file__).with_name("kernels"), tmp_path / "kernels")
    assert build_of(folder) == current_build()

    def build_with(text):
        (folder / "gpu/new.py").write_bytes(text.encode())
        return build_of(folder)

    first = build_with("def scale(x):\n    return x * 1\n")
    reworded = '"""Scales."""\r\n\r\ndef scale(x):\r\n  """Why."""\r\n  return (x*1)  # How.\r\n'
    assert build_with(reworded) == first != current_build()
    others = ("x * 2", "x * 1.0", "x * True", "x * 0", "x * None", "x + 1", "1 * x")
    builds = {build_with(f"def scale(x):\n    return {code}\n") for code in others}
    assert len(builds | {first}) == len(others) + 1


def test_the_last_releases_tuning_still_counts():
    """Once the kernels' code changes it must not: then delete this test and `_RELEASED_NAMES`."""
    released = tuning(build="f6ba0179eac0")
    assert kernels_of(plan_without_dcp(tuning=released))[0] == ["kda_prefill", "index_prefill"]
    assert len(released.updated(Tuning(1, released.gpu, current_build(), [])).results) == 8


def test_tuning_again_keeps_other_head_counts_only_if_they_still_hold():
    newer = Tuning(1, "NVIDIA H200", current_build(), [result("kda_decode", (8,), 0.1)])
    assert [r.heads for r in tuning().updated(newer).results] == [12, 12, None, 6]
    assert tuning(build="other").updated(newer) == newer


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "--no-kernels"),
        ('{"version": 1}', "gpu"),
        ('{"version": 2}', "Upgrade"),
        ("[]", "tuned.json"),
    ],
)
def test_a_broken_file_is_named(tmp_path, text, message):
    (tmp_path / "tuned.json").write_text(text)
    with pytest.raises(ServingError, match=message):
        read_tuning(tmp_path / "tuned.json")


def test_plan_reads_the_usual_file_or_a_named_one(cli, home, workspace):
    command = ["serve", "plan", "--gpu", "h200", "--count", 16, "--dcp", 1, "--json"]
    (workspace / "theirs.json").write_bytes(encode_tuning(tuning()))
    assert cli(*command).events[0]["env"] == {}
    named = cli(*command, "--tuned", "theirs.json").events[0]["env"]
    assert named["KIMI_SERVING_FEATURES"] == "kernels"
    (home.state / "serve").mkdir(parents=True)
    (workspace / "theirs.json").rename(home.state / "serve/tuned.json")
    assert cli(*command).events[0]["env"] == named
    assert cli(*command, "--no-kernels").events[0]["env"] == {}
