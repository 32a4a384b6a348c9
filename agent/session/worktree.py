"""Moves a session or a command to the worktree that it names."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from agent.config.layers import load_settings
from agent.errors import UsageError
from agent.session.options import SessionOptions
from agent.storage.paths import Home, folder_key, remove_tree
from agent.storage.sessions import SessionStore
from agent.text.escaping import well_formed
from agent.workspace.worktrees.location import Worktree, project_of, worktree_at, worktrees_of

_NO_SANDBOX = (
    "With no sandbox, an editable install in your active environment still imports the "
    "checkout's code. Use the worktree's own `.venv`, or set PYTHONPATH with --env."
)


def enter_worktree(
    options: SessionOptions, home: Home, tell: Callable[[str], None]
) -> SessionOptions:
    """Returns the options with the workspace that the session will have. It may make a worktree."""
    workspace, flag = options.workspace, options.flags.get("worktree")
    settings = load_settings(home, workspace, options.flags, trust=options.trust).settings
    if options.resume is not None or options.continue_latest or not settings.worktree:
        by_session = options.resume is not None and not flag
        name = None if by_session else settings.worktree
        return replace(options, workspace=stored_workspace(home, workspace, name, options.resume))
    # The UI starts through this module, and must not wait for these.
    from agent.core.rules import secret_patterns
    from agent.sandbox.setup.unreviewed import UnreviewedChanges
    from agent.workspace.worktrees import lifecycle

    worktree = lifecycle.named_worktree(project_of(workspace), settings.worktree)
    if not worktree.exists:
        lifecycle.add_worktree(worktree)
    is_new = not lifecycle.is_filled(worktree)
    # What an agent committed in the checkout must not reach set-up by this way.
    unreviewed = UnreviewedChanges(home, worktree.workspace)
    if is_new or not unreviewed.is_kept:
        unreviewed.inherit(UnreviewedChanges(home, worktree.project))
    if is_new:
        # A dropped worktree of this name leaves its set-up behind.
        remove_tree(home.environments / folder_key(worktree.workspace))
        notes = lifecycle.fill_worktree(worktree, secret_patterns(settings, worktree.project))
        if settings.sandbox == "none" and {"VIRTUAL_ENV", "CONDA_PREFIX"} & os.environ.keys():
            notes.append(_NO_SANDBOX)
        for note in notes:
            tell(well_formed(note))
    return replace(options, workspace=_workspace_in(worktree))


def stored_workspace(home: Home, workspace: Path, name: str | None, session: str | None) -> Path:
    """Returns the workspace in the worktree of that name, or else in that of the session."""
    if name is not None:
        from agent.workspace.worktrees.lifecycle import named_worktree

        worktree = named_worktree(project_of(workspace), name)
        if not worktree.exists:
            others = ", ".join(other.name for other in worktrees_of(worktree.project)) or "none"
            raise UsageError(f"There is no worktree {name} yet. This checkout has: {others}.")
        return _workspace_in(worktree)
    if session is not None and (worktrees := worktrees_of(project_of(workspace))):
        filed_under = SessionStore(home.sessions, workspace).find(session).parent.name
        for worktree in worktrees:
            if folder_key(worktree.workspace) == filed_under:
                return _workspace_in(worktree)
    return workspace


def closing_words(workspace: Path) -> str | None:
    """Says how to merge or drop the worktree, if the workspace is in one."""
    if worktree := worktree_at(workspace):
        from agent.workspace.worktrees.lifecycle import how_to_finish

        return well_formed(how_to_finish(worktree))
    return None


def _workspace_in(worktree: Worktree) -> Path:
    workspace = worktree.workspace
    if not workspace.is_dir() or os.path.realpath(workspace) != str(workspace):
        raise UsageError(
            f"The worktree {worktree.name} has no folder {worktree.below}. Start in "
            f"{worktree.checkout}, or choose another name."
        )
    return workspace
