"""K3.1's two attention mechanisms, for one sequence. Needs torch."""

from torch import Tensor

from serving.kernels.reference import dsa as dsa_reference
from serving.kernels.reference import kda as kda_reference

__all__ = ["index_topk", "kda"]


def kda(
    q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor, state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Kimi Delta Attention: the output [T, H, V] and the state after it [H, V, K], in fp32.

    q, k, v and log_decay are [T, H, D]; beta is [T, H]. The gate and beta are already activated.
    q and k are normalised, and q is scaled, here. The `state` passed in is left as it is.
    """
    return kda_reference.recurrence(q, k, v, log_decay, beta, state)


def index_topk(q: Tensor, k: Tensor, weights: Tensor, top_k: int) -> Tensor:
    """The positions that each query attends to, [T, top_k], in any order and padded with -1.

    q is [T, heads, D], k is [S, D] and weights is [T, heads]. The queries are the last T of the
    S positions, and none sees a later one.
    """
    return dsa_reference.top_positions(dsa_reference.index_scores(q, k, weights), top_k)
