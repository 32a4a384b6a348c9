"""The kernels in torch, shaped for a CPU's caches. They take what those in `gpu` take."""

from serving.kernels.cpu.attention import project_and_gate, sparse_attention
from serving.kernels.cpu.indexer import top_keys
from serving.kernels.cpu.kda_decode import kda_decode
from serving.kernels.cpu.kda_prefill import kda_prefill

__all__ = ["kda_decode", "kda_prefill", "project_and_gate", "sparse_attention", "top_keys"]
