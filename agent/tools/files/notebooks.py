"""Lets `edit` and `write` change a notebook by its cells, and keeps them from breaking one."""

from agent.text import notebook
from agent.tools.base import ToolError
from agent.tools.files.replace import Replaced, replace_text

_PRIVATE_USE = 0xF0000
_HIDDEN = {code: _PRIVATE_USE + code for code in range(32, 127)}
_REVEALED = {hidden: code for code, hidden in _HIDDEN.items()}


def replace_in_cells(script: str, old: str, new: str, everywhere: bool) -> Replaced:
    """Keeps an `old` such as "code" or "1" from matching in the cells' headings."""
    if "[cell" in old or "%% [" in old:
        return replace_text(script, old, new, everywhere)
    hidden = notebook.HEADING.sub(lambda heading: heading[0].translate(_HIDDEN), script)
    try:
        replaced = replace_text(hidden, old, new, everywhere)
    except ToolError as error:
        raise ToolError(str(error).translate(_REVEALED)) from None
    return replaced._replace(text=replaced.text.translate(_REVEALED))


def editable(path: str, text: str, old: str) -> str:
    """Returns the text in which `old` is looked for.

    That is a notebook's cells, unless `old` is plainly from its JSON, as `search` shows it.
    """
    if not (path.endswith(notebook.SUFFIX) and notebook.is_notebook(text)):
        return text
    cells = notebook.render(text, outputs=False).text
    return text if old not in cells and old in text and '"' in old else cells


def stored(path: str, before: str, after: str, *, outputs: bool) -> str:
    """Returns what to save. A notebook that is broken already is plain text, to be mended."""
    if not path.endswith(notebook.SUFFIX) or (before and not notebook.is_notebook(before)):
        return after
    try:
        if not after.lstrip().startswith("{"):
            return notebook.with_cells(before, after, outputs=outputs)
        notebook.render(after)
        return after
    except notebook.NotebookError as error:
        raise ToolError(f"Not changed, since that would break {path}: {error}.") from None
