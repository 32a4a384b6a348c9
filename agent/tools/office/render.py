"""Renders an office file as a PDF, after calculating a workbook: python render.py FILE [PDF]

Results that are already stored stay, unless --overwrite is given, since Excel knows better.
It runs in the sandbox, and imports nothing of ours. LibreOffice rewrites the charts and styles of
a workbook that it saves, so only the formulas' results are taken from its copy.
"""

from __future__ import annotations

import math
import os
import posixpath
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from lxml import etree

_SECONDS = int("$SECONDS")  # The skill fills this in.
_MOST_ERRORS = 20
_MAIN = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_RELATION = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"
_TOO_NEW = re.compile(
    r"\b(XLOOKUP|XMATCH|FILTER|UNIQUE|SORT|SORTBY|SEQUENCE|LET|LAMBDA|TEXT(?:SPLIT|BEFORE|AFTER)"
    r"|[HV]STACK|TAKE|DROP)\(",
    re.IGNORECASE,
)
_PARSER = etree.XMLParser(resolve_entities=False)


def convert(path: Path, kind: str, scratch: Path) -> Path:
    # A profile of its own, so that it neither joins nor disturbs a LibreOffice that is running.
    profile = f"-env:UserInstallation={(scratch / 'profile').as_uri()}"
    options = ["--headless", "--convert-to", kind, "--outdir", str(scratch / kind)]
    argv, quiet = ["soffice", profile, *options, str(path)], subprocess.DEVNULL
    launcher = subprocess.Popen(argv, stdout=quiet, stderr=quiet, start_new_session=True)
    try:
        launcher.wait(_SECONDS)
    except subprocess.TimeoutExpired:
        os.killpg(launcher.pid, signal.SIGKILL)  # The work is done by its child.
        sys.exit(f"LibreOffice did not finish {path.name} in {_SECONDS} s. Make it smaller.")
    if not (made := scratch / kind / f"{path.stem}.{kind}").exists():
        sys.exit(f"LibreOffice cannot open {path.name}. It may be broken or encrypted.")
    return made


def read_sheets(path: Path) -> dict[str, tuple[str, Any]]:
    """Returns each sheet's member of the archive and its XML, by the sheet's name."""
    with zipfile.ZipFile(path) as archive:

        def parse(member: str) -> Any:
            return etree.fromstring(archive.read(member), _PARSER)

        targets = {r.get("Id"): r.get("Target") for r in parse("xl/_rels/workbook.xml.rels")}
        sheets = {}
        for sheet in parse("xl/workbook.xml").iter(f"{_MAIN}sheet"):
            member = posixpath.join("/xl", targets[sheet.get(_RELATION)]).lstrip("/")
            sheets[sheet.get("name")] = member, parse(member)
        return sheets


def write_copy(source: Path, sheets: dict[str, tuple[str, Any]], target: Path) -> None:
    changed = {member: etree.tostring(xml, encoding="UTF-8") for member, xml in sheets.values()}
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for member in old.infolist():
            new.writestr(member, changed.get(member.filename) or old.read(member))


def formula_cells(xml: Any) -> list[Any]:
    return [formula.getparent() for formula in xml.iterfind(f".//{_MAIN}c/{_MAIN}f")]


