"""Draws every request of a load test as a dot, in four panels that share the time axis."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont

from serving.operate.load.developer import Measurement
from serving.operate.load.summary import LoadRound, Targets

_WIDTH, _LEFT, _RIGHT, _TOP, _PANEL, _GAP = 1400, 80, 1360, 170, 170, 66
_INK, _GRID, _RED = "#222222", "#e2e2e2", "#c62828"
_HELD, _NOT_HELD = "#f5faf5", "#fdf3f2"
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#555555")


@dataclass(frozen=True)
class _Quantity:
    title: str
    of: Callable[[Measurement], float | None]
    target: float | None = None


def plot(rounds: list[LoadRound], targets: Targets, title: str) -> bytes:
    """Returns a PNG, in which each round has a column."""
    quantities = [
        _Quantity("Time to first token, in seconds", lambda m: m.first_token, targets.first_token),
        _Quantity("Longest stall in a reply, in seconds", lambda m: m.stall, targets.stall),
        _Quantity("Tokens a second in a stream", lambda m: m.speed, targets.speed),
        _Quantity(
            "Cached share of a prompt, in %", lambda m: 100 * m.cached_tokens / m.prompt_tokens
        ),
    ]
    image = Image.new("RGB", (_WIDTH, _TOP + len(quantities) * (_PANEL + _GAP)), "white")
    chart = _Chart(ImageDraw.Draw(image), rounds)
    chart.heading(title)
    for row, quantity in enumerate(quantities):
        chart.panel(quantity, top=_TOP + row * (_PANEL + _GAP))
    image.save(png := io.BytesIO(), "PNG")
    return png.getvalue()


class _Chart:
    def __init__(self, draw: ImageDraw.ImageDraw, rounds: list[LoadRound]) -> None:
        self._draw = draw
        self._width = (_RIGHT - _LEFT) / len(rounds)
        self._columns = [(_LEFT + n * self._width, each) for n, each in enumerate(rounds)]
        urls = sorted({load.url for each in rounds for load in each.replicas})
        # More replicas than colours could not be told apart.
        self._colours = (
            dict(zip(urls, _COLOURS, strict=False)) if len(urls) <= len(_COLOURS) else {}
        )

    def heading(self, title: str) -> None:
        self._text(_LEFT, 34, title, size=26)
        x: float = _LEFT
        for url, colour in self._colours.items():
            self._draw.circle((x + 5, 70), 5, colour)
            x = self._text(x + 16, 70, url.partition("//")[2]) + 24
        self._text(_RIGHT, 34, "A dot is a request. The red lines are the targets.", anchor="rm")
        for left, each in self._columns:
            verdict = "not held" if each.misses else "held"
            failed = f", {each.failed} failed" if each.failed else ""
            label = f"Team of {each.developers}: {verdict}{failed}"
            colour = _RED if each.misses else _INK
            self._text(left + self._width / 2, 112, label, anchor="mm", colour=colour, size=18)

    def panel(self, quantity: _Quantity, top: int) -> None:
        bottom = top + _PANEL
        dots = [
            (left + (m.began - each.measurements[0].began) / each.seconds * (self._width - 16), m)
            for left, each in self._columns
            for m in each.measurements
            if not m.error
        ]
        highest = max([quantity.target or 0, *(quantity.of(m) or 0 for _, m in dots)])
        step = _round_step(highest / 4)
        lines = max(1, math.ceil(highest / step))
        scale = _PANEL / (lines * step)
        self._text(_LEFT, top - 18, quantity.title, size=18)
        for left, each in self._columns:
            right = left + self._width - 6
            self._draw.rectangle((left, top, right, bottom), _NOT_HELD if each.misses else _HELD)
            self._text(left, bottom + 14, "0", size=14)
            self._text(right - 6, bottom + 14, f"{each.seconds:.0f} s", anchor="rm", size=14)
        for line in range(lines + 1):
            y = bottom - line * step * scale
            self._draw.line((_LEFT, y, _RIGHT - 6, y), _GRID)
            self._text(_LEFT - 10, y, f"{line * step:g}", anchor="rm", size=14)
        if quantity.target:
            y = bottom - quantity.target * scale
            self._draw.line((_LEFT, y, _RIGHT - 6, y), _RED, width=2)
        for x, measurement in dots:
            if (value := quantity.of(measurement)) is not None:
                colour = self._colours.get(measurement.replica or "", _COLOURS[0])
                self._draw.circle((x + 5, bottom - value * scale), 3, colour)

    def _text(
        self,
        x: float,
        y: float,
        text: str,
        *,
        anchor: str = "lm",
        colour: str = _INK,
        size: int = 16,
    ) -> float:
        """Writes the text, and returns where it ends if it is anchored on the left."""
        font = ImageFont.load_default(size)
        self._draw.text((x, y), text, colour, font, anchor)
        return x + font.getlength(text)


def _round_step(least: float) -> float:
    """Returns the smallest round number that is at least `least`."""
    power = 10.0 ** math.floor(math.log10(least or 1))
    return next(factor * power for factor in (1, 2, 2.5, 5, 10) if factor * power >= least)
