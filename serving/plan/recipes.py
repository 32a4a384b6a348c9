"""The table of what SGLang needs on each family of GPUs, as of its recipes for 1.0.1.

A new family takes a row here, and a new GPU takes a row in `hardware.py`.
"""

from dataclasses import dataclass, field
from typing import Literal

from serving.constants import SGLANG_VERSION


@dataclass(frozen=True, kw_only=True)
class GpuVendor:
    """Says how a container gets this vendor's GPUs."""

    name: Literal["nvidia", "amd"]
    kubernetes_resource: str
    base_image: str | None
    """None if the operator must name SGLang's image."""
    driver: str | None = None
    """Docker's GPU driver. Without one, the container gets `devices` and `groups`."""
    devices: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class GpuRecipe:
    """Holds the settings that differ between families. The defaults are what most of them use."""

    vendor: GpuVendor

    # Parallelism
    whole_experts: bool = False
    """Whether EP equals TP, so that no expert is split."""
    ep_with_dcp: dict[int, int] = field(default_factory=dict)
    """Maps a TP size to the EP size that goes with DCP."""
    dcp_backend: str | None = None
    dcp_backend_needs_nvlink: bool = False

    # Kernels
    moe_runner: str
    moe_runner_reason: str
    prefill_chunk: int
    prefill_chunk_with_dcp: int
    prefill_flags: str = ""
    custom_kernels_checked: bool = True
    custom_kernels_left_out: tuple[str, ...] = ()

    # Speculation
    drafts_under_load: bool = False
    """Under load, speculation usually costs more than it saves."""
    draft_block: int = 8
    draft_block_with_dcp: int = 8
    draft_attention: str = "cutedsl_mla"
    draft_flags: str = ""
    draft_window_needs_dcp: bool = False
    """If so, the draft keeps every token without DCP, and not only those in its window."""

    # Caches
    scaled_cache: bool = True
    """Whether the DSA cache has the scaled FP8 layout."""
    running_slots: int = 5
    """How many KDA states a running request holds."""
    running_slots_with_pp: int = 4
    lazy_states: bool = False
    caps_decode_graphs: bool = False
    hicache_flags: str = "--hicache-io-backend direct --hicache-mem-layout page_first_direct"

    # Environment variables
    environment: dict[str, str] = field(default_factory=dict)
    draft_environment: dict[str, str] = field(default_factory=dict)
    dcp8_environment: dict[str, str] = field(default_factory=dict)
    """Applies when TP and DCP are both 8."""


NVIDIA = GpuVendor(
    name="nvidia",
    kubernetes_resource="nvidia.com/gpu",
    base_image=f"lmsysorg/sglang:v{SGLANG_VERSION}",
    driver="nvidia",
)
AMD = GpuVendor(
    name="amd",
    kubernetes_resource="amd.com/gpu",
    base_image=None,
    devices=("/dev/kfd", "/dev/dri"),
    groups=("video",),
)

HOPPER = GpuRecipe(
    vendor=NVIDIA,
    whole_experts=True,
    moe_runner="marlin",
    moe_runner_reason="on Hopper, FlashInfer's MXFP4 runner lacks this activation",
    prefill_chunk=8192,
    prefill_chunk_with_dcp=8192,
)
BLACKWELL = GpuRecipe(
    vendor=NVIDIA,
    ep_with_dcp={8: 2},
    dcp_backend="fi_a2a",
    dcp_backend_needs_nvlink=True,
    moe_runner="flashinfer_mxfp4",
    moe_runner_reason="it runs the packed weights directly",
    prefill_chunk=16384,
    prefill_chunk_with_dcp=16384,
    # SGLang's cache has another layout here, and its attention another entry point.
    custom_kernels_left_out=("attention",),
    scaled_cache=False,
    draft_environment={"SGLANG_ENABLE_DFLASH_DRAFT_KV_RING": "1"},
    dcp8_environment={
        "SGLANG_DCP_PUSH_COMBINE_MAX_ROWS": "1536",
        "SGLANG_CUSTOM_ALL_REDUCE_V2_MAX_SIZE_KB": "32768",
    },
)
INSTINCT = GpuRecipe(
    vendor=AMD,
    dcp_backend="a2a",
    moe_runner="auto",
    moe_runner_reason="AITER, chosen through the environment",
    prefill_chunk=16384,
    prefill_chunk_with_dcp=32768,
    prefill_flags=(
        "--cuda-graph-backend-prefill breakable "
        "--cuda-graph-bs-prefill 256 512 768 1024 1536 2048 3072 4096"
    ),
    custom_kernels_checked=False,
    drafts_under_load=True,  # All of AMD's verified recipes have speculation.
    draft_block_with_dcp=5,
    draft_attention="triton",
    draft_flags="--speculative-use-block-verification",
    draft_window_needs_dcp=True,
    running_slots=3,
    running_slots_with_pp=3,
    lazy_states=True,
    caps_decode_graphs=True,
    hicache_flags="--hicache-write-policy write_back",
    environment={
        "SGLANG_USE_AITER": "1",
        "SGLANG_AITER_K3_OPT": "1",
        "AITER_FLYDSL_FORCE": "1",
        "AITER_SITUV2_A8W4": "1",
        "SGLANG_OPT_MAMBA_SKIP_DECODE_LOCK": "1",
        "SGLANG_ENABLE_ROCM_K3_ROW_SHARDED_STREAM": "1",
        "SGLANG_ENABLE_ROCM_K3_ROW_SHARDED_ROUTED_FRONT": "1",
        "HSA_USERPTR_FOR_PAGED_MEM": "0",
        "PYTORCH_HIP_ALLOC_CONF": "garbage_collection_threshold:0.95",
        "SGLANG_ROCM_RUNTIME_RESERVE_GB": "10",
    },
)
