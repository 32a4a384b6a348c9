"""`kimi-agent undo`, `redo`, `diff` and `recover`."""

import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.options import InWorktree
from agent.cli.output.terminal import Terminal, send
from agent.errors import UsageError
from agent.text.wording import count, name_paths

if TYPE_CHECKING:
    from agent.session.undo import UndoHistory, UndoRequest

Session = Annotated[
    str | None, typer.Option(metavar="ID", help="That session's last turn, not the folder's.")
]
Force = Annotated[
    bool, typer.Option("--force", help="Overwrite others' changes; they are saved first.")
]
SkipConflicts = Annotated[
    bool, typer.Option("--skip-conflicts", help="Leave the files that others have changed.")
]
FilesOnly = Annotated[bool, typer.Option("--files-only", help="Leave the conversation as it is.")]


def undo(
    session: Session = None,
    worktree: InWorktree = None,
    force: Force = False,
    skip_conflicts: SkipConflicts = False,
    files_only: FilesOnly = False,
    git: Annotated[
        bool, typer.Option("--git", help="Also take back its commits and branch moves.")
    ] = False,
    list_turns: Annotated[
        bool, typer.Option("--list", help="Only show how far back undo goes.")
    ] = False,
) -> None:
    """Take back the last turn: its changes to files, git's index and stash, and the conversation.

    Examples:
    kimi-agent undo --files-only
    kimi-agent undo --list
    """
    from agent.session.undo import UndoRequest

    if list_turns:
        _list(_history(session, worktree))
    else:
        _move(
            _history(session, worktree), UndoRequest(True, force, skip_conflicts, files_only, git)
        )


def redo(
    session: Session = None,
    worktree: InWorktree = None,
    force: Force = False,
    skip_conflicts: SkipConflicts = False,
    files_only: FilesOnly = False,
) -> None:
    """Bring back what the last undo took."""
    from agent.session.undo import UndoRequest

    _move(_history(session, worktree), UndoRequest(False, force, skip_conflicts, files_only))


def diff(
    session: Session = None,
    worktree: InWorktree = None,
    whole_session: Annotated[
        bool, typer.Option("--all", help="All the turns of its session that are not undone.")
    ] = False,
) -> None:
    """Show what the last turn changed. Piped, it is a patch that `git apply` takes.

    Examples:
    kimi-agent diff > turn.patch
    kimi-agent diff --all
    """
    from agent.session.changes import difference
    from agent.workspace.checkpoints.plan import unsaved

    history = _history(session, worktree)
    found = difference(history, whole_session)
    changes, patch, too_large = found.changes, found.patch, found.too_large
    out, notes = Terminal(sys.stdout), Terminal(sys.stderr)
    if not sys.stdout.isatty():
        send(sys.stdout, patch)
    elif patch:
        out.diff(patch.decode(errors="replace").removesuffix("\n"))
    if found.put_back:
        notes.line(f"note: left out, since you put them back: {name_paths(found.put_back)}")
    elif not changes:
        scope = "in this session." if whole_session else f"for: {found.prompt}"
        notes.line(f"No file was changed {scope}")
        if not whole_session and difference(history, whole_session=True).changes:
            chosen = f" --session {session}" if session else ""
            chosen += f" --worktree {worktree}" if worktree else ""
            notes.line(f"Earlier turns did change files: see `kimi-agent diff --all{chosen}`.")
    for path, (old, new) in changes.items():
        if old and new and old.kind == new.kind and (old.mode ^ new.mode) & ~0o111:
            notes.line(
                f"note: mode {old.mode:o} became {new.mode:o}: {os.fsdecode(path)}", "yellow"
            )
    if not sys.stdout.isatty() and any(path.startswith(b"../") for path in changes):
        notes.line("note: it changes another folder too, so `git apply` needs --unsafe-paths.")
    if too_large:
        notes.line(f"note: also changed, but too large to show: {name_paths(too_large)}", "yellow")
    if left := unsaved(changes):
        notes.line(f"note: also changed, but not saved: {name_paths(left)}", "yellow")


def recover(
    file: Annotated[Path, typer.Argument(help="A file of this folder. It may be gone.")],
    version: Annotated[
        str | None, typer.Argument(help="One from the list.", show_default=False)
    ] = None,
    worktree: InWorktree = None,
) -> None:
    """List the saved versions of a file, or write one of them beside it.

    Example:
    kimi-agent recover cart.py
    """
    from agent.session import recovery

    store, out = _history(None, worktree).store, Terminal(sys.stdout)
    path = Path(os.path.normpath(store.workspace / file))
    with store.locked("recover the file"):
        if version is not None:
            written = recovery.recover(store, path, version)
            out.line(f"Wrote {written.relative_to(store.workspace)}.")
            return
        for found in recovery.versions(store, path):
            size = "staged in git" if found.size is None else count(found.size, "byte")
            out.line(f"{found.blob[: recovery.ID_LENGTH]}  {_when(found.time)}  {size}")
    Terminal(sys.stderr).line("Give a version after the file's name to get it back.", "dim")


def _history(session: str | None, worktree: str | None) -> "UndoHistory":
    from agent.session.undo import UndoHistory
    from agent.session.worktree import stored_workspace
    from agent.storage.paths import Home, current_workspace

    home = Home.locate()
    workspace = stored_workspace(home, current_workspace(), worktree, session)
    return UndoHistory(home, workspace, session)


def _move(history: "UndoHistory", move: "UndoRequest") -> None:
    from agent.workspace.checkpoints.timeline import SomebodyElsesChange
    from agent.workspace.worktrees.location import worktree_at

    if move.force and move.skip_conflicts:
        raise UsageError("--force overwrites what --skip-conflicts leaves. Give only one.")
    out = Terminal(sys.stdout)
    try:
        moved = history.move(move)
    except SomebodyElsesChange as conflict:
        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            raise
        out.line(conflict.summary, "yellow")
        out.line(
            "[l]eave those and do the rest, [o]verwrite them (they are saved first), or [s]top?"
        )
        answer = sys.stdin.readline().strip().lower()
        if answer not in ("l", "leave", "o", "overwrite"):
            out.line("Nothing was changed.")
            raise typer.Exit(conflict.exit_code) from None
        moved = history.move(replace(move, force=answer[0] == "o", skip_conflicts=answer[0] == "l"))
    out.line(f"{'Undid' if move.undo else 'Redid'}: {moved.turn.prompt}", "bold")
    for line in moved.files() or ["No file needed to change."]:
        out.line(f"  {line}")
    for note in moved.notes():
        out.line(f"note: {note}", "yellow")
    if move.undo:
        worktree = worktree_at(history.store.workspace)
        where = f" --worktree {worktree.name}" if worktree else ""
        out.line(f"`kimi-agent redo{where}` brings it back. {moved.reach}", "dim")


def _list(history: "UndoHistory") -> None:
    turns, dropped = history.turns()
    out = Terminal(sys.stdout)
    for turn in reversed(turns):
        state = ""
        if turn.undone:
            state = "(undone) "
        elif turn.is_open:
            state = "(running, or killed) "
        out.line(f"{_when(turn.began):<16}  {turn.session}  {state}{turn.prompt}")
    done = sum(not turn.undone for turn in turns)
    older = f" {count(dropped, 'older turn')} had to make room." if dropped else ""
    out.line(f"Undo goes back {count(done, 'turn')}.{older}", "dim")


def _when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment)) if moment else "earlier"
