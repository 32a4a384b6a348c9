"""A plan as SGLang's arguments, each with its reason."""

import math
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from serving.errors import ServingError
from serving.plan import upstream
from serving.plan.kernels import planned_kernels, with_kernels
from serving.plan.layout import STATIC_FRACTION
from serving.plan.planner import Plan

SERVED_NAME = "kimi-k3.1-pro"
HICACHE_RATIO = 2
DIST_PORT = 20000
# The plan's sizes depend on these, or SGLang accepts a value that fails after the weights load.
_NOT_BY_HAND = {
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


class Choice(NamedTuple):
    topic: str
    value: str
    reason: str
    arguments: list[str]


def choices(plan: Plan) -> list[Choice]:
    return [*_parallelism(plan), *_kernels(plan), *_caches(plan)]


def arguments(plan: Plan) -> list[str]:
    """The same on every node. `placing` gives the rest."""
    wish = plan.wish
    check_extra(wish.extra, plan.layout.pp)
    argv = ["--model-path", wish.weights, *(["--revision", wish.revision] if wish.revision else [])]
    argv += _words(f"--served-model-name {SERVED_NAME} --trust-remote-code")
    argv += _words("--reasoning-parser kimi_k3 --tool-call-parser kimi_k3")
    argv += _words(f"--context-length {wish.context} --mem-fraction-static {STATIC_FRACTION}")
    argv += _words("--enable-cache-report --enable-metrics --weight-loader-prefetch-checkpoints")
    argv += ["--model-loader-extra-config", '{"enable_multithread_load": true}']
    argv += [word for choice in choices(plan) for word in choice.arguments]
    argv += _words(f"--nnodes {plan.nodes} --dist-timeout 3600") if plan.nodes > 1 else []
    return [
        *argv,
        *expert_arguments(wish.placement, plan.layout.redundant, wish.record_experts),
        *wish.extra,
    ]


def expert_arguments(placement: object, redundant: int, record: bool) -> list[str]:
    argv = ["--init-expert-location", str(placement)] if placement else []
    argv += ["--ep-num-redundant-experts", str(redundant)] if redundant else []
    return argv + (["--expert-distribution-recorder-mode", "stat"] if record else [])


def placing(
    nodes: int, host: str, port: int, rank: int | str = 0, head: str = "HEAD_ADDRESS"
) -> list[str]:
    among = (
        ["--node-rank", str(rank), "--dist-init-addr", f"{head}:{DIST_PORT}"] if nodes > 1 else []
    )
    return ["--host", host, "--port", str(port), *among]


def environment(plan: Plan) -> dict[str, str]:
    own = upstream.environment_for(plan.wish.gpu, plan.layout, plan.nodes, plan.draft, plan.hicache)
    return with_kernels(own, planned_kernels(plan)[0])


def host_bytes_per_node(plan: Plan) -> int:
    gpus = min(plan.wish.count, plan.wish.gpu.per_node)
    return HICACHE_RATIO * max(0, plan.memory.pool) * gpus * plan.hicache


def check_extra(extra: Sequence[str], pp: int) -> None:
    if extra and not extra[0].startswith("-"):
        raise ServingError(f"{extra[0]!r} belongs to no option. SGLang's own flags go after --.")
    words = [
        part for word in extra for part in (word.split("=", 1) if word[:2] == "--" else [word])
    ]
    for flag, value in zip(words, [*words[1:], ""], strict=False):
        # SGLang takes any unambiguous start of a flag.
        for known, remedy in _NOT_BY_HAND.items():
            if len(flag) > 3 and known.startswith(flag):
                raise ServingError(f"{flag} cannot be passed on to SGLang: {remedy}.")
        if len(flag) > 3 and any(known.startswith(flag) for known in _ATTENTION) and value != "dsa":
            raise ServingError(
                f"SGLang accepts {flag} {value}, but only `dsa` can run K3.1. Remove it."
            )
        if value == "extra_buffer_lazy" and pp > 1:
            raise ServingError(
                "extra_buffer_lazy needs the overlap scheduler, which PP turns off. Remove it."
            )


def _words(text: str) -> list[str]:
    return shlex.split(text)


def _parallelism(plan: Plan) -> Iterator[Choice]:
    layout, gpu = plan.layout, plan.wish.gpu

    def size(topic: str, flag: str, value: int, on: str, off: str, more: str = "") -> Choice:
        words = _words(f"{flag} {value} {more}") if value > 1 else []
        return Choice(topic, str(value), on if value > 1 else off, words)

    yield Choice(
        "TP",
        str(layout.tp),
        "the widest split that the heads and the memory allow",
        _words(f"--tp-size {layout.tp}"),
    )
    yield size(
        "PP",
        "--pp-size",
        layout.pp,
        "TP alone cannot use these GPUs; each stage holds only its layers",
        "TP uses every GPU",
    )
    whole = (
        "whole experts on each GPU" if layout.ep == layout.tp else "as in SGLang's recipe with DCP"
    )
    yield size(
        "EP", "--ep-size", layout.ep, whole, "every GPU has a slice of each expert, so none is hot"
    )
    no_dp = (
        "DCP already spreads the cache"
        if layout.dcp > 1
        else "one cache, so any request can hit any prefix"
    )
    yield size(
        "attention DP",
        "--attn-dp-size",
        layout.dp,
        "separate caches hold more requests, for a copy of attention's weights",
        no_dp,
    )
    backend = {
        "amd": "a2a",
        "blackwell": "fi_a2a" if plan.nodes == 1 or gpu.linked_nodes else "",
    }.get(gpu.family)
    no_dcp = (
        "SGLang has no Hopper recipe with it"
        if gpu.family == "hopper"
        else "it adds latency to each token"
    )
    spread = f"each GPU keeps 1/{layout.dcp} of the cache, not a whole copy"
    yield size(
        "DCP",
        "--dcp-size",
        layout.dcp,
        spread,
        no_dcp,
        f"--dcp-comm-backend {backend}" if backend else "",
    )


def _kernels(plan: Plan) -> Iterator[Choice]:
    family = plan.wish.gpu.family
    runner, why = {
        "hopper": ("marlin", "on Hopper, FlashInfer's MXFP4 runner lacks this activation"),
        "blackwell": ("flashinfer_mxfp4", "it runs the packed weights directly"),
        "amd": ("auto", "AITER, chosen through the environment"),
    }[family]
    runner, why = (
        (runner, why) if plan.wish.model.quantised else ("auto", "the experts are not MXFP4")
    )
    yield Choice(
        "MoE runner", runner, why, ["--moe-runner-backend", runner] if runner != "auto" else []
    )
    selection, why = planned_kernels(plan)
    yield Choice("kernels", "ours" if selection else "SGLang's", why, [])
    yield _speculation(plan)
    chunk = {"hopper": 8192, "blackwell": 16384, "amd": 32768 if plan.layout.dcp > 1 else 16384}[
        family
    ]
    words = _words(f"--chunked-prefill-size {chunk}")
    if family == "amd":
        words += _words("--prefill-decode-interval 32 --cuda-graph-backend-prefill breakable")
        words += _words("--cuda-graph-bs-prefill 256 512 768 1024 1536 2048 3072 4096")
    yield Choice(
        "prefill chunk",
        f"{chunk:,}",
        "SGLang's size for this GPU; decoding goes on between chunks",
        words,
    )


def _speculation(plan: Plan) -> Choice:
    wish = plan.wish
    if not plan.draft:
        unknown = "SGLang has no recipe for it with this layout"
        why = "under load it costs throughput" if wish.workload.name == "batch" else unknown
        return Choice("speculation", "off", why if wish.speculation else "as you asked", [])
    amd = wish.gpu.family == "amd"
    words = _words(
        "--speculative-algorithm DFLASH --speculative-draft-model-path "
        f"{upstream.DRAFT_REPOSITORY} "
        f"--speculative-dflash-block-size {5 if amd and plan.layout.dcp > 1 else 8} "
        f"--speculative-draft-attention-backend {'triton' if amd else 'cutedsl_mla'} "
        "--speculative-draft-kv-cache-dtype fp8_e4m3 --enable-linear-replayssm-spec"
    )
    words += ["--speculative-use-block-verification"] * amd
    words += (
        ["--speculative-draft-model-revision", wish.draft_revision] if wish.draft_revision else []
    )
    return Choice(
        "speculation",
        "DFLASH",
        "as in SGLang's recipe; the draft model is a third party's preview",
        words,
    )


def _caches(plan: Plan) -> Iterator[Choice]:
    memory, workload, amd = plan.memory, plan.wish.workload.name, plan.wish.gpu.family == "amd"
    ratio = memory.state_ratio
    words = _words(
        f"--mamba-full-memory-ratio {ratio} --max-running-requests {max(1, plan.running)}"
    )
    words += _words("--mamba-radix-cache-strategy extra_buffer_lazy") if plan.lazy_states else []
    words += _words(f"--cuda-graph-max-bs-decode {max(1, plan.running)}") if amd else []
    slots = memory.state_per_request // max(1, memory.slot)
    why = f"{slots} slots a request, so state and cache run out together (SGLang's default: 47%)"
    yield Choice("KDA state", f"{ratio / (1 + ratio):.0%} of the pool", why, words)
    if workload == "research":
        value, why = "every chunk", "any question about a document hits, without warming"
    else:
        value, why = "branches, ends", "few states; `serve warm` saves one where prompts part"
    words = _words(f"--hybrid-cache-checkpoints-level {3 if workload == 'research' else 2}")
    words += (
        _words("--schedule-policy lpm --radix-eviction-policy state_cost")
        if workload != "batch"
        else []
    )
    yield Choice("checkpoints", value, why, words)
    if not plan.hicache:
        yield Choice(
            "HiCache",
            "off",
            "prompts do not come back" if plan.wish.hicache else "as you asked",
            [],
        )
        return
    words = _words(f"--enable-hierarchical-cache --hicache-ratio {HICACHE_RATIO}")
    words += _words(
        "--hicache-write-policy write_back"
        if amd
        else "--hicache-io-backend direct --hicache-mem-layout page_first_direct"
    )
    ram = math.ceil(host_bytes_per_node(plan) / 10**9)
    yield Choice(
        "HiCache",
        f"{ram:,} GB a node",
        "an evicted prefix comes back from RAM, with no prefill",
        words,
    )
