"""A workbook's cells by address, each with its formula and the value that was last saved."""

import datetime
from collections.abc import Iterator
from typing import Any

import openpyxl
from openpyxl.worksheet.formula import ArrayFormula

from agent.text.wording import count, shorten
from agent.tools.documents.messages import ParserJob
from agent.tools.documents.parsers.archive import opened
from agent.tools.documents.parsers.sections import Parsed, Section, chosen


def parse(data: bytes, job: ParserJob) -> Parsed:
    # openpyxl gives either the formulas or their values, so the file is read twice, in step.
    formulas, values = (
        openpyxl.load_workbook(opened(data), read_only=True, data_only=only, keep_links=False)
        for only in (False, True)
    )
    names = formulas.sheetnames
    pages = job.wanted.pages
    numbers = [names.index(pages) + 1] if pages in names and not pages.isdigit() else None
    titles = [_title(formulas[name]) for name in names]
    sections = (
        Section(f"Sheet {n}: {titles[n - 1]}", _rows(formulas[names[n - 1]], values[names[n - 1]]))
        for n in numbers or chosen(pages, len(names), "sheet")
    )
    summary = count(len(names), "sheet")
    if len(names) > 1:
        listed = "; ".join(f"{number} {title}" for number, title in enumerate(titles, 1))
        summary += f": {shorten(listed, 2000)}"
    if defined := [f"{name} = {to.value}" for name, to in formulas.defined_names.items()]:
        summary += f". Names: {shorten('; '.join(defined), 1000)}"
    return Parsed(summary, sections)


def _title(sheet: Any) -> str:
    facts = [] if sheet.sheet_state == "visible" else ["hidden"]
    if getattr(sheet, "max_row", None) and sheet.max_row > 1:
        facts.append(sheet.calculate_dimension())
    return f"{sheet.title} ({', '.join(facts)})" if facts else str(sheet.title)


def _rows(formulas: Any, values: Any) -> Iterator[str]:
    if not hasattr(formulas, "iter_rows"):
        yield "(A chart.)"
        return
    for sheet in (formulas, values):
        sheet.reset_dimensions()  # Some programs state them wrongly, which would hide cells.
    for written, saved in zip(formulas.iter_rows(), values.iter_rows(), strict=True):
        pairs = zip(written, saved, strict=True)
        if cells := [_cell(*pair) for pair in pairs if pair[0].value is not None]:
            yield " | ".join(cells)


def _cell(written: Any, saved: Any) -> str:
    if written.data_type != "f":
        return f"{written.coordinate}: {_value(written)}"
    formula = written.value
    if isinstance(formula, ArrayFormula):
        formula = f"{{{formula.text}}}"
    elif not isinstance(formula, str):
        formula = "=TABLE()"
    is_missing = saved.value is None and saved.data_type != "str"
    result = "(not calculated)" if is_missing else _value(saved)
    return f"{written.coordinate}: {' '.join(formula.splitlines())} → {result}"


def _value(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float):
        number = f"{value:.15g}"  # Excel's own precision.
        return f"{number} ({value * 100:.13g}%)" if cell.number_format.endswith("%") else number
    text = "" if value is None else str(value)
    # Quotes show where the text of a cell could pass for a number, a formula or another cell.
    is_plain = text == text.strip() and not any(sign in text for sign in "|\n\r→")
    is_numeric = text.lstrip("+-").replace(".", "", 1).isdigit()
    if text and is_plain and not is_numeric and not text.startswith("="):
        return text
    return '"' + "\\n".join(text.splitlines()) + '"'
