"""SGLang's own recipes for K3.1 Pro, as of 1.0.1, and how far each has been tried."""

from serving.plan.hardware import Gpu
from serving.plan.layout import Layout

SGLANG_VERSION = "1.0.1"
REPOSITORY = "moonshotai/Kimi-K3.1-Pro"
DRAFT_REPOSITORY = "RadixArk/Kimi-K3.1-Dflash2-Preview"

_STATUS = {
    ("b300", Layout(8)): "in progress",
    ("b300", Layout(8, ep=2, dcp=8)): "in progress",
    ("gb300", Layout(8)): "in progress",
    ("gb300", Layout(8, ep=2, dcp=8)): "in progress",
    ("mi355x", Layout(8)): "verified",
    ("mi355x", Layout(8, dcp=8)): "verified",
    ("b200", Layout(16, dcp=16)): "placeholder",
    ("h200", Layout(16, ep=16)): "placeholder",
    ("h100", Layout(32, ep=32)): "placeholder",
}
MEANINGS = {
    "verified": "SGLang has verified this layout, though with its own cache sizes",
    "in progress": "SGLang lists this layout, and has not finished verifying it",
    "placeholder": "SGLang lists this layout as a placeholder that it has never run",
    "none": "SGLang has no recipe with this layout",
}


def status_of(gpu: Gpu, layout: Layout) -> str:
    return _STATUS.get((gpu.name, layout), "none")


def has_draft(gpu: Gpu, layout: Layout) -> bool:
    return status_of(gpu, layout) in ("verified", "in progress")


def environment_for(
    gpu: Gpu, layout: Layout, nodes: int, draft: bool, hicache: bool
) -> dict[str, str]:
    env = {}
    if gpu.family == "blackwell" and draft:
        env["SGLANG_ENABLE_DFLASH_DRAFT_KV_RING"] = "1"
    if gpu.family == "blackwell" and layout.dcp == layout.tp == 8:
        env["SGLANG_DCP_PUSH_COMBINE_MAX_ROWS"] = "1536"
        env["SGLANG_CUSTOM_ALL_REDUCE_V2_MAX_SIZE_KB"] = "32768"
    if gpu.linked_nodes and nodes > 1:
        env["SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK"] = "0"
    if gpu.family == "amd":
        switches = (
            *("SGLANG_USE_AITER", "SGLANG_AITER_K3_OPT", "AITER_FLYDSL_FORCE", "AITER_SITUV2_A8W4"),
            *("SGLANG_OPT_MAMBA_SKIP_DECODE_LOCK", "SGLANG_ENABLE_ROCM_K3_ROW_SHARDED_STREAM"),
            "SGLANG_ENABLE_ROCM_K3_ROW_SHARDED_ROUTED_FRONT",
        )
        env |= dict.fromkeys(switches, "1")
        env["HSA_USERPTR_FOR_PAGED_MEM"] = "0"
        env["PYTORCH_HIP_ALLOC_CONF"] = "garbage_collection_threshold:0.95"
        env["SGLANG_ROCM_RUNTIME_RESERVE_GB"] = "10"
        env |= {"SGLANG_HICACHE_MAMBA_HOST_RATIO": "10"} if hicache else {}
    return env
