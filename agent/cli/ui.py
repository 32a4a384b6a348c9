"""`kimi-agent` with no command."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent import __version__
from agent.cli import options
from agent.cli.groups import takes
from agent.cli.output.terminal import Terminal
from agent.cli.root import PICKS_SESSION, PROMPT
from agent.cli.verbose import holding_verbose_output, log_command
from agent.errors import UsageError
from agent.text.escaping import well_formed

if TYPE_CHECKING:
    from agent.storage.paths import Home


@takes(options.session_settings)
def ui(
    context: typer.Context,
    trust: options.Trust = False,
    continue_latest: options.Continue = False,
    resume: Annotated[
        str | None,
        typer.Option(
            "--resume",
            "-r",
            metavar="[ID]",
            help="Go on with that session, or pick one.",
            rich_help_panel="Session",
            show_default=False,
        ),
    ] = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    install_completion: Annotated[
        bool, typer.Option("--install-completion", help="Set up Tab completion for $SHELL.")
    ] = False,
    show_completion: Annotated[
        bool, typer.Option("--show-completion", help="Only print the script for that.")
    ] = False,
) -> None:
    if version:
        print(f"kimi-agent {__version__}")
        raise typer.Exit
    if install_completion or show_completion:
        from agent.cli.completion import install_script, show_script

        if install_completion:
            install_script()
        else:
            show_script()
        raise typer.Exit
    if command := context.invoked_subcommand:
        if any(context.params.values()) or PICKS_SESSION in context.meta:
            raise UsageError(f"Write the options after the command: kimi-agent {command} --…")
        return
    log_command(context.command_path)
    from agent.config.files import update_user_file
    from agent.config.layers import load_settings
    from agent.protocol.methods import Open
    from agent.session.options import SessionOptions
    from agent.session.worktree import closing_words, enter_worktree, stored_workspace
    from agent.storage.paths import Home, current_workspace
    from agent.storage.sessions import SessionStore

    home, workspace, flags = Home.locate(), current_workspace(), options.setting_flags(context)
    settings = load_settings(home, workspace, flags, trust=trust).settings
    notes: list[str] = []
    prompt, picks = context.meta.get(PROMPT), context.meta.get(PICKS_SESSION)
    if prompt is not None and not prompt.strip():
        raise UsageError('The prompt is empty. Leave it out, or give one: kimi-agent "Your task".')
    if picks:
        if continue_latest:
            raise UsageError("--continue and --resume each choose a session. Give only one.")
        folder = stored_workspace(home, workspace, settings.worktree, None)
        resume = _pick_session(home, folder, settings.theme)
    session = SessionOptions(workspace, flags, trust, resume, continue_latest)
    chosen = None
    if resume is not None or continue_latest:
        workspace = enter_worktree(session, home, notes.append).workspace
        chosen = SessionStore(home.sessions, workspace).choose(resume, continue_latest)
    _require_terminal()
    if not chosen:
        workspace = enter_worktree(session, home, notes.append).workspace
    from agent.tui.widgets.pictures import detect_graphics

    detect_graphics()
    from agent.tui.app import AgentApp

    wanted = Open(
        workspace=str(workspace),
        settings=flags,
        environment=dict(os.environ),
        trust=trust,
        resume=chosen.stem if chosen else None,
        offer_setup=True,
    )
    app = AgentApp(
        home,
        wanted,
        settings.theme,
        lambda name: update_user_file(home.settings_file, {"theme": name}),
        notes,
        well_formed(prompt or ""),
    )
    with holding_verbose_output():
        farewell = app.run()
    if farewell:
        Terminal(sys.stdout).line(farewell, "dim")
    if words := closing_words(workspace):
        Terminal(sys.stdout).line(words)
    raise typer.Exit(app.return_code or 0)


def _require_terminal() -> None:
    if (
        not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())
        or os.environ.get("TERM") == "dumb"
    ):
        raise UsageError('The UI needs a terminal. In a script, use: kimi-agent run "Your task".')


def _pick_session(home: "Home", workspace: Path, theme: str) -> str:
    """Asks before the daemon is reached, so that leaving the list starts nothing."""
    from msgspec.structs import asdict

    from agent.storage.catalogue import summaries

    if not (stored := summaries(home.sessions, workspace)):
        raise UsageError(f"There is no session to resume in {workspace}. Leave out --resume.")
    _require_terminal()
    from agent.tui.session_picker import SessionPicker

    picker = SessionPicker([asdict(summary) for summary in stored], theme)
    with holding_verbose_output():
        chosen = picker.run()
    if chosen is None:
        raise typer.Exit(picker.return_code or 0)
    return chosen
