"""`kimi-agent trust`."""

import json
import sys
from typing import Annotated

import typer

from agent.cli.terminal import Terminal


def trust(
    revoke: Annotated[
        bool, typer.Option("--revoke", help="Forget the trust, and the approved hosts.")
    ] = False,
) -> None:
    """Obey this folder's settings, MCP servers, Dockerfile and dev container, until they change."""
    from msgspec import to_builtins

    from agent.config.layers import project_request
    from agent.mcp.config import project_servers
    from agent.paths import Home, current_workspace
    from agent.project.memory import load_decisions, save_decisions

    home, workspace, out = Home.locate(), current_workspace(), Terminal(sys.stdout)
    decisions = load_decisions(home, workspace)
    if revoke:
        decisions.trusted, decisions.hosts = None, []
        save_decisions(home, workspace, decisions)
        out.line(f"{workspace} is not trusted, and has no approved hosts.")
        return
    request = project_request(home, workspace)
    if request.digest is None:
        out.line(
            "This folder has no settings, MCP servers, Dockerfile or dev container, "
            "so it needs no trust."
        )
        return
    decisions.trusted = request.digest
    save_decisions(home, workspace, decisions)
    out.line(f"Trusted, until they change, in {workspace}:", "bold")
    for name, entry in request.entries.items():
        out.line(f"  {name} = {json.dumps(entry.value, ensure_ascii=False, default=to_builtins)}")
    for name, _ in request.source.files:
        out.line(f"  {name}")
    for file in request.mcp_files:
        out.line(f"  {file[0]}")
        found = project_servers(workspace, [file])
        for server in found.servers.values():
            out.line(f"    {server.name}: {server.entry.target}")
        for problem in found.problems:
            out.line(f"    {problem}", "yellow")
    out.line("`kimi-agent trust --revoke` takes that back.", "dim")
