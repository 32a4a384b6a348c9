"""`kimi-agent undo`, `redo` and `diff`."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.terminal import Terminal, send
from agent.text import name_paths

if TYPE_CHECKING:
    from agent.checkpoints.entries import Change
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
    """Take back the last turn: its file changes and its part of the conversation."""
    moved = _rewinder(session).move(True, force, files_only)
    _show(moved, "Undid")
    Terminal(sys.stdout).line("`kimi-agent redo` brings it back; `undo` again goes further.", "dim")


def redo(session: Session = None, force: Force = False, files_only: FilesOnly = False) -> None:
    """Bring back what the last undo took."""
    _show(_rewinder(session).move(False, force, files_only), "Redid")


def diff(session: Session = None) -> None:
    """Show what the last turn changed. Piped, it is a patch that `git apply` takes."""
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
    out, turn = Terminal(sys.stdout), moved.turn
    out.line(f"{verb}: {turn.prompt}", "bold")
    for path, change in moved.changes.items():
        out.line(f"  {_describe(change, os.fsdecode(path))}")
    if not moved.changes:
        out.line("  No file needed to change.")
    notes = [
        moved.left and f"The turn changed these too, but they stay: {name_paths(moved.left)}.",
        moved.unwatched and f"Checkpoints do not cover {name_paths(moved.unwatched)}.",
        turn.killed and "The turn was cut short, so the list may hold edits made since.",
        turn.git_moved and "The turn also moved git's HEAD, which stays: see `git reflog`.",
    ]
    for note in filter(None, notes):
        out.line(f"note: {note}", "yellow")


def _describe(change: "Change", path: str) -> str:
    entry = change.new or change.old
    slash = "/" if entry and entry.kind == "folder" else ""
    return f"{'restored' if change.new else 'removed':<9}{path}{slash}".replace("\n", "\\n")
