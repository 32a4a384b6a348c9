import json

import nbformat
import pytest
from nbformat import v4

from agent.text.notebook import render

PICTURE = "iVBORw0KGgo" + "A" * 12_001


@pytest.fixture
def path(workspace):
    failure = v4.new_output(
        "error", ename="NameError", evalue="y", traceback=["\x1b[0;31mprint(y)\x1b[0m"]
    )
    plot = v4.new_output("display_data", {"image/png": PICTURE, "text/plain": "<Figure>"})
    cells = [
        v4.new_markdown_cell("# Größe"),
        v4.new_code_cell('x = "a"\nprint(y)', outputs=[failure], execution_count=1),
        v4.new_code_cell("plot(x)", outputs=[plot], execution_count=2, metadata={"tags": ["t"]}),
    ]
    nbformat.write(v4.new_notebook(cells=cells), workspace / "n.ipynb")
    return workspace / "n.ipynb"


def cells(path):
    notebook = json.loads(path.read_text())
    nbformat.validate(notebook)
    return notebook["cells"]


def test_cells_are_shown_with_outputs_and_no_base64(path):
    shown = render(path.read_text())
    assert shown.text.split("\n") == [
        *("# %% [cell 1] markdown", "# Größe"),
        *("# %% [cell 2] code", 'x = "a"', "print(y)", "# %% [output]", "print(y)"),
        *("# %% [cell 3] code", "plot(x)", "# %% [output]", "[picture 1]", ""),
    ]
    assert [picture[:4] for picture in shown.pictures] == [b"\x89PNG"]


def test_an_edit_changes_one_cell_and_clears_its_output(host_tools, path):
    before = cells(path)
    output = host_tools("edit", path="n.ipynb", old='"a"\nprint(y)', new='"b\\n"\nprint(x)')
    assert output.text == "Edited n.ipynb at line 4."
    changed = {"source": ['x = "b\\n"\n', "print(x)"], "outputs": [], "execution_count": None}
    assert cells(path) == [before[0], before[1] | changed, before[2]]


def test_cells_are_added_removed_and_converted(host_tools, path):
    before = cells(path)
    edits = [
        {"old": "# %% [cell 1] markdown\n# Größe\n", "new": ""},
        {"old": "[cell 2] code", "new": "[cell 2] markdown"},
        {"old": "# %% [cell 3]", "new": "# %% [cell] code\nimport os\n# %% [cell 3]"},
    ]
    assert not host_tools("edit", path="n.ipynb", edits=edits).is_error
    converted, added, kept = cells(path)
    assert (converted["id"], converted["cell_type"]) == (before[1]["id"], "markdown")
    assert (added["source"], kept) == (["import os"], before[2])


@pytest.mark.parametrize("indent", [None, 1, 2, "\t"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("escapes", [False, True])
def test_the_layout_stays(host_tools, path, indent, ending, escapes):
    separators = None if indent else (",", ":")
    notebook = json.loads(path.read_text())
    text = json.dumps(notebook, indent=indent, ensure_ascii=escapes, separators=separators)
    path.write_bytes(before := text.replace("\n", ending).encode())
    host_tools("edit", path="n.ipynb", old="# Gr", new="# Die Gr")
    assert path.read_bytes() == before.replace(b"# Gr", b"# Die Gr")


def test_metadata_is_edited_in_the_json(host_tools, path):
    assert not host_tools("edit", path="n.ipynb", old='"t"', new='"slow"').is_error
    assert cells(path)[2]["metadata"] == {"tags": ["slow"]}


def test_write_takes_cells(host_tools, path):
    host_tools("write", path="new.ipynb", content="# %% [cell] markdown\nHi\n# %% [cell] code\n1\n")
    assert [cell["source"] for cell in cells(path.with_name("new.ipynb"))] == [["Hi"], ["1"]]
    shown = render(path.read_text()).text
    assert "Nothing changed" in host_tools("write", path="n.ipynb", content=shown).text


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("edit", {"old": '"t"', "new": '"t'}),
        ("edit", {"old": "# %% [cell 1] markdown\n", "new": ""}),
        ("edit", {"old": "# %% [cell 3]", "new": "# %% [markdown]\nNotes\n# %% [cell 3]"}),
        ("edit", {"old": "# Größe\n", "new": "# Size"}),
        ("write", {"content": "# %% [cell 1] code\n1\n# %% [output]\nnew = 2\n"}),
        ("write", {"content": "print(1)"}),
        ("write", {"content": '{"cells": '}),
    ],
)
def test_what_would_break_it_is_refused(host_tools, path, tool, arguments):
    before = path.read_bytes()
    assert "would break n.ipynb" in host_tools(tool, path="n.ipynb", **arguments).text
    assert path.read_bytes() == before


def test_a_broken_notebook_can_be_mended(host_tools, path):
    path.write_text("<<<<<<< HEAD\n" + path.read_text())
    host_tools("edit", path="n.ipynb", old="<<<<<<< HEAD\n", new="")
    assert len(cells(path)) == 3


@pytest.mark.parametrize("word", ["code", "output", "cell", "2"])
def test_a_rename_leaves_the_headings_alone(host_tools, path, word):
    host_tools("edit", path="n.ipynb", old="Größe", new=word)
    before = cells(path)
    host_tools("edit", path="n.ipynb", old=word, new="1", all=True)
    assert cells(path) == [before[0] | {"source": ["# 1"]}, *before[1:]]


def test_text_after_an_output_joins_its_cell(host_tools, path):
    host_tools("edit", path="n.ipynb", old="# %% [cell 3] code\n", new="")
    assert [cell["source"] for cell in cells(path)[1:]] == [['x = "a"\n', "print(y)\n", "plot(x)"]]


def test_a_long_line_of_output_keeps_its_ends():
    output = v4.new_output("stream", text=str(list(range(1500))))
    text = render(nbformat.writes(v4.new_notebook(cells=[v4.new_code_cell(outputs=[output])]))).text
    assert "[0, 1, 2" in text and "1499]" in text and len(text) < 4200
