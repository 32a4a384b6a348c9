"""Turns a plan into SGLang's arguments and environment."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from serving.errors import ServingError
from serving.plan.choices import choices
from serving.plan.kernels import planned_kernels, with_kernels
from serving.plan.memory import STATIC_FRACTION
from serving.plan.planner import ServingPlan

SERVED_NAME = "kimi-k3.1-pro"
DIST_PORT = 20000
# The plan's sizes depend on these, or SGLang accepts a value that fails after the weights load.
_RESERVED_FLAGS = {
    **dict.fromkeys(("--tp-size", "--tensor-parallel-size"), "use --tp"),
    **dict.fromkeys(("--ep-size", "--expert-parallel-size"), "use --ep"),
    **dict.fromkeys(("--pp-size", "--pipeline-parallel-size"), "use --pp"),
    **dict.fromkeys(("--attn-dp-size", "--dp-size", "--attention-data-parallel-size"), "use --dp"),
    **dict.fromkeys(("--dcp-size", "--decode-context-parallel-size"), "use --dcp"),
    **dict.fromkeys(("--ep-num-redundant-experts", "--init-expert-location"), "use --placement"),
    **dict.fromkeys(("--api-key", "--admin-api-key", "--config"), "keys go in KIMI_SERVE_KEY"),
    **dict.fromkeys(("--host", "--port", "--nnodes", "--node-rank"), "give it before the --"),
    "--context-length": "use --context",
    "--model-path": "use --weights",
    "--revision": "give it before the --",
    "--served-model-name": "kimi-agent and the router go by the name that it has",
    "--dist-init-addr": "use --head",
}
_ATTENTION = ("--attention-backend", "--prefill-attention-backend", "--decode-attention-backend")


def arguments(plan: ServingPlan) -> list[str]:
    """Returns the arguments that are the same on every node. `node_arguments` gives the rest."""
    inputs = plan.inputs
    check_extra(inputs.extra, plan.layout.pp)
    argv = ["--model-path", inputs.weights]
    if inputs.revision:
        argv += ["--revision", inputs.revision]
    argv += ["--served-model-name", SERVED_NAME, "--trust-remote-code"]
    argv += ["--reasoning-parser", "kimi_k3", "--tool-call-parser", "kimi_k3"]
    argv += ["--context-length", str(inputs.context), "--mem-fraction-static", str(STATIC_FRACTION)]
    argv += ["--enable-cache-report", "--enable-metrics", "--weight-loader-prefetch-checkpoints"]
    argv += ["--model-loader-extra-config", '{"enable_multithread_load": true}']
    for choice in choices(plan):
        argv += choice.arguments
    if plan.nodes > 1:
        argv += ["--nnodes", str(plan.nodes), "--dist-timeout", "3600"]
        if inputs.gpu.linked_nodes:
            # Left to itself, SGLang takes a GiB of the pool for images here, and fails with PP.
            argv += ["--mm-feature-transport", "cpu"]
    argv += expert_arguments(inputs.placement, plan.layout.redundant, inputs.record_experts)
    return [*argv, *inputs.extra]


def expert_arguments(placement: Path | None, redundant: int, record: bool) -> list[str]:
    argv = []
    if placement:
        argv += ["--init-expert-location", str(placement)]
    if redundant:
        argv += ["--ep-num-redundant-experts", str(redundant)]
    if record:
        argv += ["--expert-distribution-recorder-mode", "stat"]
    return argv


def node_arguments(
    nodes: int, host: str, port: int, rank: int | str = 0, head: str = "HEAD_ADDRESS"
) -> list[str]:
    """Returns the arguments that say where a node listens, and which node it is."""
    argv = ["--host", host, "--port", str(port)]
    if nodes > 1:
        argv += ["--node-rank", str(rank), "--dist-init-addr", f"{head}:{DIST_PORT}"]
    return argv


def environment(plan: ServingPlan) -> dict[str, str]:
    recipe = plan.recipe
    variables: dict[str, str] = {}
    if plan.draft:
        variables |= recipe.draft_environment
    if plan.layout.dcp == plan.layout.tp == 8:
        variables |= recipe.dcp8_environment
    if plan.inputs.gpu.linked_nodes and plan.nodes > 1:
        variables["SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK"] = "0"
    variables |= recipe.environment
    return with_kernels(variables, planned_kernels(plan).selection)


def check_extra(extra: Sequence[str], pp: int) -> None:
    """Refuses arguments after `--` that would contradict the plan, or fail after loading."""
    if extra and not extra[0].startswith("-"):
        raise ServingError(f"{extra[0]!r} belongs to no option. SGLang's own flags go after --.")
    words = []
    for word in extra:
        words += word.split("=", 1) if word.startswith("--") else [word]
    for flag, value in pairwise([*words, ""]):
        for known, remedy in _RESERVED_FLAGS.items():
            if _abbreviates(flag, known):
                raise ServingError(f"{flag} cannot be passed on to SGLang: {remedy}.")
        if any(_abbreviates(flag, known) for known in _ATTENTION) and value != "dsa":
            raise ServingError(
                f"SGLang accepts {flag} {value}, but only `dsa` can run K3.1. Remove it."
            )
        if value == "extra_buffer_lazy" and pp > 1:
            raise ServingError(
                "extra_buffer_lazy needs the overlap scheduler, which PP turns off. Remove it."
            )


def _abbreviates(word: str, flag: str) -> bool:
    """SGLang takes any unambiguous start of a flag."""
    return len(word) > 3 and flag.startswith(word)
