"""The table of GPUs that can be planned for."""

from dataclasses import dataclass

from serving.errors import ServingError
from serving.plan.recipes import BLACKWELL, HOPPER, INSTINCT, GpuRecipe

_MIB = 2**20


@dataclass(frozen=True)
class Gpu:
    name: str
    recipe: GpuRecipe
    memory: int
    """Bytes, as the driver reports them."""
    teraflops: int
    """Dense bf16, as its maker states them."""
    price: float
    """An assumed rent, in dollars an hour."""
    per_node: int = 8
    linked_nodes: bool = False
    """NVLink reaches across nodes."""


GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("h100", HOPPER, 81_559 * _MIB, teraflops=989, price=2.5),
        Gpu("h200", HOPPER, 143_771 * _MIB, teraflops=989, price=3.5),
        Gpu("b200", BLACKWELL, 183_359 * _MIB, teraflops=2250, price=5.5),
        Gpu("b300", BLACKWELL, 275_040 * _MIB, teraflops=2250, price=7),
        Gpu(
            "gb300",
            BLACKWELL,
            275_040 * _MIB,
            teraflops=2500,
            price=8,
            per_node=4,
            linked_nodes=True,
        ),
        Gpu("mi355x", INSTINCT, 294_896 * _MIB, teraflops=2500, price=4.5),
    )
}


def find_gpu(name: str) -> Gpu:
    if name.strip().lower() not in GPUS:
        raise ServingError(f"--gpu takes one of {', '.join(GPUS)}, not {name!r}.")
    return GPUS[name.strip().lower()]
