"""Handing a text to the user's own editor."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from textual.app import App, SuspendNotSupported

from agent.text.decoding import decode


def edit_in_editor(app: App[Any], text: str, file_name: str) -> str | None:
    """Returns the edited text. If there is none, the user has been told why."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, file_name)
        path.write_text(text and f"{text}\n", "utf-8", "replace")
        try:
            with app.suspend():
                problem = _run(editor, path)
        except SuspendNotSupported:
            problem = "This terminal cannot be handed to an editor."
        if not problem and (edited := decode(path.read_bytes())):
            return edited.text.replace("\r\n", "\n").removesuffix("\n")
    app.notify(problem or "The editor saved no text.", severity="warning", markup=False)
    return None


def _run(editor: str, path: Path) -> str | None:
    try:
        code = subprocess.call([*shlex.split(editor), str(path)])
    except (OSError, ValueError) as error:
        return f"Cannot start the editor {editor!r}: {error}. Set EDITOR."
    return None if code == 0 and path.exists() else "The editor failed, so the draft is unchanged."
