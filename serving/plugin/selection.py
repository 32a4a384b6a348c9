"""Whose kernel runs a call: ours, where tuning found it faster, or else SGLang's."""

import os
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import msgspec
import torch
from torch import Tensor

from serving.kernels import kernels_for
from serving.plugin import KERNELS_MARK
from serving.tune.results import SELECTION_VARIABLE, Selection

_FUNCTIONS = {
    "kda_prefill": "kda_prefill",
    "kda_decode": "kda_decode",
    "index_prefill": "top_keys",
    "index_decode": "top_keys",
    "attention": "sparse_attention",
    "output_gate": "project_and_gate",
}


@cache
def selection() -> Selection:
    text = os.environ.get(SELECTION_VARIABLE)
    return msgspec.json.decode(text, type=Selection) if text else Selection("", "", 0, {})


def chosen(kernel: str, like: Tensor, heads: int | None, *sizes: int) -> Callable[..., Any] | None:
    """Our function with its tuned config, for the device of `like`."""
    if torch.compiler.is_compiling() or heads not in (None, selection().heads):
        return None
    if not all(sizes) or (config := selection().config_for(kernel, sizes)) is None:
        return None
    module = kernels_for(like)
    report_once(f"{kernel} runs in {module.__name__}")
    return partial(getattr(module, _FUNCTIONS[kernel]), **config)


@cache
def report_once(text: str) -> None:
    print(f"{KERNELS_MARK}{text}", file=sys.stderr, flush=True)
