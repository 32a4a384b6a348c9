"""`kimi-agent undo`, `redo` and `diff`."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.terminal import Terminal, send
from agent.text import name_paths

if TYPE_CHECKING:
    from agent.checkpoints.timeline import Moved
    from agent.core.rewind import Rewinder

Session = Annotated[
    str | None, typer.Option(metavar="ID", help="That session's last turn, not the folder's.")
]
Force = Annotated[
    bool, typer.Option("--force", help="Overwrite later edits; they are saved first.")
]
FilesOnly = Annotated[bool, typer.Option("--files-only", help="Leave the conversation as it is.")]


def undo(session: Session = None, force: Force = False, files_only: FilesOnly = False) -> None:
    """Take back the last turn: its file changes and its part of the conversation.

    Example:
    kimi-agent undo --files-only
    """
    moved = _rewinder(session).move(True, force, files_only)
    _show(moved, "Undid")
    Terminal(sys.stdout).line("`kimi-agent redo` brings it back; `undo` again goes further.", "dim")


def redo(session: Session = None, force: Force = False, files_only: FilesOnly = False) -> None:
    """Bring back what the last undo took."""
    _show(_rewinder(session).move(False, force, files_only), "Redid")


def diff(session: Session = None) -> None:
    """Show what the last turn changed. Piped, it is a patch that `git apply` takes.

    Example:
    kimi-agent diff > turn.patch
    """
    from agent.checkpoints.timeline import unsaved

    turn, changes, patch = _rewinder(session).diff()
    out, notes = Terminal(sys.stdout), Terminal(sys.stderr)
    if not sys.stdout.isatty():
        send(sys.stdout, patch)
    elif patch:
        out.diff(patch.decode(errors="replace").removesuffix("\n"))
    if not changes:
        notes.line(f"No file was changed for: {turn.prompt}")
    for path, (old, new) in changes.items():
        if old and new and old.kind == new.kind and (old.mode ^ new.mode) & ~0o111:
            notes.line(
                f"note: mode {old.mode:o} became {new.mode:o}: {os.fsdecode(path)}", "yellow"
            )
    if left := unsaved(changes):
        notes.line(f"note: also changed, but not saved: {name_paths(left)}", "yellow")


def _rewinder(session: str | None) -> "Rewinder":
    from agent.core.rewind import Rewinder
    from agent.paths import Home, current_workspace

    return Rewinder(Home.locate(), current_workspace(), session)


def _show(moved: "Moved", verb: str) -> None:
    out = Terminal(sys.stdout)
    out.line(f"{verb}: {moved.turn.prompt}", "bold")
    for line in moved.files() or ["No file needed to change."]:
        out.line(f"  {line}")
    for note in moved.notes():
        out.line(f"note: {note}", "yellow")
