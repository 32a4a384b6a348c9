"""Keeping text as text: decoding it, and making it safe to store or show."""

import codecs
import contextlib
import os
import re
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

# UTF-32 first: its little-endian mark begins with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_TERMINAL_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)")
_SURROGATE = re.compile("[\ud800-\udfff]")
_BEYOND_ASCII = re.compile("[^\x00-\x7f\udc80-\udcff]")
_WESTERN_SIGN = re.compile("[\udc91-\udc97\udca0-\udcff]")  # Curly quotes, dashes and Latin-1.
_NOT_IN_CP1252 = re.compile("[\udc81\udc8d\udc8f\udc90\udc9d]")
_TWO_HANZI = re.compile("[\u4e00-\u9fff]{2}")
# Controls other than tab and newline, and the marks that reorder a line.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Decoded:
    """Text that encodes back to exactly the bytes it came from, stray ones included."""

    text: str
    encoding: str = "utf-8"
    mark: bytes = b""

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.encoding, _error_handler(self.encoding))


def decode(data: bytes) -> Decoded | None:
    """None for binary data."""
    mark, encoding = next(
        (entry for entry in _BYTE_ORDER_MARKS if data.startswith(entry[0])),
        (b"", _guess_unmarked(data)),
    )
    try:
        text = data[len(mark) :].decode(encoding, _error_handler(encoding))
    except UnicodeDecodeError:
        return None
    if "\0" in text[:8192]:
        return None
    invalid = not mark and encoding == "utf-8" and not text.isascii() and _SURROGATE.search(text)
    if invalid and (legacy := _guess_legacy(data, text)):
        return Decoded(data.decode(legacy), legacy)
    return Decoded(text, encoding, mark)


def well_formed(text: str) -> str:
    """Join split surrogate pairs and replace lone ones, which JSON and UTF-8 cannot carry."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def without_escapes(text: str) -> str:
    """A program's output without its colours and cursor movements."""
    return _TERMINAL_ESCAPE.sub("", text)


def printable(text: str) -> str:
    """Show control characters as escapes, so that a terminal does not obey them."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def fenced(text: str, language: str = "text") -> str:
    """A Markdown code block that nothing in the text can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def age(moment: str) -> str:
    """Of a time in ISO format."""
    seconds = time.time() - datetime.fromisoformat(moment).timestamp()
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"


def name_paths(paths: Collection[bytes] | Collection[str], most: int = 10) -> str:
    """For a sentence. A mapping's values are shown as reasons."""
    named = sorted(
        os.fsdecode(path) + (f" ({paths[path]})" if isinstance(paths, Mapping) else "")
        for path in paths
    )
    rest = f" and {len(named) - most:,} more" if len(named) > most else ""
    return ", ".join(named[:most]) + rest


def _error_handler(encoding: str) -> str:
    return "surrogatepass" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"


def _guess_unmarked(data: bytes) -> str:
    """UTF-16 without a mark shows as a zero in every other byte."""
    sample = data[:4096]
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) * 0.35 and min(even, odd) <= len(sample) * 0.02:
        encoding = "utf-16-le" if odd > even else "utf-16-be"
        if "".join(sample.decode(encoding, "ignore").split()).isprintable():
            return encoding
    return "utf-8"


def _guess_legacy(data: bytes, as_utf8: str) -> str | None:
    """For data that is not valid UTF-8: its real encoding, or None if it only has stray bytes."""
    with contextlib.suppress(UnicodeError):
        # The strict subset decides, since almost any bytes pass as GBK.
        chinese = data.decode("gb2312")
        if _TWO_HANZI.search(chinese) and data.decode("gbk").encode("gbk") == data:
            return "gbk"
    if not _WESTERN_SIGN.search(as_utf8) or _BEYOND_ASCII.search(as_utf8):
        return None
    return "latin-1" if _NOT_IN_CP1252.search(as_utf8) else "cp1252"
