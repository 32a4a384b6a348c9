"""`kimi-agent acp`."""

from typing import Annotated

import typer

from agent.cli import options
from agent.cli.groups import takes
from agent.cli.manage.login import login


@takes(options.session_settings)
def acp(
    context: typer.Context,
    trust: options.Trust = False,
    log_in: Annotated[
        bool, typer.Option("--login", help="Only ask for a key, as an editor's log-in does.")
    ] = False,
) -> None:
    """Serve an editor over the Agent Client Protocol, on stdin and stdout."""
    options.refuse_worktree(context, "the editor chooses the folder. Open the worktree there.")
    if log_in:
        return login(context)
    from agent.acp.stdio import check_started_by_editor

    check_started_by_editor()
    from agent.acp.server import serve
    from agent.cli.interruption import run_interruptibly
    from agent.storage.paths import Home

    # A wrong option is reported when a session opens, where the editor's user can see it.
    return run_interruptibly(serve(Home.locate(), options.setting_flags(context), trust))
