"""`kimi-agent` with no command."""

import os
import sys
from typing import Annotated

import typer

from agent import __version__
from agent.cli import options
from agent.cli.groups import takes
from agent.cli.output.terminal import Terminal
from agent.cli.verbose import holding_verbose_output, log_command
from agent.errors import UsageError


@takes(options.session_settings)
def ui(
    context: typer.Context,
    trust: options.Trust = False,
    continue_latest: options.Continue = False,
    resume: options.Resume = None,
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
        if any(context.params.values()):
            raise UsageError(f"Write the options after the command: kimi-agent {command} --…")
        return
    log_command(context.command_path)
    from agent.config.files import update_user_file
    from agent.config.layers import load_settings
    from agent.protocol.methods import Open
    from agent.session.options import SessionOptions
    from agent.session.worktree import closing_words, enter_worktree
    from agent.storage.paths import Home, current_workspace
    from agent.storage.sessions import SessionStore

    home, workspace, flags = Home.locate(), current_workspace(), options.setting_flags(context)
    settings = load_settings(home, workspace, flags, trust=trust).settings
    notes: list[str] = []
    session = SessionOptions(workspace, flags, trust, resume, continue_latest)
    chosen = None
    if resume is not None or continue_latest:
        workspace = enter_worktree(session, home, notes.append).workspace
        chosen = SessionStore(home.sessions, workspace).choose(resume, continue_latest)
    if (
        not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())
        or os.environ.get("TERM") == "dumb"
    ):
        raise UsageError('The UI needs a terminal. In a script, use: kimi-agent run "Your task".')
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
    )
    with holding_verbose_output():
        farewell = app.run()
    if farewell:
        Terminal(sys.stdout).line(farewell, "dim")
    if words := closing_words(workspace):
        Terminal(sys.stdout).line(words)
    raise typer.Exit(app.return_code or 0)
