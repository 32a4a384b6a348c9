import json
from dataclasses import replace

import pytest

from serving.cpu.models import common_settings
from serving.errors import ServingError
from serving.plan.arguments import arguments
from serving.plan.layout import ParallelLayout
from serving.plan.model import BUILT_IN
from serving.plan.planner import make_plan, smallest_that_fits
from serving.plan.ranking import LayoutMerits, rank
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


def flag(argv, name):
    return argv[argv.index(name) + 1]


def test_every_plan_has_room_for_its_typical_requests_and_for_the_longest():
    plans = list(grid())
    for plan in plans:
        memory, inputs = plan.memory, plan.inputs
        assert plan.layout.tp * plan.layout.pp == inputs.count
        assert memory.state_slots >= memory.requests * plan.demand.slots
        assert memory.cache_tokens >= memory.requests * inputs.typical_tokens
        assert 1 <= plan.full_context_requests <= plan.running <= 256
        assert plan.full_context_requests * inputs.context <= plan.cache_tokens
        assert memory.state_pool < memory.pool
    assert len(plans) > 150


def test_the_longest_request_fits_however_short_the_typical_one_is():
    for context in range(2**18, 2**20, 2**15):
        plan = make_plan(plan_inputs(context=context, typical=512, sizes={"dcp": 1, "pp": 1}))
        assert plan.fits == (context < 970_000)
        assert not plan.fits or plan.cache_tokens > context


def test_admission_follows_the_typical_length(cli):
    command = ["serve", "plan", "--gpu", "h200", "--count", 16, "--json"]
    (usual,) = cli(*command).events
    assert usual["context"] == 262_144 and usual["replicas"] == 1 and usual["team"] is None
    assert int(flag(usual["argv"], "--max-running-requests")) == usual["max_running_requests"] >= 24
    assert 22 <= usual["full_context_requests"] < usual["max_running_requests"]
    assert flag(usual["argv"], "--moe-runner-backend") == "marlin"
    (longest,) = cli(*command, "--context", "1M").events
    assert longest["max_running_requests"] == usual["max_running_requests"]
    (longer,) = cli(*command, "--typical", "200k").events
    assert longer["max_running_requests"] < usual["max_running_requests"]


def test_the_best_layout_wins_and_the_others_say_why_they_lost(cli):
    command = ["serve", "plan", "--gpu", "h200", "--count", 16]
    (plan,) = cli(*command, "--json").events
    best, *others = plan["layouts"]
    assert best["layout"] == plan["layout"] and best["reason"] == "chosen: the highest score"
    assert all(other["score"] < best["score"] for other in others)
    assert len({str(row["layout"]) for row in plan["layouts"]}) == len(plan["layouts"])
    reasons = {other["reason"] for other in others}
    assert reasons >= {
        "fewer requests fit",
        "each token waits for 2 stages",
        "prefixes are spread over 2 caches",
    }
    for dcp in (1, 8):
        fixed = make_plan(plan_inputs(sizes={"dcp": dcp}))
        assert fixed.layout.dcp == dcp and fixed.running < plan["max_running_requests"]
    shown = cli(*command).stdout
    assert "chosen: the highest score" in shown and "it lists is --tp 16 --dp 1 --dcp 1" in shown


@pytest.mark.parametrize("gpu", ["b300", "gb300", "mi355x"])
def test_sglangs_own_recipe_wins_where_it_has_run_one(gpu):
    plan = make_plan(plan_inputs(gpu, 8))
    assert plan.draft and plan.layout.dcp == 8 and plan.merits.status != "none"


def test_a_close_score_goes_to_the_better_tried_and_then_the_simpler_layout():
    def merits(dcp, requests, status="none"):
        layout = ParallelLayout(8, dcp=dcp)
        return LayoutMerits(
            layout=layout, status=status, requests=requests, draft=False, scatters_prefixes=False
        )

    tried, simple, top, far = (
        merits(4, 91, "verified"),
        merits(2, 95),
        merits(8, 100),
        merits(1, 80),
    )
    assert rank([far, top, simple, tried]) == [tried, simple, top, far]
    assert "tried it less" in top.why_behind(tried) and "more traffic" in top.why_behind(simple)


def test_too_many_gpus_for_one_replica_are_pointed_out(cli):
    command = ["serve", "plan", "--gpu", "h200", "--count"]
    assert "2 replicas of --count 32" in cli(*command, 64).stdout
    assert cli(*command, 16, "--json").events[0]["better_count"] is None


def test_images_take_no_room_from_the_pool_where_nvlink_joins_the_nodes():
    assert flag(arguments(make_plan(plan_inputs("gb300", 24))), "--mm-feature-transport") == "cpu"


def test_a_slot_grows_with_speculation():
    """SGLang made 214 slots of the memory that 293 would fill without speculation."""
    plan = make_plan(plan_inputs("b300", 8, context=2**20))
    assert plan.draft and 293 * 56_171_520 // plan.memory.slot == 214


def test_every_plan_decodes_between_the_chunks_of_a_long_prompt(tmp_path):
    on_cpu, _ = common_settings(tmp_path, "any", tmp_path)
    for argv in (on_cpu, *map(arguments, grid())):
        assert argv.count("--prefill-decode-interval") == 1
        assert int(argv[argv.index("--prefill-decode-interval") + 1]) > 0
        assert int(argv[argv.index("--chunked-prefill-size") + 1]) > 0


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
        ({"typical": 2**19}, "up to the --context of 262,144"),
        ({"typical": 0}, "--typical takes 512"),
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
    request = (2985 * 2 + 65_915 * 0.2 + 600 * 10) / 10**6
    assert small["break_even"]["output_tokens_per_second"] == round(0.01 / request * 600, 1)
    assert "KDA state" in cli(*options, "--config", ".").stdout
    config["text_config"]["linear_attn_config"]["full_attn_layers"] = list(range(1, 94))
    (workspace / "config.json").write_text(json.dumps(config))
    assert "no KDA layer" in cli(*options, "--config", ".").stderr
    (workspace / "config.json").write_text("{}")
    assert "is no config.json" in cli(*options, "--config", ".").stderr


def test_the_command_says_what_a_fixed_size_or_an_open_address_means(cli):
    options = ["serve", "plan", "--gpu", "h200", "--count", 16]
    assert "no parallel size fixed" in cli(*options, "--dp", 16, "--json").events[0]["reason"]
    assert "with no key" in cli(*options, "--host", "0.0.0.0").stdout
