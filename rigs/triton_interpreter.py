"""Makes Triton's interpreter round and multiply bf16 and FP8 as a GPU does.

As shipped, it multiplies bf16's bits as integers, and truncates where it should round. Arithmetic
on bf16 outside `tl.dot` stays wrong, so the kernels widen whatever they load.
"""

from typing import Any
from unittest import mock

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner

_TYPES = {
    tl.float64: torch.float64,
    tl.float32: torch.float32,
    tl.float16: torch.float16,
    tl.bfloat16: torch.bfloat16,
    tl.float8e4nv: torch.float8_e4m3fn,
}
_BITS = {8: torch.uint8, 16: torch.uint16, 32: torch.uint32, 64: torch.uint64}


def mend() -> None:
    interpreter._convert_float = _convert
    interpreter.InterpreterBuilder.create_dot = _dot
    # The interpreter computes lanes that are masked later, as a GPU does, but warns about them.
    np.seterr(all="ignore")


def import_fla() -> None:
    """fla-core's chunked KDA assumes a GPU in three places."""
    choose = Autotuner.__init__

    def first_config_only(
        tuner: Any, function: Any, names: Any, configs: Any, *a: Any, **k: Any
    ) -> None:
        choose(tuner, function, names, configs[:1], *a, **k)

    with mock.patch.object(Autotuner, "__init__", first_config_only):
        from fla.ops.common import chunk_delta_h
        from fla.ops.kda import chunk_intra
    chunk_intra.gather = lambda *a, **k: tl.gather(*a, **k)
    chunk_delta_h.range = lambda *bounds: map(_Index, range(*bounds))


class _Index(int):
    def to(self, _type: Any) -> int:
        return int(self)


def _convert(data: Any, source: Any, target: Any, _rounding: Any = None) -> Any:
    values = torch.from_numpy(data.copy().reshape(-1)).view(_TYPES[source]).to(_TYPES[target])
    return values.view(_BITS[target.primitive_bitwidth]).numpy().reshape(data.shape)


def _dot(_builder: Any, a: Any, b: Any, total: Any, precision: Any, *_: Any) -> Any:
    left, right = (_convert(x.data, x.dtype.scalar, tl.float32) for x in (a, b))
    if precision.name == "TF32":  # Tensor cores drop the 13 lowest bits.
        left, right = (x & np.uint32(0xFFFFE000) for x in (left, right))
    product = left.view(np.float32) @ right.view(np.float32)
    return interpreter.TensorHandle(product + total.data, total.dtype.scalar)
