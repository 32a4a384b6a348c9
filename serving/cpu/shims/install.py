"""Puts the shims in place."""

from typing import Any

from sglang.srt.layers.attn_residual import aggregate_stream_torch

from serving.cpu.shims import dsa, experts, kda
from serving.plugin.hooks import replace

OVERRIDES = "sglang.srt.arg_groups.overrides"


def install() -> None:
    # The K3 model makes side streams on any device, and does without them when they are None.
    replace("torch.cuda.Stream", lambda: None)
    # The scheduler pins some tensors without asking the platform.
    replace("torch.Tensor.pin_memory", lambda tensor: tensor)
    # SGLang wants a NUMA node for each rank, for kernels that do not run here.
    replace("sglang.srt.distributed.bootstrap._bind_threads_if_cpu", lambda device: None)
    # These demand an FP8 cache, and choose a DSA kernel by the GPU's generation.
    replace(f"{OVERRIDES}._kimi_k31_kv_cache_dtype", _no_overrides)
    replace(f"{OVERRIDES}._dsa_split_backend_resolution", _no_overrides)
    replace("sglang.srt.layers.attn_residual._mix_fused", aggregate_stream_torch)
    kda.install()
    dsa.install()
    experts.install()


def _no_overrides(arguments: Any) -> dict[str, Any]:
    return {}
