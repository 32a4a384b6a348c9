"""Puts numbers, times and lists of paths into sentences."""

import os
import time
from collections.abc import Collection, Mapping
from datetime import datetime


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def in_one_line(text: str, limit: int) -> str:
    return shorten(" ".join(text.split()), limit)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def age(moment: str) -> str:
    """Says how long ago a time in ISO format was."""
    seconds = time.time() - datetime.fromisoformat(moment).timestamp()
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"


def name_paths(paths: Collection[bytes] | Collection[str], most: int = 10) -> str:
    """Lists paths for use in a sentence. A mapping's values are shown as reasons."""
    named = sorted(
        os.fsdecode(path) + (f" ({paths[path]})" if isinstance(paths, Mapping) else "")
        for path in paths
    )
    rest = f" and {len(named) - most:,} more" if len(named) > most else ""
    return ", ".join(named[:most]) + rest


def excerpt(output: str, limit: int) -> str:
    """Keeps the start and the end of a long output."""
    output = output.strip()
    if len(output) <= limit:
        return output
    head, tail = output[: limit // 3], output[-(limit - limit // 3) :]
    return f"{head}\n[… {len(output) - limit:,} characters omitted …]\n{tail}"
