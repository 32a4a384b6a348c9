"""Compiling the kernels that a launcher would run, for a GPU that is not here.

The real launchers are called, so each kernel has the constants and alignments of a real launch.
"""

import re
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import jit

_TOOLS = Path(triton.__file__).parent / "backends/nvidia/bin"
_MATRIX = {"wgmma": r"[HQ]GMMA", "tcgen05": r"UTC[HQ]MMA", "mma": r"[HQ]MMA"}
_SHARED_BYTES, _TENSOR_COLUMNS = 227 * 1024, 512


@dataclass(frozen=True)
class Compiled:
    name: str
    warps: int
    registers: int
    shared_bytes: int
    tensor_columns: int
    """Of Blackwell's tensor memory. Like shared memory, too much fails only at the launch."""
    spills: int
    """Instructions that load or store a spilled register."""
    spills_in_loops: int
    matrix: dict[str, int]
    assembly: str

    @property
    def fits(self) -> bool:
        return self.shared_bytes <= _SHARED_BYTES and self.tensor_columns <= _TENSOR_COLUMNS


def compile_launches(launch: Callable[[], object], capability: int) -> list[Compiled]:
    target, kernels, run = GPUTarget("cuda", capability, 32), {}, jit.JITFunction.run
    driver = SimpleNamespace(
        get_current_device=lambda: capability,  # Triton caches by device.
        get_current_stream=lambda _: 0,
        get_current_target=lambda: target,
    )

    def only_compile(function: Any, *arguments: Any, **options: Any) -> None:
        kernel = run(function, *arguments, **options | {"warmup": True})
        kernels[kernel.hash] = kernel

    with (
        mock.patch.object(jit, "driver", SimpleNamespace(active=driver)),
        mock.patch.object(jit.JITFunction, "run", only_compile),
    ):
        launch()
    return [_inspect(kernel) for kernel in kernels.values()]


def _inspect(kernel: Any) -> Compiled:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output([_TOOLS / "cuobjdump", "-res-usage", file.name], text=True)
        assembly = subprocess.check_output([_TOOLS / "nvdisasm", "-c", file.name], text=True)
    spills = [found.start() for found in re.finditer(r"\b(?:STL|LDL)\b", assembly)]
    loops = _loops(assembly)
    counts = {name: len(re.findall(rf"\b{code}\b", assembly)) for name, code in _MATRIX.items()}
    return Compiled(
        kernel.name.lstrip("_"),
        kernel.metadata.num_warps,
        int(re.findall(r"REG:(\d+)", usage)[0]),
        kernel.metadata.shared,
        kernel.metadata.tmem_size or 0,
        len(spills),
        sum(any(place in loop for loop in loops) for place in spills),
        {name: count for name, count in counts.items() if count},
        assembly,
    )


def _loops(assembly: str) -> list[range]:
    """From a label to a later branch back to it."""
    labels = {found[1]: found.start() for found in re.finditer(r"^(\.L\w+):", assembly, re.M)}
    branches = re.finditer(r"\bBRA\b[^;]*`\((\.L\w+)\)", assembly)
    return [range(labels[found[1]], found.start()) for found in branches]
