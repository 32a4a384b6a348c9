"""Encodes the picture of a page or a frame."""

import io

from PIL import Image

_LARGEST_PNG_BYTES = 2**19

Image.preinit()


def encoded(image: Image.Image) -> bytes:
    """Returns a PNG, which keeps text sharp, or a JPEG where that would be large."""
    png, jpeg = io.BytesIO(), io.BytesIO()
    image.save(png, "PNG", compress_level=3)
    if png.tell() <= _LARGEST_PNG_BYTES:
        return png.getvalue()
    image.save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()
