import json
from dataclasses import replace

import pytest

from serving.cpu.models import common_settings
from serving.errors import ServingError
from serving.plan.arguments import arguments
from serving.plan.model import BUILT_IN
from serving.plan.planner import make_plan, smallest_that_fits
from serving.plan.workloads import WORKLOADS
from tests.serving.plans import MODEL, grid, plan_inputs


def test_sizes_from_the_config_match_the_published_ones():
    assert MODEL.weights(MODEL.layers).total == pytest.approx(1_561_217_377_280, rel=0.001)
    assert [MODEL.kv_bytes_per_token(MODEL.layers, scaled) for scaled in (True, False)] == [
        18_912,
        16_992,
    ]
    assert [MODEL.state_bytes(MODEL.layers, tp) for tp in (1, 8)] == [449_372_160, 56_171_520]


@pytest.mark.parametrize("workload", WORKLOADS)
def test_the_published_sizing_holds(workload):
    cases = [("h100", 8), ("h200", 8), ("b200", 8), ("h200", 16), ("b300", 8)]
    assert [make_plan(plan_inputs(*case, workload)).fits for case in cases] == [False] * 3 + [
        True
    ] * 2
    assert smallest_that_fits(plan_inputs("h200", 8, workload)).inputs.count == 16


def test_every_plan_leaves_sglang_the_slots_and_cache_for_its_requests():
    plans = list(grid())
    for plan in plans:
        memory, each = plan.memory, plan.running // plan.layout.dp
        assert plan.layout.tp * plan.layout.pp == plan.inputs.count and each >= 1
        assert memory.state_pool + memory.slot >= each * memory.state_per_request
        assert memory.pool - memory.state_pool >= 0.99 * each * memory.kv_per_request
    assert len(plans) > 150


def test_every_plan_decodes_between_the_chunks_of_a_long_prompt(tmp_path):
    on_cpu, _ = common_settings(tmp_path, "any", tmp_path)
    for argv in (on_cpu, *map(arguments, grid())):
        assert argv.count("--prefill-decode-interval") == 1
        assert int(argv[argv.index("--prefill-decode-interval") + 1]) > 0
        assert int(argv[argv.index("--chunked-prefill-size") + 1]) > 0


def test_without_dcp_state_gets_far_less_than_sglangs_default():
    argv = arguments(make_plan(plan_inputs()))
    assert float(argv[argv.index("--mamba-full-memory-ratio") + 1]) < 0.1
    assert "--dcp-size" not in argv and argv[argv.index("--moe-runner-backend") + 1] == "marlin"


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"count": 7, "sizes": {"tp": 7}}, "96 attention heads"),
        ({"sizes": {"redundant": 4}}, "do not divide over EP"),
        ({"count": 24, "extra": ("--mamba-radix-cache-strategy=extra_buffer_lazy",)}, "overlap"),
        ({"extra": ("--attention-backend", "triton")}, "only `dsa`"),
        ({"extra": ("--decode-attention-backend=flashmla",)}, "only `dsa`"),
        ({"extra": ("--tp", "7")}, "use --tp"),
        ({"extra": ("--api-key", "x")}, "KIMI_SERVE_KEY"),
        ({"extra": ("--model", "other")}, "use --weights"),
        ({"extra": ("--revision=main",)}, "before the --"),
        ({"extra": ("1M",)}, "belongs to no option"),
        ({"sizes": {"dcp": 3}}, "must divide"),
        ({"sizes": {"tp": 8, "pp": 3}}, "must come to"),
        ({"count": 12}, "whole nodes"),
        ({"context": 2**21}, "1,048,576"),
    ],
)
def test_what_would_fail_after_loading_is_refused(changes, said):
    with pytest.raises(ServingError, match=said):
        arguments(make_plan(replace(plan_inputs(), **changes)))


def test_the_command_reads_a_config_and_explains_a_shortfall(cli, workspace):
    config = json.loads(BUILT_IN.read_text())
    config["text_config"] |= {"num_experts": 128, "kv_lora_rank": 256}
    (workspace / "config.json").write_text(json.dumps(config), "utf-16")
    options = ["serve", "plan", "--gpu", "H200", "--count", 8]
    full = cli(*options, "--json")
    assert full.code == 1 and "GB short" in full.events[0]["reason"] and "16 x H200" in full.stdout
    (small,) = cli(
        *options, "--config", ".", "--context", "1M", "--hourly-cost", 36, "--json"
    ).events
    assert small["fits"] and small["kv_bytes_per_token"] == 24 * (256 + 8 + 128 + 132)
    assert small["argv"][small["argv"].index("--context-length") + 1] == "1048576"
    assert small["break_even"]["output_tokens_per_second"] == round(0.01 / 39e-6, 1)
    assert "KDA state" in cli(*options, "--config", ".").stdout
    (workspace / "config.json").write_text("{}")
    assert "is no config.json" in cli(*options, "--config", ".").stderr


def test_the_command_says_what_a_fixed_size_or_an_open_address_means(cli):
    options = ["serve", "plan", "--gpu", "h200", "--count", 16]
    assert "no parallel size fixed" in cli(*options, "--dp", 16, "--json").events[0]["reason"]
    assert "with no key" in cli(*options, "--host", "0.0.0.0").stdout
