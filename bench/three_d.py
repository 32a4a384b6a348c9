"""What the Blender tools cost: python -m bench.three_d [--image NAME]

Whole tool calls, timed on the host, with Blender in Docker. Exits 1 on a miss.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from rigs import rocket
from rigs.three_d import PINNED_IMAGE
from rigs.tool_bench import ToolBench

_MOVE = "bpy.data.objects['Tank'].location.x += 0.001"
_CUBE = "import bpy; bpy.ops.mesh.primitive_cube_add()"
_COLD = f"""if type blender; then blender -b --factory-startup --python-expr '{_CUBE}'
else /opt/bpy/bin/python -c '{_CUBE}'; fi"""
# Stacks of two, each with a mesh of its own, so that every object has a contact to be measured.
_MANY = """
bpy.ops.mesh.primitive_uv_sphere_add(segments=16, ring_count=8, radius=0.5, location=(-9, -9, 0.5))
mesh = bpy.context.object.data
mesh.materials.append(bpy.data.materials["Hull"])
for n in range(5000 - len(bpy.data.objects)):
    made = bpy.data.objects.new(f"Stone {n}", mesh.copy())
    made.location = (20 + n // 2 % 50 * 2, n // 100 * 2, 0.5 + n % 2)
    bpy.context.scene.collection.objects.link(made)
"""


def median_ms(work: Callable[[], object], times: int) -> float:
    """After one run to warm up."""
    work()
    marks = [time.perf_counter()]
    for _ in range(times):
        work()
        marks.append(time.perf_counter())
    return 1000 * statistics.median(b - a for a, b in itertools.pairwise(marks))


def measure(bench: ToolBench) -> list[tuple[str, float, float | None]]:
    """Each figure with its name and its target."""

    def call(tool: str, **arguments: object) -> str:
        output = bench(tool, **arguments)
        assert not output.is_error, output.text
        return output.text

    print(call("blender_inspect").partition(",")[0], f"· load {os.getloadavg()[0]:.1f}")
    cold = median_ms(lambda: call("shell", command=_COLD), 7)
    warm = median_ms(lambda: bench.build(_CUBE), 15)
    bench.begin_anew()
    for code in (rocket.MATERIALS, rocket.PAD, rocket.ROCKET, rocket.STAGE):
        bench.build(code)
    in_rocket = median_ms(lambda: bench.build(_MOVE), 51)
    sheet = median_ms(lambda: call("blender_look"), 7)
    bench.build(_MANY)
    checks = median_ms(lambda: call("blender_inspect"), 3)
    said = call("blender_inspect")
    assert "5,000 objects" in said and "Time ran out" not in said, said
    return [
        ("cold Blender that adds a cube, ms", cold, None),
        ("warm call that adds a cube, ms", warm, min(50, cold / 20)),
        ("warm call in the rocket's scene, ms", in_rocket, min(50, cold / 20)),
        ("four-view sheet of the rocket, ms", sheet, 2000),
        ("summary and checks of 5,000 objects, ms", checks, 5000),
        ("their text, characters", len(said), 8000),
        ("warm call among 5,000 objects, ms", median_ms(lambda: bench.build(_MOVE), 5), None),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", default=PINNED_IMAGE)
    with tempfile.TemporaryDirectory() as folder:
        bench = ToolBench("docker", Path(folder).resolve(), parser.parse_args().image)
        try:
            figures = measure(bench)
        finally:
            bench.close()
    for name, value, target in figures:
        verdict = f"{'MISS' if value > target else 'ok'}, target {target:,.0f}" if target else ""
        print(f"{name:<42}{value:>9,.1f}  {verdict}")
    return any(target and value > target for _, value, target in figures)


if __name__ == "__main__":
    sys.exit(main())
