"""The CPU kernels beside their peers. Exits 1 on a miss.

python -m rigs.with_torch bench.kernels_cpu
"""

import ctypes
import inspect
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import torch
from fla.ops.kda.naive import naive_chunk_kda, naive_recurrent_kda
from torch import Tensor
from transformers.models.kimi_linear import modeling_kimi_linear as linear
from triton.runtime.jit import JITFunction

from bench.goals import goal
from serving.kernels import gpu, index_topk, kda
from serving.kernels.inputs import IndexKeys
from serving.kernels.reference.kda import unit

HEADS, WIDTH = 4, 128
QUERIES, INDEX_HEADS, TOP_K, MOST_KEYS = 256, 32, 2048, 2**20
_MIB = 2**20


def best_of(runs: int, run: Callable[[], Any]) -> tuple[float, Any]:
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - began)
    return min(times), result


def kda_inputs(tokens: int) -> tuple[Tensor, ...]:
    q, k, v, raw = torch.randn(4, tokens, HEADS, WIDTH)
    return q, k, v, -5 * torch.sigmoid(2 * raw - 3), torch.rand(tokens, HEADS)


def kda_peers(q: Tensor, k: Tensor, *rest: Tensor) -> dict[str, Callable[[], Any]]:
    """They are given q and k normalised already, in their favour."""
    inputs = [x[None] for x in (unit(q), unit(k), *rest)]
    recurrent = inspect.unwrap(linear.recurrent_kimi_delta_attention)
    chunked = inspect.unwrap(linear.chunk_kimi_delta_attention)
    peers = {
        "fla-core recurrent": partial(naive_recurrent_kda, *inputs),
        "transformers recurrent": partial(recurrent, *inputs, None, False),
    }
    for size in (8, 16, 32, 64):
        peers[f"fla-core chunks of {size}"] = partial(naive_chunk_kda, *inputs, chunk_size=size)
        peers[f"transformers chunks of {size}"] = partial(chunked, *inputs, chunk_size=size)
    return dict(peers)


def kda_speed() -> list[bool]:
    inputs = kda_inputs(2048)
    ours, (out, _) = best_of(10, partial(kda, *inputs))
    print(f"KDA prefill, 2,048 tokens, {HEADS} heads\n  ours {ours * 1000:.1f} ms")
    peers = []
    for name, run in kda_peers(*inputs).items():
        seconds, (theirs, _) = best_of(3, run)
        torch.testing.assert_close(out, theirs[0], atol=1e-5, rtol=1e-4)
        print(f"  {name} {seconds * 1000:.0f} ms")
        peers.append(seconds)
    lengths = (2048, 8192, 32768, 65536)
    each = [best_of(2**17 // n + 1, partial(kda, *kda_inputs(n)))[0] / n for n in lengths]
    print(
        "  us a token:",
        ", ".join(f"{t * 1e6:.1f} at {n:,}" for t, n in zip(each, lengths, strict=True)),
    )
    return [
        goal("times the fastest peer", min(peers) / ours, at_least=5),
        goal("time a token at 65,536 over that at 2,048", each[-1] / each[0], at_most=1.25),
    ]


def index_inputs(keys: int) -> tuple[Tensor, Tensor, Tensor]:
    return (
        torch.randn(QUERIES, INDEX_HEADS, WIDTH),
        torch.randn(keys, WIDTH),
        torch.randn(QUERIES, INDEX_HEADS),
    )


def matmul_and_topk(q: Tensor, k: Tensor, weights: Tensor, queries_at_once: int) -> Tensor:
    parts = zip(q.split(queries_at_once), weights[:, None].split(queries_at_once), strict=True)
    scores = torch.cat([torch.bmm(w, (some @ k.T).relu_())[:, 0] for some, w in parts])
    scores[:, -len(q) :].masked_fill_(torch.ones(len(q), len(q)).triu(1) > 0, -torch.inf)
    return scores.topk(TOP_K, sorted=False).indices


def indexer_speed() -> list[bool]:
    """All queries at once hold every head's scores. A few at a time, a million keys fit too."""
    fits = 0.8 * psutil.virtual_memory().available / (4 * QUERIES * (INDEX_HEADS + 2))
    verdicts = []
    for keys, at_once in (
        (min(MOST_KEYS, 2 ** int(fits).bit_length() // 2), QUERIES),
        (MOST_KEYS, 8),
    ):
        inputs = index_inputs(keys)
        ours, found = best_of(2, partial(index_topk, *inputs, TOP_K))
        plain, expected = best_of(2, partial(matmul_and_topk, *inputs, at_once))
        same = sum(int(torch.isin(a, b).sum()) for a, b in zip(found, expected, strict=True))
        assert same > 0.9999 * found.numel(), "Only rounding may tell them apart."
        print(
            f"Indexer, {keys:,} keys: ours {ours:.1f} s; matmul of {at_once} queries at once "
            f"plus topk {plain:.1f} s"
        )
        verdicts.append(goal("times as fast", plain / ours, at_least=1.5))
    return verdicts


def indexer_memory() -> list[bool]:
    inputs, matrix = index_inputs(MOST_KEYS), 4 * QUERIES * MOST_KEYS
    ctypes.CDLL(None).malloc_trim(0)  # Or it would reuse freed memory unseen.
    Path("/proc/self/clear_refs").write_text("5")
    before = _peak_bytes()
    index_topk(*inputs, TOP_K)
    on_cpu = _peak_bytes() - before
    with (
        mock.patch.object(JITFunction, "run"),
        torch.profiler.profile(profile_memory=True) as profile,
    ):
        lengths, starts = torch.full((QUERIES,), MOST_KEYS), torch.tensor([0, QUERIES])
        gpu.top_keys(inputs[0], inputs[2], IndexKeys(inputs[1]), lengths, starts, TOP_K)
    by_triton = sum(max(0, event.self_cpu_memory_usage) for event in profile.events())
    print(
        f"Indexer's extra memory at {MOST_KEYS:,} keys: {on_cpu / _MIB:.0f} MiB on the CPU; "
        f"Triton's launcher allocates {by_triton / _MIB:.0f} MiB; the score matrix is "
        f"{matrix / _MIB:,.0f} MiB"
    )
    return [goal("the matrix over the larger", matrix / max(on_cpu, by_triton), at_least=16)]


def _peak_bytes() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


if __name__ == "__main__":
    torch.manual_seed(0)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, fp32")
    sys.exit(not all([*kda_speed(), *indexer_memory(), *indexer_speed()]))
