"""Lets `edit` and `write` change a notebook by its cells, and keeps them from breaking one."""

from agent.text import notebook
from agent.tools.base import ToolError


def editable(path: str, text: str, old: str) -> str:
    """Returns the text in which `old` is looked for.

    That is a notebook's cells, unless `old` is plainly from its JSON, as `search` shows it.
    """
    if not (path.endswith(notebook.SUFFIX) and notebook.is_notebook(text)):
        return text
    cells = notebook.render(text, outputs=False).text
    return text if old not in cells and old in text and '"' in old else cells


def stored(path: str, before: str, after: str) -> str:
    """Returns what to save. A notebook that is broken already is plain text, to be mended."""
    if not path.endswith(notebook.SUFFIX) or (before and not notebook.is_notebook(before)):
        return after
    try:
        if not after.lstrip().startswith("{"):
            return notebook.with_cells(before, after)
        notebook.render(after)
        return after
    except notebook.NotebookError as error:
        raise ToolError(f"Not changed, since that would break {path}: {error}.") from None
