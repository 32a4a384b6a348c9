"""A one-layer Llama that repeats what stood a fixed number of tokens earlier in its prompt.

No model that fits two cores reasons or calls tools reliably. With this one, the chat template
dictates each reply. The server still tokenizes, samples under its grammar, parses and streams.
"""

import json
import struct
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from rigs.script import Reply

WINDOW = 12_288
DISTANCE = 512
"""Also the most tokens in a reply."""

Script = Mapping[tuple[str, ...], Reply]
"""The model gives the last reply whose cues are all in its prompt."""
ENDLESS = Reply("It goes", finish="length")

_VOCABULARY, _BITS, _WIDTH, _THETA = 49_152, 16, 64, 10_000
_FILLER = " on"
_OPENING = "<|im_start|>assistant\n"
_CHAT = Path(__file__).with_name("chat.jinja")


def write_model(folder: Path) -> None:
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": _VOCABULARY,
        "max_position_embeddings": WINDOW,
        **dict.fromkeys(("hidden_size", "intermediate_size"), _WIDTH),
        **dict.fromkeys(("num_hidden_layers", "num_attention_heads", "num_key_value_heads"), 1),
        "rms_norm_eps": 1e-5,
        "rope_theta": _THETA,
        "tie_word_embeddings": False,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    (folder / "config.json").write_text(json.dumps(config))
    header, data = {}, b""
    for name, weight in _weights().items():
        halves = (weight.astype("<f4").view("<u4") >> 16).astype("<u2").tobytes()
        offsets = [len(data), len(data) + len(halves)]
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": weight.shape, "data_offsets": offsets}
        data += halves
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)


def chat_template(folder: Path, script: Script, markup: Callable[[Reply], str]) -> str:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    rules = []
    for cues, reply in script.items():
        text = markup(reply) + "<|im_end|>"
        if reply is ENDLESS:
            text = text[: text.index(reply.text)] + reply.text
        room = DISTANCE - len(tokenizer.encode(text + _OPENING).ids)
        if room < 0:
            raise ValueError(f"The reply to {cues} is longer than {DISTANCE} tokens.")
        rules.append([cues, text + _FILLER * room])
    return f"{{%- set script = {json.dumps(rules, ensure_ascii=False)} -%}}\n{_CHAT.read_text()}"


def _weights() -> dict[str, NDArray[np.float64]]:
    """A token is the bits of its number. Attention copies them into a second place, to be read."""
    own, copied, constant = slice(0, _BITS), slice(_BITS, 2 * _BITS), 2 * _BITS
    bits = (np.arange(_VOCABULARY)[:, None] >> np.arange(_BITS) & 1) * 2 - 1
    embedding, head = np.zeros((2, _VOCABULARY, _WIDTH))
    embedding[:, own], embedding[:, constant] = bits, 1
    head[:, copied] = 16 * bits  # So sharp that the temperature does not matter.
    query, key, value, output, nothing = np.zeros((5, _WIDTH, _WIDTH))
    # The key is turned ahead by the distance, so that rotary positions align it with the query.
    angles = (DISTANCE - 1) * _THETA ** -np.linspace(0, 1, _WIDTH // 2, endpoint=False)
    query[: _WIDTH // 2, constant] = 8
    key[:, constant] = 8 * np.concatenate([np.cos(angles), np.sin(angles)])
    value[own, own] = output[copied, own] = np.eye(_BITS)
    layer = {
        "self_attn.q_proj": query,
        "self_attn.k_proj": key,
        "self_attn.v_proj": value,
        "self_attn.o_proj": output,
        **dict.fromkeys(("mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"), nothing),
        **dict.fromkeys(("input_layernorm", "post_attention_layernorm"), np.ones(_WIDTH)),
    }
    return {
        "model.embed_tokens": embedding,
        **{f"model.layers.0.{name}": weight for name, weight in layer.items()},
        "model.norm": np.ones(_WIDTH),
        "lm_head": head,
    }
