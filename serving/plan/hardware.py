"""The GPUs that can be planned for."""

from dataclasses import dataclass
from typing import Literal

from serving.errors import ServingError

_MIB = 2**20


@dataclass(frozen=True)
class Gpu:
    name: str
    family: Literal["hopper", "blackwell", "amd"]
    memory: int
    """Bytes, as the driver reports them."""
    per_node: int = 8
    linked_nodes: bool = False
    """NVLink reaches across nodes."""


GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("h100", "hopper", 81_559 * _MIB),
        Gpu("h200", "hopper", 143_771 * _MIB),
        Gpu("b200", "blackwell", 183_359 * _MIB),
        Gpu("b300", "blackwell", 275_040 * _MIB),
        Gpu("gb300", "blackwell", 275_040 * _MIB, per_node=4, linked_nodes=True),
        Gpu("mi355x", "amd", 294_896 * _MIB),
    )
}


def find_gpu(name: str) -> Gpu:
    if name.strip().lower() not in GPUS:
        raise ServingError(f"--gpu takes one of {', '.join(GPUS)}, not {name!r}.")
    return GPUS[name.strip().lower()]
