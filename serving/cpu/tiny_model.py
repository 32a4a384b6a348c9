"""A four-layer checkpoint of the K3.1 architecture, with seeded random weights.

It is a real file, because SGLang's dummy weights ignore sharding and placement: with them, a
server at TP2 or with moved experts is another model, and its output proves nothing.
"""

import json
import math
import random
import struct
from pathlib import Path
from typing import Any

ATTENTION_BACKEND = "torch_dsa"

VOCABULARY = 49152  # SmolLM2's, whose tokenizer it borrows.
LAYERS, DSA_LAYERS = 4, [4]  # Counted from 1, as in config.json.
HIDDEN, DENSE_WIDTH = 64, 128
HEADS, HEAD_WIDTH, CONVOLUTION = 4, 32, 4
QUERY_RANK, LATENT, SHARED_KEY = 32, 64, 16
INDEX_HEADS, INDEX_WIDTH, INDEX_TOP_K = 4, 128, 128
EXPERTS, ACTIVE_EXPERTS, EXPERT_INPUT, EXPERT_WIDTH = 16, 4, 32, 32

Shapes = dict[str, tuple[int, ...]]


def config(context: int) -> dict[str, Any]:
    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
    return {
        "architectures": ["KimiK31ForConditionalGeneration"],
        "model_type": "kimi_k31",
        "dtype": "float32",
        **tokens,
        "text_config": {
            "architectures": ["KimiLinearForCausalLM"],
            "model_type": "kimi_linear",
            **tokens,
            "vocab_size": VOCABULARY,
            "max_position_embeddings": context,
            "num_hidden_layers": LAYERS,
            "hidden_size": HIDDEN,
            "intermediate_size": DENSE_WIDTH,
            "hidden_act": "situ",
            "activation_situ_beta": 4.0,
            "activation_situ_linear_beta": 25.0,
            "rms_norm_eps": 1e-5,
            "attn_res_block_size": 2,
            "num_attention_heads": HEADS,
            "q_lora_rank": QUERY_RANK,
            "kv_lora_rank": LATENT,
            "qk_nope_head_dim": HEAD_WIDTH,
            "qk_rope_head_dim": SHARED_KEY,
            "v_head_dim": HEAD_WIDTH,
            "mla_use_nope": True,
            "mla_use_output_gate": True,
            "first_k_dense_replace": 1,
            "num_experts": EXPERTS,
            "num_experts_per_token": ACTIVE_EXPERTS,
            "num_shared_experts": 1,
            "moe_intermediate_size": EXPERT_WIDTH,
            "routed_expert_hidden_size": EXPERT_INPUT,
            "latent_moe_use_norm": True,
            "linear_attn_config": {
                "kda_layers": [n for n in range(1, LAYERS + 1) if n not in DSA_LAYERS],
                "full_attn_layers": DSA_LAYERS,
                "num_heads": HEADS,
                "head_dim": HEAD_WIDTH,
                "short_conv_kernel_size": CONVOLUTION,
                "gate_lower_bound": -5.0,
                "use_full_rank_gate": True,
            },
            "dsa_config": {
                "dsa_layers": DSA_LAYERS,
                "index_num_heads": INDEX_HEADS,
                "index_head_dim": INDEX_WIDTH,
                "index_topk": INDEX_TOP_K,
                "index_topk_freq": 1,
                "index_rope_dim": 0,
            },
        },
    }


def write_weights(path: Path) -> None:
    """In the safetensors format: the header's length, a JSON header, then the values."""
    header, data = {}, bytearray()
    for name, shape in _model_shapes().items():
        start, values = len(data), _values(name, shape)
        data += struct.pack(f"<{len(values)}f", *values)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def _values(name: str, shape: tuple[int, ...]) -> list[float]:
    if name.endswith("norm.weight"):
        centre, spread = 1.0, 0.1
    elif name.endswith("dt_bias"):
        # Slow decay, so that a wrongly restored state still shows hundreds of tokens later.
        centre, spread = -7.0, 3.0
    elif len(shape) == 1:
        centre, spread = 0.0, 0.1
    else:
        centre, spread = 0.0, math.sqrt(3 / shape[-1])  # Keeps the variance of its input.
    draw = random.Random(name).random
    return [centre + spread * (2 * draw() - 1) for _ in range(math.prod(shape))]


