"""The Triton kernels. No launcher reads a tensor on the host, so a CUDA graph can capture any."""

from serving.kernels.gpu.attention import sparse_attention
from serving.kernels.gpu.indexer import top_keys
from serving.kernels.gpu.kda_decode import kda_decode
from serving.kernels.gpu.kda_prefill import kda_prefill
from serving.kernels.gpu.output_gate import project_and_gate

__all__ = ["kda_decode", "kda_prefill", "project_and_gate", "sparse_attention", "top_keys"]
