"""Preparing an image for the model."""

import base64
import io
import warnings

from agent.errors import UsageError
from agent.tools.base import ToolError, ToolOutput

_MAX_SIDE = 2000
_MAX_BYTES = 3 * 2**20
_MAX_PIXELS = 100_000_000
_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "PNG",
    b"\xff\xd8\xff": "JPEG",
    b"GIF87a": "GIF",
    b"GIF89a": "GIF",
    b"II*\0": "TIFF",
    b"MM\0*": "TIFF",
}
_ORIENTATION = 0x0112


def image_format(data: bytes) -> str | None:
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "WEBP"
    if data[:2] == b"BM" and data[6:10] == bytes(4):
        return "BMP"
    return next((name for start, name in _SIGNATURES.items() if data.startswith(start)), None)


def attachment(name: str, data: bytes) -> str:
    """An image of the user's, as a data URL."""
    kind = image_format(data)
    if kind is None:
        raise UsageError(f"{name} is no PNG, JPEG, GIF, WebP, BMP or TIFF. Convert it.")
    try:
        return prepare_image(name, data, kind).images[0]
    except ToolError as error:
        raise UsageError(str(error).replace(", and read that", "")) from None


def prepare_image(path: str, data: bytes, kind: str) -> ToolOutput:
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"):
            original = Image.open(io.BytesIO(data), formats=[kind])
            width, height = original.size
            if width * height > _MAX_PIXELS:
                raise ValueError(f"it has {width} x {height} pixels")
            original.load()
        text = f"{path}: {kind} image, {width} x {height}"
        upright = original.getexif().get(_ORIENTATION, 1) == 1
        small = max(width, height) <= _MAX_SIDE and len(data) <= _MAX_BYTES
        if not (kind in ("PNG", "JPEG", "WEBP") and small and upright):
            image = ImageOps.exif_transpose(original)
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
            image.thumbnail((_MAX_SIDE, _MAX_SIDE))
            for kind in ("JPEG",) if original.format == "JPEG" else ("PNG", "JPEG"):
                buffer = io.BytesIO()
                (image.convert("RGB") if kind == "JPEG" else image).save(buffer, kind)
                data = buffer.getvalue()
                if len(data) <= _MAX_BYTES:
                    break
            if image.size != (width, height):
                text += f", shown at {image.width} x {image.height}"
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ToolError(
            f"{path} cannot be shown: {error}. Make a smaller or valid copy, and read that."
        ) from None
    url = f"data:image/{kind.lower()};base64,{base64.b64encode(data).decode()}"
    return ToolOutput(text, images=(url,))
