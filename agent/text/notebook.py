"""A Jupyter notebook as a script of its cells, and the way back."""

import base64
import json
import re
import uuid
from typing import Any, NamedTuple

import msgspec

from agent.text.wording import shorten

SUFFIX = ".ipynb"
NEW_CELL = "# %% [cell] code"
_OUTPUT = "# %% [output]"
_LIKE_A_HEADING = re.compile(r"(?m)^(?:# %% \[.*|.+# %% \[(?:cell|output).*)")
HEADING = re.compile(r"^# %% \[(?:output\]|cell(?: (\d+))?\] (code|markdown|raw))$\n?", re.M)
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_INLINE_DATA = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{100,}")
_PICTURES = ("image/png", "image/jpeg", "image/gif")
_LONGEST_OUTPUT = 4000

_Lines = str | list[str]


class NotebookError(ValueError):
    pass


class _Output(msgspec.Struct):
    text: _Lines = ""
    data: dict[str, Any] = {}
    ename: str = ""
    evalue: str = ""
    traceback: list[str] = []


class _Cell(msgspec.Struct):
    cell_type: str
    source: _Lines
    outputs: list[_Output] = []


class _Notebook(msgspec.Struct):
    cells: list[_Cell]
    nbformat: int


class Rendered(NamedTuple):
    text: str
    pictures: list[bytes]


def render(text: str, *, outputs: bool = True) -> Rendered:
    """Shows the cells. Without `outputs` those lines are blank, so that the numbering stays.

    Raises NotebookError if the text is no notebook.
    """
    lines: list[str] = []
    pictures: list[bytes] = []
    for number, cell in enumerate(_cells(text), 1):
        lines += [f"# %% [cell {number}] {cell.cell_type}", _joined(cell.source)]
        if shown := "\n".join(_show(output, pictures) for output in cell.outputs):
            lines += [_OUTPUT, shown if outputs else "\n" * shown.count("\n")]
    return Rendered("".join(f"{line}\n" for line in lines), pictures)


def is_notebook(text: str) -> bool:
    try:
        _cells(text)
    except NotebookError:
        return False
    return True


def with_cells(text: str, script: str, *, outputs: bool) -> str:
    """Returns the notebook with the script's cells. An empty text stands for a new notebook.

    A numbered cell keeps its id and metadata, and its outputs while its source is the same.
    `outputs` says whether the script was rendered with them.
    """
    notebook = json.loads(text) if text else _new_notebook()
    unused = dict(enumerate(notebook["cells"], 1))
    if any(HEADING.search(_joined(cell["source"])) for cell in unused.values()):
        raise NotebookError("a line inside a cell looks like a cell's heading. Use shell")
    shown = set(render(text, outputs=outputs).text.split("\n")) if text else set()
    has_ids = notebook.get("nbformat_minor", 0) >= 5
    notebook["cells"] = [
        _changed(unused.pop(number, None) or _new_cell(has_ids), kind, source)
        for number, kind, source in _parse(script, shown, outputs)
    ]
    return _written_like(text, notebook)


def _parse(script: str, shown: set[str], outputs: bool) -> list[tuple[int, str, str]]:
    """Returns each cell's number, kind and source. No new line of the script is dropped."""
    for line in _LIKE_A_HEADING.findall(script):
        if line not in shown and not HEADING.match(line):
            raise NotebookError(f"`{shorten(line, 60)}` is no heading like `{NEW_CELL}`")
    before, *parts = HEADING.split(script)
    cells: list[tuple[int, str, str]] = []
    sections = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    for number, kind, body in [("", "", before), *sections]:
        if kind:
            cells.append((int(number or 0), kind, body))
        elif not body.strip() or (outputs and cells and shown.issuperset(body.split("\n"))):
            continue
        elif cells and not outputs:  # It was put after the cell's output, which is blank here.
            cells[-1] = (*cells[-1][:2], cells[-1][2] + body.lstrip("\n"))
        else:
            raise NotebookError(f"new text must follow a line such as `{NEW_CELL}`")
    return cells


def _cells(text: str) -> list[_Cell]:
    try:
        # Not msgspec's parser, which refuses the NaN that Python writes into outputs.
        return msgspec.convert(json.loads(text), _Notebook).cells
    except (ValueError, RecursionError) as error:
        raise NotebookError(
            f"it is no notebook of version 4 ({shorten(str(error), 150)})"
        ) from None


def _joined(lines: Any) -> str:
    return "".join(map(str, lines)) if isinstance(lines, list) else str(lines)


def _show(output: _Output, pictures: list[bytes]) -> str:
    for kind in output.data.keys() & _PICTURES:
        try:
            pictures.append(base64.b64decode(_joined(output.data[kind])))
        except ValueError:
            return f"[a broken {kind}]"
        return f"[picture {len(pictures)}]"
    kinds = [kind for kind in ("text/markdown", "text/plain", "text/html") if kind in output.data]
    if kinds:
        text = _joined(output.data[kinds[0]])
    elif output.ename:
        text = "\n".join(output.traceback) or f"{output.ename}: {output.evalue}"
    else:
        text = f"[{', '.join(output.data)}]" if output.data else _joined(output.text)
    text = _INLINE_DATA.sub("…", _COLOURS.sub("", text))
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.rstrip().split("\n")]
    if len(text := "\n".join(lines)) <= _LONGEST_OUTPUT:
        return text
    half = _LONGEST_OUTPUT // 2
    # Between words, so that no key is cut in two before it is masked.
    start, end = text[:half].rsplit(None, 1)[:-1], text[-half:].split(None, 1)[1:]
    left_out = len(text) - sum(map(len, (*start, *end)))
    return "\n".join([*start, f"[{left_out:,} characters left out]", *end])


def _new_notebook() -> dict[str, Any]:
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    return {"cells": [], "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 5}


def _new_cell(has_id: bool) -> dict[str, Any]:
    cell: dict[str, Any] = {"cell_type": "", "metadata": {}, "source": []}
    return cell | {"id": uuid.uuid4().hex[:8]} if has_id else cell


def _changed(cell: dict[str, Any], kind: str, source: str) -> dict[str, Any]:
    source = source.removesuffix("\n")
    if (cell["cell_type"], _joined(cell["source"])) == (kind, source):
        return cell
    lines = source if isinstance(cell["source"], str) else re.findall(r"[^\n]*\n|[^\n]+", source)
    new = cell | {"cell_type": kind, "source": lines, "execution_count": None, "outputs": []}
    unfit = {"attachments"} if kind == "code" else {"execution_count", "outputs"}
    names = new if cell["cell_type"] == kind else sorted(new)
    return {name: new[name] for name in names if name not in unfit}


def _written_like(text: str, notebook: dict[str, Any]) -> str:
    """Keeps the layout, since each editor has its own, and another would change every line."""
    text = text or '{\n "": ""\n}\n'
    indent = re.match(r"\{\r?\n([ \t]*)", text)
    written = json.dumps(
        notebook,
        indent=indent[1] if indent else None,
        separators=(",", ": ") if indent else (",", ":"),
        ensure_ascii=text.isascii() and bool(re.search(r"(?<!\\)\\u(?!00[0-7])", text)),
    )
    return written.replace("\n", "\r\n" if "\r\n" in text else "\n") + text[len(text.rstrip()) :]
