"""Small documents and videos, made on the spot for tests and benchmarks."""

import io
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

SCAN = None
"""A page that holds only a picture: a red square."""
_LOCK = b"/Encrypt<</Filter/Standard/V 1/R 2/P -1/O<%s>/U<%s>>>/ID[<00><00>]" % (
    b"ab" * 32,
    b"cd" * 32,
)


def pdf(*pages: str | None, locked: bool = False, padding: int = 0) -> bytes:
    """Each page has one compressed line of text. `padding` adds that many unused bytes."""
    kids = b" ".join(b"%d 0 R" % (5 + 2 * index) for index in range(len(pages)))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Count %d/Kids[%s]/MediaBox[0 0 612 792]>>" % (len(pages), kids),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
        _stream(bytes(padding), b""),
    ]
    for text in pages:
        page = b"<</Type/Page/Parent 2 0 R/Resources<</Font<</F 3 0 R>>>>/Contents %d 0 R>>"
        if text is SCAN:
            drawn = b"400 0 0 400 100 200 cm BI /W 1/H 1/CS/RGB/BPC 8/F/AHx ID ff0000> EI"
        else:
            drawn = b"BT /F 12 Tf 50 700 Td (%s) Tj ET" % text.encode()
        objects += [
            page % (len(objects) + 2),
            _stream(zlib.compress(drawn), b"/Filter/FlateDecode"),
        ]
    file, index = bytearray(b"%PDF-1.4\n"), b"0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        index += b"%010d 00000 n \n" % len(file)
        file += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    size, lock = len(objects) + 1, _LOCK if locked else b""
    end = b"xref\n0 %d\n%strailer<</Size %d/Root 1 0 R%s>>\nstartxref\n%d\n%%%%EOF\n"
    return bytes(file) + end % (size, index, size, lock, len(file))


def _stream(data: bytes, entries: bytes) -> bytes:
    return b"<</Length %d%s>>stream\n%s\nendstream" % (len(data), entries, data)


def saved(document: Any) -> bytes:
    file = io.BytesIO()
    document.save(file)
    return file.getvalue()


def workbook(**sheets: Iterable[Sequence[object]]) -> bytes:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved(book)


def word(body: Iterable[bytes]) -> bytes:
    """Returns a Word document whose body is this XML."""
    import docx

    opening = (
        b'<w:document xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
        b'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"><w:body>'
    )
    blocks = [opening, *body, b"</w:body></w:document>"]
    return with_parts(saved(docx.Document()), {"word/document.xml": blocks})


def with_parts(archive: bytes, parts: Mapping[str, Iterable[bytes]]) -> bytes:
    file, old = io.BytesIO(), zipfile.ZipFile(io.BytesIO(archive))
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
        for name in dict.fromkeys([*old.namelist(), *parts]):
            with new.open(name, "w", force_zip64=True) as part:
                part.writelines(parts[name] if name in parts else [old.read(name)])
    return file.getvalue()


def video(colours: Sequence[str], container: str = "mp4", codec: str = "mpeg4") -> bytes:
    """Shows each colour for a second, at five frames a second."""
    import av
    from PIL import Image

    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        stream: Any = output.add_stream(codec, rate=5)
        stream.width, stream.height = 160, 120
        for colour in colours:
            for _ in range(5):
                frame = av.VideoFrame.from_image(Image.new("RGB", (160, 120), colour))  # type: ignore[no-untyped-call]
                output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file.getvalue()
