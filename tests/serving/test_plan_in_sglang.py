"""Plans against SGLang's own argument checks and its own code for sizing the pools."""

import json
import subprocess
from pathlib import Path

import pytest

from rigs.docker_engine import CACHE
from serving.cpu.environment import ensure_environment
from serving.plan.arguments import arguments, environment, node_arguments
from serving.plan.model import BUILT_IN
from serving.plan.planner import make_plan, ranked_plans
from serving.plan.upstream import DRAFT_REPOSITORY, REPOSITORY
from tests.harness import write_files
from tests.serving.plans import grid, plan_inputs

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
# The draft's own config is not at hand. This is the kind that SGLang's recipe for it implies.
DRAFT = {
    "model_type": "qwen3",
    "architectures": ["DFlashDraftModel"],
    "num_hidden_layers": 2,
    "max_position_embeddings": 2**20,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "layer_types": ["sliding_attention"] * 2,
    "use_sliding_window": True,
    "sliding_window": 2048,
    "dflash_config": {"attention_mode": "mla"},
}


def case_of(plan, folder):
    local = {REPOSITORY: str(folder / "model"), DRAFT_REPOSITORY: str(folder / "draft")}
    argv = [local.get(word, word) for word in arguments(plan)]
    argv += node_arguments(plan.nodes, "127.0.0.1", 30000, 0, "127.0.0.1")
    return {
        "gpu": plan.inputs.gpu.name,
        "mib": plan.inputs.gpu.memory / 2**20,
        "weights": plan.memory.weights,
        "env": environment(plan),
        "argv": argv,
    }


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    """Pairs each plan with SGLang's verdict. The last plan is one that it must refuse."""
    folder = tmp_path_factory.mktemp("plans")
    write_files(
        folder, {"model/config.json": BUILT_IN.read_text(), "draft/config.json": json.dumps(DRAFT)}
    )
    plans = list(grid())
    # An operator can fix the sizes of a layout that lost.
    for gpu, count in (("h200", 16), ("b300", 8), ("mi355x", 8)):
        plans += ranked_plans(plan_inputs(gpu, count))[1:]
    plans.append(make_plan(plan_inputs(extra=("--moe-runner-backend", "flashinfer_mxfp4"))))
    python = ensure_environment(CACHE / "sglang", print)
    subprocess.run(
        [python, "-P", Path(__file__).with_name("sglang_validation.py"), folder / "out"],
        input=json.dumps([case_of(plan, folder) for plan in plans]),
        text=True,
        check=True,
        # Without a table of its own, SGLang builds one with AMD's libraries.
        env={"HF_HUB_OFFLINE": "1", "AITER_CONFIG_GEMM_BF16": "unused"},
    )
    return list(zip(plans, json.loads((folder / "out").read_text()), strict=True))


def described(plan):
    return f"{plan.inputs.gpu.name} {' '.join(arguments(plan))}"


def test_every_plan_passes_sglangs_own_validation(judged):
    refused = {v["objection"]: described(plan) for plan, v in judged[:-1] if v["objection"]}
    assert refused == {} and "marlin" in judged[-1][1]["objection"]


def test_sglang_makes_the_pools_that_every_plan_counts_on(judged):
    worst = 0
    for plan, made in judged[:-1]:
        slots = plan.memory.state_slots * plan.layout.dp
        assert slots == pytest.approx(made["slots"], rel=0.02), described(plan)
        assert plan.cache_tokens == pytest.approx(made["tokens"], rel=0.02), described(plan)
        assert plan.running == made["requests"], described(plan)
        assert made["tokens"] // plan.layout.dp >= plan.inputs.context, described(plan)
        worst = max(
            worst, abs(slots / made["slots"] - 1), abs(plan.cache_tokens / made["tokens"] - 1)
        )
    print(f"{len(judged) - 1} plans; the worst pool is {worst:.3%} off")
