"""`kimi-agent trust`."""

import sys
from typing import Annotated

import typer

from agent.cli.output.terminal import Terminal


def trust(
    revoke: Annotated[
        bool, typer.Option("--revoke", help="Forget the trust, and all that you approved here.")
    ] = False,
) -> None:
    """Obey this folder's settings, MCP servers, Dockerfile and dev container, until they change.

    It also lets set-up run what an agent has changed here so far, with the network.
    """
    from agent.config.trust import Decisions, load_decisions, save_decisions
    from agent.core.runtime.setup_questions import describe_trust, trust_project
    from agent.sandbox.setup.unreviewed import UnreviewedChanges
    from agent.storage.paths import Home, current_workspace
    from agent.text.wording import name_paths

    home, workspace, out = Home.locate(), current_workspace(), Terminal(sys.stdout)
    if revoke:
        decisions = load_decisions(home, workspace)
        save_decisions(home, workspace, Decisions(decisions.version, decisions.workspace))
        out.line(f"{workspace} is not trusted, and all that you approved there is forgotten.")
        return
    lines, unreviewed = describe_trust(home, workspace), UnreviewedChanges(home, workspace)
    changed = unreviewed.paths()
    unreviewed.agree()
    trust_project(home, workspace)
    if changed:
        out.line(f"Set-up may now run an agent's changes to {name_paths(changed)}.")
    if lines:
        out.line(f"Trusted, until they change, in {workspace}:", "bold")
        for line in lines:
            out.line(f"  {line}")
        out.line("`kimi-agent trust --revoke` takes that back.", "dim")
    elif not changed:
        out.line(
            "This folder has no settings, MCP servers, Dockerfile or dev container, "
            "so it needs no trust."
        )
