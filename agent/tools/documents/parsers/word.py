"""A Word document as Markdown, with its tracked changes, notes, comments and headers.

python-docx opens the package. Its own paragraphs leave out tracked changes, content controls and
text boxes, so their XML is walked here.
"""

import re
from collections.abc import Iterator
from typing import Any

from docx.opc.package import OpcPackage
from docx.oxml.parser import parse_xml

from agent.tools.documents.messages import ParserJob
from agent.tools.documents.parsers.archive import opened
from agent.tools.documents.parsers.numbering import Numbering, value_at
from agent.tools.documents.parsers.sections import Parsed, Section, Unreadable, table_row

_SIGNS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_CHANGES = {"ins": "inserted", "moveTo": "inserted", "del": "deleted", "moveFrom": "deleted"}
# Without these, an equation's 10^(-6) would read as 10-6.
_MATHS = {
    "num": "({})/",
    "den": "({})",
    "sup": "^({})",
    "sub": "_({})",
    "deg": "[{}]",
    "rad": "√({})",
    "d": "({})",
    "func": " {} ",
}
_SCRIPTS = {"superscript": "^({})", "subscript": "_({})"}
_NOTES = ("footnote", "endnote", "comment")
# Properties, and the second copy of a drawing, which is for older programs.
_SKIPPED = ("pPr", "rPr", "sdtPr", "Fallback")
_RELATION = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"


def parse(data: bytes, job: ParserJob) -> Parsed:
    if job.wanted.pages:
        raise Unreadable("has no fixed pages. Use `offset`, or convert it to PDF to see them")
    return Parsed("", _Reader(OpcPackage.open(opened(data)).main_document_part).sections())


class _Reader:
    def __init__(self, main: Any) -> None:
        self._main = self._part = main
        styles = [style for part in self._related("styles") for style in _xml(part)]
        self._styles = {value_at(style, ".", "styleId"): style for style in styles}
        self._numbering = Numbering([_xml(part) for part in self._related("numbering")])

    def sections(self) -> Iterator[Section]:
        yield Section("", self._blocks(_xml(self._main)))
        for kind in (*(f"{note}s" for note in _NOTES), "header", "footer"):
            lines: list[str] = []
            for part in self._related(kind):
                self._part = part  # Each part has its own links.
                lines += self._blocks(_xml(part))
            if lines:
                yield Section(kind.capitalize(), dict.fromkeys(lines))

    def _related(self, kind: str) -> list[Any]:
        relations = (r for r in self._main.rels.values() if not r.is_external)
        return [r.target_part for r in relations if r.reltype.endswith(f"/{kind}")]

    def _blocks(self, parent: Any) -> Iterator[str]:
        for element in parent:
            name = _name(element)
            if name == "p":
                if line := self._paragraph(element):
                    yield line
            elif name == "tr":
                yield table_row(self._cells(element))
            elif name in _NOTES:
                if text := " ".join(self._blocks(element)).strip():
                    author = value_at(element, ".", "author")
                    by = f", by {author}" if author else ""
                    yield f"[{name} {value_at(element, '.', 'id')}{by}] {text}"
            elif name not in _SKIPPED:
                yield from self._blocks(element)

    def _cells(self, parent: Any) -> Iterator[str]:
        for element in parent:
            if _name(element) == "tc":
                yield " ".join(self._blocks(element))
                span = int(value_at(element, "tcPr/gridSpan") or 1)
                yield from [""] * min(span - 1, 63)  # Word's tables have no more columns.
            else:
                yield from self._cells(element)

    def _paragraph(self, paragraph: Any) -> str:
        text, style = self._text(paragraph), self._styles.get(value_at(paragraph, "pPr/pStyle"))
        if not text.strip():
            return ""
        name = (value_at(style, "name") or "").lower()
        label = self._numbering.label(paragraph, style)
        if heading := re.fullmatch(r"heading (\d)|title", name):
            return f"{'#' * int(heading[1] or 1)} {label.lstrip()}{text}"
        return label + text

    def _text(self, parent: Any) -> str:
        return "".join(self._piece(element) for element in parent)

    def _piece(self, element: Any) -> str:
        name = _name(element)
        if name in ("t", "delText"):
            return str(element.text or "")
        if name in _SIGNS or name in _SKIPPED:
            return _SIGNS.get(name, "")
        if name.removesuffix("Reference") in _NOTES:
            return f"[{name.removesuffix('Reference')} {value_at(element, '.', 'id')}]"
        if name == "txbxContent":
            return f"(Text box: {' '.join(self._blocks(element))})"
        text = self._text(element)
        if name == "drawing" and not text:
            described = element.find(".//{*}docPr[@descr]")
            words = "" if described is None else " ".join(described.get("descr").split())
            return f"(Picture: {words})" if words else "(Picture)"
        if name == "naryPr":
            sign = element.find("{*}chr")
            return "∫" if sign is None else "".join(sign.values())
        if name in _MATHS and text:
            return _MATHS[name].format(text)
        if name == "r" and element.findtext("{*}t"):
            return _SCRIPTS.get(value_at(element, "rPr/vertAlign") or "", "{}").format(text)
        if name in _CHANGES and text:
            return f"[{_CHANGES[name]}: {text}]"
        if name == "hyperlink" and (link := self._part.rels.get(element.get(_RELATION))):
            return f"[{text}]({link.target_ref})"
        return text


def _xml(part: Any) -> Any:
    return part.element if hasattr(part, "element") else parse_xml(part.blob)


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]
