"""A deck's slides: their text, tables, charts' data and the speaker's notes."""

from collections.abc import Iterable, Iterator
from typing import Any

import pptx

from agent.text.wording import count
from agent.tools.documents.messages import ParserJob
from agent.tools.documents.parsers.archive import opened
from agent.tools.documents.parsers.sections import Parsed, Section, chosen, table_row


def parse(data: bytes, job: ParserJob) -> Parsed:
    slides = list(pptx.Presentation(opened(data)).slides)
    sections = (
        Section(f"Slide {number}", _slide(slides[number - 1]))
        for number in chosen(job.wanted.pages, len(slides), "slide")
    )
    return Parsed(count(len(slides), "slide"), sections)


def _slide(slide: Any) -> Iterator[str]:
    if slide.element.get("show") in ("0", "false"):
        yield "(Hidden.)"
    title = slide.shapes.title
    if title is not None and title.has_text_frame and title.text.strip():
        yield f"# {' '.join(title.text.split())}"
    yield from _shapes(shape for shape in slide.shapes if shape != title)
    notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
    if notes is not None and notes.text.strip():
        yield f"Notes: {notes.text}"


def _shapes(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in shapes:
        if hasattr(shape, "shapes"):
            yield from _shapes(shape.shapes)
        elif shape.has_text_frame:
            for paragraph in shape.text_frame.paragraphs:
                if paragraph.text.strip():
                    yield "  " * paragraph.level + paragraph.text
        elif getattr(shape, "has_table", False):
            yield from (table_row(cell.text for cell in row.cells) for row in shape.table.rows)
        elif getattr(shape, "has_chart", False):
            yield from _chart(shape.chart)
        elif not shape.element.tag.endswith("}cxnSp"):  # A connector says nothing.
            described = shape.element.xpath(".//p:cNvPr/@descr")
            kind = "Picture" if shape.element.tag.endswith("}pic") else "Object"
            yield f"({kind}: {described[0] if described and described[0] else shape.name})"


def _chart(chart: Any) -> Iterator[str]:
    """Reads the values that the chart caches, since python-pptx does not know every kind."""
    space = chart.part._element
    title = "".join(space.xpath("c:chart/c:title//a:t/text()"))
    yield f"(Chart: {title})" if title else "(Chart)"
    labels: list[str] = []
    for series in space.xpath(".//c:ser"):
        if (own := _points(series, "c:cat", "c:xVal")) != labels:
            labels = own
            yield table_row(["", *labels])
        name = " ".join(series.xpath("c:tx//c:v/text()"))
        yield table_row([name, *_points(series, "c:val", "c:yVal")])


def _points(series: Any, *axes: str) -> list[str]:
    """Returns the values in their places, since a missing one is left out of the file."""
    found: dict[int, str] = {}
    for point in series.xpath("|".join(f"{axis}//c:pt" for axis in axes)):
        found.setdefault(int(point.get("idx")), point.findtext("{*}v") or "")
    return [found.get(index, "") for index in range(max(found, default=-1) + 1)]
