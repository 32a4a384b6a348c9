"""Works out the sizes of a model's weights and caches from its config.json."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from serving.errors import ServingError

BUILT_IN = Path(__file__).with_name("kimi-k3.1-pro.json")
_Size = Annotated[int, msgspec.Meta(ge=1, le=2**31)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**31)]
_BF16, _FP32 = 2, 4
_MXFP4 = 0.5 + 1 / 32  # Four bits, and a byte of scale for 32 values.
_VISION_BYTES = 900 * 10**6
_REPLAY_TOKENS = 16


class _KdaConfig(msgspec.Struct):
    num_heads: _Size
    head_dim: _Size
    short_conv_kernel_size: _Size
    full_attn_layers: Annotated[list[int], msgspec.Meta(min_length=1)]


class _DsaConfig(msgspec.Struct):
    index_num_heads: _Size
    index_head_dim: _Size


class TextConfig(msgspec.Struct):
    vocab_size: _Size
    max_position_embeddings: _Size
    hidden_size: _Size
    intermediate_size: _Size
    num_hidden_layers: Annotated[int, msgspec.Meta(ge=1, le=10_000)]
    num_attention_heads: _Size
    q_lora_rank: _Size
    kv_lora_rank: _Size
    qk_nope_head_dim: _Size
    qk_rope_head_dim: _Count
    v_head_dim: _Size
    num_experts: _Size
    moe_intermediate_size: _Size
    linear_attn_config: _KdaConfig
    dsa_config: _DsaConfig
    first_k_dense_replace: _Count = 0
    num_shared_experts: _Count = 0
    num_experts_per_token: _Size = 16
    routed_expert_hidden_size: _Size | None = None


@dataclass(frozen=True)
class WeightBytes:
    """Counts bytes of weights by how SGLang spreads them over GPUs."""

    experts: float = 0
    """Over all of TP; a redundant expert adds to them."""
    sharded: float = 0
    """Over all of TP."""
    attention: float = 0
    """Over attention TP."""
    replicated: float = 0

    def __add__(self, other: "WeightBytes") -> "WeightBytes":
        return WeightBytes(
            experts=self.experts + other.experts,
            sharded=self.sharded + other.sharded,
            attention=self.attention + other.attention,
            replicated=self.replicated + other.replicated,
        )

    def __mul__(self, count: int) -> "WeightBytes":
        return WeightBytes(
            experts=self.experts * count,
            sharded=self.sharded * count,
            attention=self.attention * count,
            replicated=self.replicated * count,
        )

    @property
    def total(self) -> float:
        return self.experts + self.sharded + self.attention + self.replicated


@dataclass(frozen=True)
class ModelShape:
    config: TextConfig
    quantised: bool
    origin: str

    def is_sparse(self, layer: int) -> bool:
        """Tells whether a layer, counted from 0, is a DSA layer. The others are KDA."""
        return layer + 1 in self.config.linear_attn_config.full_attn_layers

    def weights(self, layers: range) -> WeightBytes:
        c, sparse = self.config, sum(map(self.is_sparse, layers))
        dense = sum(layer < c.first_k_dense_replace for layer in layers)
        total = self._sparse_attention() * sparse
        total += self._linear_attention() * (len(layers) - sparse)
        total += WeightBytes(sharded=3 * c.hidden_size * c.intermediate_size * _BF16) * dense
        total += self._mixture() * (len(layers) - dense)
        embedding = c.vocab_size * c.hidden_size * _BF16
        # The first stage holds the embedding and the vision tower, and the last the output head.
        ends = WeightBytes()
        if layers.start == 0:
            ends += WeightBytes(attention=embedding, replicated=_VISION_BYTES)
        if layers.stop == c.num_hidden_layers:
            ends += WeightBytes(attention=embedding)
        return total + ends

    def kv_bytes_per_token(self, layers: range, scaled: bool) -> int:
        """Returns a token's size in the FP8 cache.

        The scaled layout has a scale for every 128 values, and the shared key part in bf16.
        """
        c = self.config
        latent = c.kv_lora_rank + c.qk_rope_head_dim
        if scaled:
            latent += c.kv_lora_rank // 128 * _FP32 + c.qk_rope_head_dim
        return sum(map(self.is_sparse, layers)) * (latent + c.dsa_config.index_head_dim + _FP32)

    def state_bytes(self, layers: range, attention_tp: int, replay: bool = False) -> int:
        """Returns a state slot's size on one GPU: each head's matrix and convolution history.

        With speculation, each slot also records its last tokens, to replay those that are accepted.
        """
        kda = self.config.linear_attn_config
        head = kda.head_dim**2 * _FP32 + 3 * (kda.short_conv_kernel_size - 1) * kda.head_dim * _BF16
        if replay:  # Keys and values, each in two forms; then the decay and beta.
            head += _REPLAY_TOKENS * (4 * kda.head_dim * _BF16 + (kda.head_dim + 1) * _FP32)
        return (
            sum(not self.is_sparse(layer) for layer in layers)
            * kda.num_heads
            // attention_tp
            * head
        )

    @property
    def layers(self) -> range:
        return range(self.config.num_hidden_layers)

    @property
    def active_parameters(self) -> float:
        """Returns about how many parameters each token is multiplied with."""
        c, parts = self.config, self.weights(self.layers)
        experts = parts.experts / (_MXFP4 if self.quantised else _BF16)
        chosen = min(1, c.num_experts_per_token / c.num_experts)
        return (parts.total - parts.experts) / _BF16 + experts * chosen

    def _linear_attention(self) -> WeightBytes:
        hidden, kda = self.config.hidden_size, self.config.linear_attn_config
        width = kda.num_heads * kda.head_dim
        # q, k, v, the output and its gate; then decay, beta and the convolution.
        split = 5 * hidden * width + kda.head_dim * width + hidden * kda.num_heads
        split += 3 * width * kda.short_conv_kernel_size
        return WeightBytes(attention=split * _BF16, replicated=hidden * kda.head_dim * _BF16)

    def _sparse_attention(self) -> WeightBytes:
        c, index = self.config, self.config.dsa_config
        per_head = c.q_lora_rank * (c.qk_nope_head_dim + c.qk_rope_head_dim)
        per_head += (
            c.kv_lora_rank * (c.qk_nope_head_dim + c.v_head_dim) + 2 * c.hidden_size * c.v_head_dim
        )
        whole = c.hidden_size * (c.q_lora_rank + c.kv_lora_rank + c.qk_rope_head_dim)
        whole += c.hidden_size * (index.index_head_dim + index.index_num_heads)
        whole += c.q_lora_rank * index.index_num_heads * index.index_head_dim
        return WeightBytes(
            attention=per_head * c.num_attention_heads * _BF16, replicated=whole * _BF16
        )

    def _mixture(self) -> WeightBytes:
        c = self.config
        routed = (
            c.num_experts
            * 3
            * (c.routed_expert_hidden_size or c.hidden_size)
            * c.moe_intermediate_size
        )
        shared = c.num_shared_experts * 3 * c.hidden_size * c.moe_intermediate_size
        whole = c.hidden_size * (c.num_experts + 2 * (c.routed_expert_hidden_size or 0))
        return WeightBytes(
            experts=routed * (_MXFP4 if self.quantised else _BF16),
            sharded=shared * _BF16,
            replicated=whole * _BF16,
        )


def load_model(path: Path | None) -> ModelShape:
    """Reads a config.json or its folder. None reads the built-in description of K3.1 Pro."""
    file = path or BUILT_IN
    if file.is_dir():
        file /= "config.json"
    try:
        whole: Any = json.loads(file.read_bytes())
        text = whole.get("text_config", whole)
        config = msgspec.convert(text, TextConfig)
    except OSError as error:
        raise ServingError(f"Cannot read {file}: {error.strerror}. Correct --config.") from None
    except (ValueError, AttributeError, RecursionError) as error:
        raise ServingError(
            f"{file} is no config.json of a model with KDA and DSA layers: {error}. "
            "Give K3.1's, or leave it out to use the built-in description."
        ) from None
    if not all(
        1 <= n <= config.num_hidden_layers for n in config.linear_attn_config.full_attn_layers
    ):
        raise ServingError(
            f"In {file}, full_attn_layers names layers that the model lacks. Correct it."
        )
    if len(set(config.linear_attn_config.full_attn_layers)) == config.num_hidden_layers:
        raise ServingError(f"In {file}, full_attn_layers leaves no KDA layer. Correct it.")
    scheme = str(text.get("quantization_config") or whole.get("quantization_config")).lower()
    return ModelShape(
        config, "mxfp4" in scheme, "the built-in description" if path is None else str(file)
    )
