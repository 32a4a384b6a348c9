"""A PDF's text by page, and its pages as pictures."""

import ctypes
from collections.abc import Callable, Iterator
from functools import partial

import pypdfium2
import pypdfium2.raw as pdfium

from agent.text.wording import count, in_one_line
from agent.tools.documents.messages import MOST_PICTURES, ParserJob, Wanted
from agent.tools.documents.parsers.pictures import encoded
from agent.tools.documents.parsers.sections import Parsed, Section, Unreadable, chosen

FOLDERS = ("/usr/share/fonts", "/usr/local/share/fonts", "/System/Library/Fonts", "/Library/Fonts")
"""For drawing a page whose fonts are not in the file."""
_LONGER_SIDE = 1600
_MOST_BOOKMARKS = 40
_LOCKED = (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY)
# PDFium puts these for a hyphen at the end of a line.
_HYPHENS = str.maketrans("\x02\ufffe", "--")


def parse(data: bytes, job: ParserJob) -> Parsed:
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in _LOCKED:
            raise Unreadable("is encrypted. It takes a copy without a password") from None
        raise
    document.init_forms()
    summary, wanted = count(len(document), "page"), job.wanted
    if wanted.offset <= 1 and not (wanted.pages or wanted.find) and len(document) > MOST_PICTURES:
        summary += _contents(document)
    numbers = chosen(wanted.pages, len(document), "page")
    if wanted.pages and wanted.pictures and not wanted.find and len(numbers) > MOST_PICTURES:
        summary += f". Ask for {MOST_PICTURES} or fewer to see them as pictures"
    return Parsed(summary, _pages(document, numbers, wanted))


def _contents(document: pypdfium2.PdfDocument) -> str:
    """Lists the bookmarks, as deep as they fit, so that the model can turn to a chapter."""
    marks = [
        (mark.level, f"{in_one_line(mark.get_title(), 60)} (page {index + 1})")
        for mark in document.get_toc(max_depth=2)
        if (target := mark.get_dest()) and (index := target.get_index()) is not None
    ]
    if len(marks) > _MOST_BOOKMARKS:
        marks = [mark for mark in marks if mark[0] == 0]
    titles = [title for _, title in marks[:_MOST_BOOKMARKS]]
    if len(marks) > _MOST_BOOKMARKS:
        titles.append("and more")
    return f". Bookmarks: {'; '.join(titles)}" if titles else ""


def _pages(
    document: pypdfium2.PdfDocument, numbers: list[int], wanted: Wanted
) -> Iterator[Section]:
    shows_all = len(numbers) <= MOST_PICTURES and bool(wanted.pages or wanted.is_attached)
    for number in numbers:
        heading, label = f"Page {number}", document.get_page_label(number - 1)
        if label and label != str(number):
            heading += f", labelled {in_one_line(label, 20)}"
        try:
            page = document[number - 1]
        except pypdfium2.PdfiumError:
            yield Section(heading, ["(This page is damaged.)"])
            continue
        text = page.get_textpage().get_text_range().translate(_HYPHENS).strip()
        lines = [*([text] if text else []), *_annotations(page)]
        is_scanned = not text and pdfium.FPDFPage_CountObjects(page) > 0
        if not text:
            lines.append("(No text: it is a scan or a drawing.)" if is_scanned else "(Blank.)")
        picture = partial(_picture, page) if shows_all or is_scanned else None
        yield Section(heading, lines, picture, "\n".join(lines))
        page.close()


def _annotations(page: pypdfium2.PdfPage) -> Iterator[str]:
    """Yields comments and what was filled into a form, which are no part of the page's text."""
    for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium.FPDFPage_GetAnnot(page, index)
        kind = pdfium.FPDFAnnot_GetSubtype(annotation)
        if kind == pdfium.FPDF_ANNOT_WIDGET and page.formenv:
            name = _string(pdfium.FPDFAnnot_GetFormFieldName, page.formenv, annotation)
            if value := _string(pdfium.FPDFAnnot_GetFormFieldValue, page.formenv, annotation):
                yield f"(Field {name}: {value})"
        elif kind not in (pdfium.FPDF_ANNOT_LINK, pdfium.FPDF_ANNOT_POPUP) and (
            comment := _string(pdfium.FPDFAnnot_GetStringValue, annotation, b"Contents")
        ):
            yield f"(Comment: {comment})"
        pdfium.FPDFPage_CloseAnnot(annotation)


def _string(getter: Callable[..., int], *arguments: object) -> str:
    size = getter(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    getter(*arguments, buffer, size)
    return bytes(buffer).decode("utf-16-le", "replace").strip("\0 ")


def _picture(page: pypdfium2.PdfPage) -> bytes:
    bitmap = page.render(scale=_LONGER_SIDE / max(page.get_size()), rev_byteorder=True)
    return encoded(bitmap.to_pil().convert("RGB"))
