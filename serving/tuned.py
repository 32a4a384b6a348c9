"""Reads and writes tuned.json, and selects the part of it that one server is given."""

import ast
import codecs
import functools
import hashlib
import math
from pathlib import Path

import msgspec

from serving.errors import ServingError

FORMAT_VERSION = 1
CPU = "cpu"
_BEYOND_NOISE = 0.97
# The first release hashed the files' bytes. Its code keeps that name, so its tuning still counts.
_RELEASED_NAMES = {"89bf212ad104": "f6ba0179eac0"}


class KernelTiming(msgspec.Struct):
    """Holds one kernel's best config at one size, and its time beside SGLang's."""

    kernel: str
    heads: int | None
    """None for the indexer, which every GPU runs whole."""
    sizes: tuple[int, ...]
    config: dict[str, int]
    error: float | None
    seconds: float | None
    sglang_seconds: float | None
    problem: str = ""

    @property
    def enabled(self) -> bool:
        if self.seconds is None or self.sglang_seconds is None:
            return False
        return self.seconds < _BEYOND_NOISE * self.sglang_seconds


class KernelSelection(msgspec.Struct):
    """Tells the plugin in one server which kernels to run at which sizes."""

    gpu: str
    build: str
    heads: int
    points: dict[str, list[tuple[tuple[int, ...], dict[str, int] | None]]]
    """For each kernel, the sizes that were timed, and its config where it won."""

    def config_for(self, kernel: str, sizes: tuple[int, ...]) -> dict[str, int] | None:
        """Returns the config of the nearest sizes that were timed, or None if SGLang won there."""

        def distance(timed: tuple[int, ...]) -> float:
            return sum(
                abs(math.log(max(a, 1) / max(b, 1))) for a, b in zip(sizes, timed, strict=False)
            )

        points = self.points.get(kernel)
        return min(points, key=lambda point: distance(point[0]))[1] if points else None

    def encoded(self) -> str:
        return msgspec.json.encode(self).decode()


class Tuning(msgspec.Struct):
    """Holds the content of tuned.json: the timings for one GPU and one build of the kernels."""

    version: int
    gpu: str
    build: str
    results: list[KernelTiming]

    def select(self, heads: int, without: tuple[str, ...] = ()) -> KernelSelection:
        selection = KernelSelection(self.gpu, self.build, heads, {})
        own = [r for r in self.results if r.heads in (heads, None) and r.kernel not in without]
        for result in own:
            if any(other.enabled for other in own if other.kernel == result.kernel):
                point = (result.sizes, result.config if result.enabled else None)
                selection.points.setdefault(result.kernel, []).append(point)
        return selection

    def updated(self, newer: "Tuning") -> "Tuning":
        """Merges newer results in. Those for other head counts stay, if they still hold."""
        if (self.gpu, self.build) != (newer.gpu, newer.build):
            return newer
        redone = {result.heads for result in newer.results}
        kept = [result for result in self.results if result.heads not in redone]
        return Tuning(FORMAT_VERSION, self.gpu, self.build, kept + newer.results)


@functools.cache
def current_build() -> str:
    return build_of(Path(__file__).parent / "kernels")


def build_of(folder: Path) -> str:
    """Hashes the kernels' code, so that no tuning vouches for code that it did not run.

    Comments, docstrings and layout do not count.
    """
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.py")):
        digest.update(repr((name, _code(ast.parse((folder / name).read_bytes())))).encode())
    build = digest.hexdigest()[:12]
    return _RELEASED_NAMES.get(build, build)


def _code(node: object) -> object:
    """Returns a syntax tree as plain data, which unlike `ast.dump` is alike in every Python."""
    if isinstance(node, list):
        return [_code(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    # A newer Python adds fields, which stay empty in older code.
    fields = {
        name: _code(value) for name, value in ast.iter_fields(node) if value not in (None, [])
    }
    return type(node).__name__, sorted(fields.items())


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def read_tuning(path: Path) -> Tuning:
    try:
        text = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        if msgspec.json.decode(text, type=_TuningVersion).version > FORMAT_VERSION:
            raise ServingError(f"{path} was written by a newer kimi-agent. Upgrade kimi-agent.")
        return msgspec.json.decode(text, type=Tuning)
    except OSError as error:
        raise ServingError(f"Cannot read {path}: {error.strerror}. Correct the path.") from None
    except (ValueError, RecursionError) as error:
        raise ServingError(
            f"{path} holds no results of `serve tune`: {error}. Name another file, or move it away "
            "and tune again. `plan`, `render` and `up` ignore it with --no-kernels."
        ) from None


def encode_tuning(tuning: Tuning) -> bytes:
    return msgspec.json.format(msgspec.json.encode(tuning))


class _TuningVersion(msgspec.Struct):
    version: int
