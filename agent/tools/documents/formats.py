"""Tells a document's format by its signature, without parsing it."""

import posixpath
from typing import NamedTuple


class Format(NamedTuple):
    label: str
    parser: str | None
    """Its module in `parsers`. An Office file that is old or encrypted has none."""
    container: str = ""
    """FFmpeg's name for a video's."""


PDF = Format("PDF", "pdf")
WORD = Format("Word document", "word")
EXCEL = Format("Excel workbook", "excel")
POWERPOINT = Format("PowerPoint deck", "powerpoint")
OLD_OFFICE = Format("old binary Office file", None)
ENCRYPTED_OFFICE = Format("encrypted Office file", None)

_ZIP, _COMPOUND_FILE = b"PK\3\4", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_PARTS = {b"word/document": WORD, b"xl/workbook.xml": EXCEL, b"ppt/presentation.xml": POWERPOINT}
_SUFFIXES = {
    **dict.fromkeys((".docx", ".docm", ".dotx"), WORD),
    **dict.fromkeys((".xlsx", ".xlsm", ".xltx"), EXCEL),
    **dict.fromkeys((".pptx", ".pptm"), POWERPOINT),
}
_OLD_STREAMS = ("WordDocument", "Workbook", "PowerPoint Document")
_CONTAINERS = {
    b"\x1a\x45\xdf\xa3": "matroska",
    b"FLV\x01": "flv",
    b"\0\0\1\xba": "mpeg",
    b"\x30\x26\xb2\x75\x8e\x66\xcf\x11": "asf",
}
# Pictures and sound that come in MP4's container.
_NOT_VIDEO = (b"heic", b"heix", b"mif1", b"avif", b"M4A ", b"M4B ", b"crx ")


def document_format(name: str, data: bytes) -> Format | None:
    """`data` may be only the file's start, if the name has the usual suffix."""
    suffix = posixpath.splitext(name)[1].lower()
    if data.startswith(b"%PDF-") or (suffix == ".pdf" and b"%PDF-" in data[:1024]):
        return PDF
    if data.startswith(_ZIP):
        index = data[-(2**20) :]
        named = (found for part, found in _PARTS.items() if part in index)
        return _SUFFIXES.get(suffix) or (next(named, None) if suffix != ".zip" else None)
    if data.startswith(_COMPOUND_FILE):
        if "EncryptedPackage".encode("utf-16-le") in data:
            return ENCRYPTED_OFFICE
        is_old = any(stream.encode("utf-16-le") in data for stream in _OLD_STREAMS)
        return OLD_OFFICE if is_old or suffix in (".doc", ".xls", ".ppt") else None
    container = _container(data, suffix)
    return Format("video", "video", container) if container else None


def _container(data: bytes, suffix: str) -> str | None:
    if data[4:8] in (b"ftyp", b"moov", b"mdat", b"wide") and data[0] == 0:
        return None if data[8:12] in _NOT_VIDEO else "mp4"
    if data[:4] == b"RIFF" and data[8:12] == b"AVI ":
        return "avi"
    if data[:4] == b"OggS" and suffix == ".ogv":
        return "ogg"
    return next((name for start, name in _CONTAINERS.items() if data.startswith(start)), None)