def _model_shapes() -> Shapes:
    shapes: Shapes = {
        "lm_head.weight": (VOCABULARY, HIDDEN),
        "model.embed_tokens.weight": (VOCABULARY, HIDDEN),
        "model.norm.weight": (HIDDEN,),
        **_residual_shapes("model.output_attn"),
    }
    for index in range(LAYERS):
        attention = _dsa_shapes() if index + 1 in DSA_LAYERS else _kda_shapes()
        layer = {
            "input_layernorm.weight": (HIDDEN,),
            "post_attention_layernorm.weight": (HIDDEN,),
            **_residual_shapes("self_attention"),
            **_residual_shapes("mlp"),
            **_under("self_attn", attention),
            **_under("mlp", _moe_shapes() if index else _mlp_shapes(DENSE_WIDTH)),
        }
        shapes |= _under(f"model.layers.{index}", layer)
    return _under("language_model", shapes)


def _residual_shapes(stage: str) -> Shapes:
    return {f"{stage}_res_norm.weight": (HIDDEN,), f"{stage}_res_proj.weight": (1, HIDDEN)}


def _kda_shapes() -> Shapes:
    width = HEADS * HEAD_WIDTH
    return {
        **{f"{part}_proj.weight": (width, HIDDEN) for part in "qkvg"},
        **{f"{part}_conv1d.weight": (width, 1, CONVOLUTION) for part in "qkv"},
        "b_proj.weight": (HEADS, HIDDEN),
        "f_a_proj.weight": (HEAD_WIDTH, HIDDEN),
        "f_b_proj.weight": (width, HEAD_WIDTH),
        "A_log": (HEADS,),
        "dt_bias": (width,),
        "o_norm.weight": (HEAD_WIDTH,),
        "o_proj.weight": (HIDDEN, width),
    }


def _dsa_shapes() -> Shapes:
    return {
        "q_a_proj.weight": (QUERY_RANK, HIDDEN),
        "q_a_layernorm.weight": (QUERY_RANK,),
        "q_b_proj.weight": (HEADS * (HEAD_WIDTH + SHARED_KEY), QUERY_RANK),
        "kv_a_proj_with_mqa.weight": (LATENT + SHARED_KEY, HIDDEN),
        "kv_a_layernorm.weight": (LATENT,),
        "kv_b_proj.weight": (HEADS * 2 * HEAD_WIDTH, LATENT),
        "g_proj.weight": (HEADS * HEAD_WIDTH, HIDDEN),
        "o_proj.weight": (HIDDEN, HEADS * HEAD_WIDTH),
        "indexer.wq_b.weight": (INDEX_HEADS * INDEX_WIDTH, QUERY_RANK),
        "indexer.wk.weight": (INDEX_WIDTH, HIDDEN),
        "indexer.k_norm.weight": (INDEX_WIDTH,),
        "indexer.k_norm.bias": (INDEX_WIDTH,),
        "indexer.weights_proj.weight": (INDEX_HEADS, HIDDEN),
    }


def _mlp_shapes(width: int) -> Shapes:
    return {
        "gate_proj.weight": (width, HIDDEN),
        "up_proj.weight": (width, HIDDEN),
        "down_proj.weight": (HIDDEN, width),
    }


def _moe_shapes() -> Shapes:
    shapes: Shapes = {
        "gate.weight": (EXPERTS, HIDDEN),
        "gate.e_score_correction_bias": (EXPERTS,),
        "routed_expert_down_proj.weight": (EXPERT_INPUT, HIDDEN),
        "routed_expert_norm.weight": (EXPERT_INPUT,),
        "routed_expert_up_proj.weight": (HIDDEN, EXPERT_INPUT),
        **_under("shared_experts", _mlp_shapes(EXPERT_WIDTH)),
    }
    expert: Shapes = {
        "w1.weight": (EXPERT_WIDTH, EXPERT_INPUT),
        "w3.weight": (EXPERT_WIDTH, EXPERT_INPUT),
        "w2.weight": (EXPERT_INPUT, EXPERT_WIDTH),
    }
    for index in range(EXPERTS):
        shapes |= _under(f"experts.{index}", expert)
    return shapes


def _under(prefix: str, shapes: Shapes) -> Shapes:
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}