def recalculate(path: Path, scratch: Path, overwrite: bool) -> None:
    sheets = read_sheets(path)
    cells = [(name, cell) for name, (_, xml) in sheets.items() for cell in formula_cells(xml)]
    if not cells:
        print("The workbook has no formulas.")
        return
    results = calculated(path, scratch)
    stored, errors, differing = 0, [], []
    for name, cell in cells:
        place, formula = f"{name}!{cell.get('r')}", cell.find(f"{_MAIN}f")
        if (result := results.get((name, cell.get("r")))) is None:
            sys.exit(f"LibreOffice did not calculate {place}, so the file is unchanged.")
        old, new = cell.findtext(f"{_MAIN}v"), result.findtext(f"{_MAIN}v") or ""
        if (old or (old == "" and cell.get("t") == "str")) and not overwrite:
            if not is_same(old, new):
                differing.append(f"{place}: {old[:50]} is stored, and LibreOffice gets {new[:50]}")
            continue
        stored += 1
        etree.strip_elements(cell, f"{_MAIN}v")
        cell.set("t", result.get("t", "n"))
        formula.addnext(value := etree.Element(f"{_MAIN}v"))
        value.text = new
        text = formula.text or result.findtext(f"{_MAIN}f") or ""  # A shared one has no text.
        if fault := fault_in(text) or (result.get("t") == "e" and new):
            errors.append(f"{place}: {fault} from ={text[:200]}")
    if stored:
        if not path.stat().st_mode & 0o222:
            sys.exit(f"{path.name} is read-only and lacks results. Render a copy of it.")
        write_copy(path, sheets, filled := scratch / "filled.xlsx")
        replace_file(path, filled)
    print(f"Formulas calculated and stored: {stored:,}. With errors: {len(errors):,}.")
    if differing:
        errors = errors[: _MOST_ERRORS // 2]
        errors.append(f"Kept, though they differ: {len(differing):,}. If stale, pass --overwrite.")
    for line in [*errors, *differing][:_MOST_ERRORS]:
        print(line)


def calculated(path: Path, scratch: Path) -> dict[tuple[str, str], Any]:
    """Returns each formula's cell as LibreOffice calculates it, by sheet and address."""
    sheets = read_sheets(path)
    for _, xml in sheets.values():
        for cell in formula_cells(xml):  # It would trust a stored result.
            etree.strip_elements(cell, f"{_MAIN}v")
    write_copy(path, sheets, bare := scratch / path.name)
    return {
        (name, cell.get("r")): cell
        for name, (_, xml) in read_sheets(convert(bare, "xlsx", scratch)).items()
        for cell in formula_cells(xml)
    }


def is_same(old: str, new: str) -> bool:
    try:
        return math.isclose(float(old), float(new), abs_tol=1e-12)
    except ValueError:
        return old == new


def fault_in(formula: str) -> str:
    """Finds what LibreOffice passes over: it closes brackets, and IFERROR hides an unknown name."""
    bare = re.sub(r"\"[^\"]*\"|'[^']*'|\[[^\]]*\]", "", formula)
    if bare.count("(") != bare.count(")"):
        return "unmatched brackets"
    unknown = _TOO_NEW.search(bare)
    return f"a doubtful result, since {unknown[1]} may not calculate here," if unknown else ""


def replace_file(path: Path, content: Path) -> None:
    """Replaces a file in one step, so that a kill or a full disk leaves it whole."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".render-") as folder:
        beside = shutil.copyfile(content, Path(folder, path.name))
        shutil.copymode(path, beside)
        os.replace(beside, path)


def main(words: list[str]) -> None:
    arguments = [word for word in words if word != "--overwrite"]
    if len(arguments) not in (1, 2) or not (path := Path(arguments[0]).resolve()).is_file():
        sys.exit("Name one file that exists: a workbook, a report or a deck.")
    if arguments[1:] and not arguments[1].endswith(".pdf"):
        sys.exit("The second argument is the PDF to write, and must end in .pdf.")
    pdf = arguments[1] if arguments[1:] else Path(tempfile.mkdtemp(), f"{path.stem}.pdf")
    if path.suffix.lower() in (".xlsx", ".docx", ".pptx") and not zipfile.is_zipfile(path):
        sys.exit(f"{path.name} is broken or encrypted. Save it again, with no password.")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            if path.suffix.lower() == ".xlsx":
                recalculate(path, Path(scratch), overwrite=arguments != words)
            shutil.move(convert(path, "pdf", Path(scratch)), pdf)
        except (OSError, KeyError, zipfile.BadZipFile, etree.XMLSyntaxError) as error:
            sys.exit(f"Cannot render {path.name}: {error}")
    print(f"Rendered {pdf}")


if __name__ == "__main__":
    main(sys.argv[1:])
