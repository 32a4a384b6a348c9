"""Describes how a model is spread over GPUs."""

import math
from dataclasses import dataclass
from itertools import pairwise

from serving.plan.model import ModelShape


@dataclass(frozen=True)
class ParallelLayout:
    tp: int
    pp: int = 1
    ep: int = 1
    dp: int = 1
    """Attention groups, each with caches of its own."""
    dcp: int = 1
    redundant: int = 0

    def objection(self, model: ModelShape) -> str | None:
        """Returns why this layout cannot run the model, or None if it can.

        That includes what SGLang's own validation lets through, to fail after loading the weights.
        """
        c = model.config
        heads = math.gcd(c.num_attention_heads, c.linear_attn_config.num_heads)
        if min(self.tp, self.pp, self.ep, self.dp, self.dcp) < 1 or self.redundant < 0:
            return "parallel sizes begin at 1"
        if self.tp % self.dp or self.tp % self.ep:
            return f"attention DP {self.dp} and EP {self.ep} must each divide TP {self.tp}"
        if heads % (self.tp // self.dp):
            return (
                f"the {heads} attention heads do not divide over attention TP {self.tp // self.dp}"
            )
        if (self.tp // self.dp) % self.dcp:
            return f"DCP {self.dcp} must divide attention TP {self.tp // self.dp}"
        if (c.num_experts + self.redundant) % self.ep:
            return (
                f"{c.num_experts} + {self.redundant} redundant experts do not divide over EP "
                f"{self.ep}"
            )
        if model.quantised and c.moe_intermediate_size % (32 * self.tp // self.ep):
            return (
                f"an expert split {self.tp // self.ep} ways would cut through MXFP4's groups of 32"
            )
        if any(size % self.tp for size in (c.intermediate_size, c.vocab_size)):
            return f"the dense layer and the vocabulary do not divide over TP {self.tp}"
        if self.redundant and self.ep == 1:
            return "redundant experts need EP above 1"
        if not all(any(map(model.is_sparse, stage)) for stage in self.stages(model)):
            return f"with PP {self.pp}, some stage would have no DSA layer"
        return None

    def stages(self, model: ModelShape) -> list[range]:
        """Returns the layers of each PP stage. As in SGLang, the last take the remainder."""
        size, rest = divmod(len(model.layers), self.pp)
        ends = [n * size + max(0, n - (self.pp - rest)) for n in range(self.pp + 1)]
        return [range(start, stop) for start, stop in pairwise(ends)]
