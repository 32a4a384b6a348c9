"""Turns a file's bytes into text that encodes back to the same bytes."""

import codecs
import re
from dataclasses import dataclass

# UTF-32 first: its little-endian mark begins with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# Two bytes of a legacy encoding may be valid by chance, but those follow a stray one.
_VALID_BEYOND_ASCII = re.compile("(?<![\udc80-\udcff])[^\x00-\x7f\udc80-\udcff]")
# Stray bytes that are a letter or a common sign in a legacy encoding, or begin one in Shift-JIS.
_LEGACY_SIGN = re.compile("[\udc91-\udc97\udca0-\udcff]|[\udc81-\udc9f][@-~\udc80-\udc9f]")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
# The candidates, each with the encoding that a file is then read and written in. More of them
# would misread short files.
_LEGACY_ENCODINGS = {
    **{name: name for name in ("cp1252", "cp1251", "cp932", "cp949")},
    "gb18030": "gbk",
    "big5hkscs": "cp950",
}
# A sign or two, as in "£5", gives no evidence, so the commonest encodings come first.
_HEAD_START = {"cp1252": 0.012, "gb18030": 0.012, "cp1251": -0.02}
_CYRILLIC_WORD = re.compile(rb"[\xc0-\xff]{3}")
_MOST_SAMPLED_LINES = 1000


@dataclass(frozen=True)
class Decoded:
    """Text that encodes back to exactly the bytes it came from, stray ones included."""

    text: str
    encoding: str = "utf-8"
    mark: bytes = b""
    is_doubtful: bool = False
    """Another encoding fits nearly as well."""

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.encoding, _error_handler(self.encoding))


def decode(data: bytes) -> Decoded | None:
    """Returns the text of a file, or None if the data is binary."""
    mark, encoding = _unicode_encoding(data)
    try:
        text = data[len(mark) :].decode(encoding, _error_handler(encoding))
    except UnicodeDecodeError:
        return None
    if "\0" in text[:8192]:
        return None
    if not mark and encoding == "utf-8" and not _is_mostly_utf_8(text):
        return _decode_legacy(data) or Decoded(text)
    return Decoded(text, encoding, mark)


def _error_handler(encoding: str) -> str:
    return "surrogatepass" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"


def _unicode_encoding(data: bytes) -> tuple[bytes, str]:
    """Returns the byte order mark, which may be empty, and the form of Unicode to try."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return mark, encoding
    # UTF-16 without a mark has a zero in every other byte. A detector is not asked,
    # because it may read short binary data as Chinese in UTF-16.
    sample = data[:4096]
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) * 0.35 and min(even, odd) <= len(sample) * 0.02:
        encoding = "utf-16-le" if odd > even else "utf-16-be"
        if "".join(sample.decode(encoding, "ignore").split()).isprintable():
            return b"", encoding
    return b"", "utf-8"


def _is_mostly_utf_8(text: str) -> bool:
    """Tells UTF-8 with a few stray bytes, which a detector never calls UTF-8."""
    if text.isascii() or not _LEGACY_SIGN.search(text):
        return True
    return _VALID_BEYOND_ASCII.subn("", text)[1] >= _STRAY_BYTE.subn("", text)[1]


def _decode_legacy(data: bytes) -> Decoded | None:
    """Decodes data that is not UTF-8, if the guessed encoding gives the same bytes back."""
    import chardet

    # The code around the one comment in a long source file would drown it.
    lines = [line for line in data.splitlines() if not line.isascii()][:_MOST_SAMPLED_LINES]
    sample = b"\n".join(lines)
    candidates = set(_LEGACY_ENCODINGS) - (set() if _CYRILLIC_WORD.search(sample) else {"cp1251"})
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=candidates, compat_names=False
    )
    scores = {guess["encoding"] or "": guess["confidence"] for guess in guesses}
    best = max(scores, key=lambda name: scores[name] + _HEAD_START.get(name, 0))
    if not (encoding := _LEGACY_ENCODINGS.get(best)):
        return None
    score = scores.pop(best) + _HEAD_START.get(best, 0)
    is_doubtful = best != "cp1252" and max(scores.values(), default=0) > score * 0.4
    try:
        text = data.decode(encoding)
        return Decoded(text, encoding, b"", is_doubtful) if text.encode(encoding) == data else None
    except UnicodeError:
        return None
