"""Images of any size, made without holding their pixels."""

import os
import struct
import zlib
from collections.abc import Iterable
from itertools import repeat


def blank_png(width: int, height: int) -> list[bytes]:
    return _png(width, height, repeat(bytes(1 + 4 * width), height))


def noisy_png(side: int) -> list[bytes]:
    """Returns a PNG of four bytes a pixel."""
    return _png(side, side, (b"\0" + os.urandom(4 * side) for _ in range(side)))


def blank_webp(side: int) -> list[bytes]:
    """Returns a lossless WebP. Its five codes have one symbol each, so its pixels take no bits."""
    codes = sum(0b0001 << 4 * number for number in range(5))
    bits = (side - 1) | (side - 1) << 14 | codes << 35
    data = b"\x2f" + bits.to_bytes(9, "little")
    return [b"RIFF", struct.pack("<I4s4sI", 12 + len(data), b"WEBP", b"VP8L", len(data)), data]


def _png(width: int, height: int, rows: Iterable[bytes]) -> list[bytes]:
    def part(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    packer = zlib.compressobj(1)
    pixels = b"".join([*map(packer.compress, rows), packer.flush()])
    header = part(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0))
    return [b"\x89PNG\r\n\x1a\n", header, part(b"IDAT", pixels), part(b"IEND", b"")]
