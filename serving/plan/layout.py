"""How a model is spread over GPUs, and what that leaves for its caches."""

import math
from dataclasses import dataclass

from serving.plan.hardware import Gpu
from serving.plan.model import Model

STATIC_FRACTION = 0.85
PAGE_TOKENS = 64
MAX_RUNNING = 256
# The draft model's size is not published. This allows for it and its cache.
DRAFT_BYTES = 2 * 10**9


@dataclass(frozen=True)
class Layout:
    tp: int
    pp: int = 1
    ep: int = 1
    dp: int = 1
    """Attention groups, each with caches of its own."""
    dcp: int = 1
    redundant: int = 0

    def objection(self, model: Model) -> str | None:
        """Also what SGLang's own validation lets through, to fail after loading the weights."""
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

    def stages(self, model: Model) -> list[range]:
        """As SGLang deals them: the last stages take the remainder."""
        size, rest = divmod(len(model.layers), self.pp)
        ends = [n * size + max(0, n - (self.pp - rest)) for n in range(self.pp + 1)]
        return [range(ends[n], ends[n + 1]) for n in range(self.pp)]


@dataclass(frozen=True)
class Memory:
    """Bytes on the GPU that has the least room."""

    total: int
    weights: int
    kv_per_request: int
    state_per_request: int
    slot: int

    @property
    def reserved(self) -> int:
        """For activations, graphs and communication."""
        return self.total - int(self.total * STATIC_FRACTION)

    @property
    def pool(self) -> int:
        return self.total - self.reserved - self.weights

    @property
    def requests(self) -> int:
        return max(0, self.pool // (self.kv_per_request + self.state_per_request))

    @property
    def shortfall(self) -> int:
        return max(0, self.kv_per_request + self.state_per_request - self.pool)

    @property
    def state_ratio(self) -> float:
        """So that state slots and cache run out together. Rounded up: no slot, no request."""
        return math.ceil(self.state_per_request / self.kv_per_request * 1000) / 1000

    @property
    def state_pool(self) -> int:
        return int(max(0, self.pool) * self.state_ratio / (1 + self.state_ratio))


def size_memory(
    model: Model, gpu: Gpu, layout: Layout, context: int, slots: int, draft: bool
) -> Memory:
    attention_tp, page = layout.tp // layout.dp, PAGE_TOKENS * layout.dcp
    tokens = math.ceil(context / page) * page // layout.dcp

    def of(stage: range) -> Memory:
        parts = model.weights(stage)
        experts = parts.experts * (1 + layout.redundant / model.config.num_experts)
        weights = (experts + parts.sharded) / layout.tp + parts.attention / attention_tp
        slot = model.state_bytes(stage, attention_tp)
        kv = model.kv_bytes_per_token(stage, scaled=gpu.family != "blackwell") * tokens
        held = int(weights + parts.replicated) + DRAFT_BYTES * draft
        return Memory(gpu.memory, held, kv, slot * slots, slot)

    return min(
        map(of, layout.stages(model)),
        key=lambda m: m.pool / (m.kv_per_request + m.state_per_request),
    )
