"""`kimi-agent mcp [NAME]`."""

import sys
from typing import Annotated

import typer

from agent.cli import options
from agent.cli.output.terminal import Terminal
from agent.cli.verbose import log_command

_STATES = {"needs_login": "needs a login", "failed": "failed"}


def check(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help="Only this server, with its tools.")] = None,
    sandbox: options.Sandbox = None,
    image: options.Image = None,
    env: options.Env = None,
    allow_hosts: options.AllowHosts = None,
    trust: options.Trust = False,
) -> None:
    """Check, add and remove MCP servers, and log in to them.

    With no command, it starts each server, and shows how it stands.
    It exits with 1 if any has a problem.
    """
    if context.invoked_subcommand:
        return
    log_command("kimi-agent mcp")
    import asyncio

    from agent.config.layers import load_settings
    from agent.core.runtime.mcp_check import check_servers
    from agent.protocol.events import Event, Notice, Progress
    from agent.storage.paths import Home, current_workspace
    from agent.text.wording import count

    home, workspace = Home.locate(), current_workspace()
    out, err = Terminal(sys.stdout), Terminal(sys.stderr)

    def emit(event: Event) -> None:
        if isinstance(event, Progress):
            err.progress(event.text, event.transient)
        elif isinstance(event, Notice):
            err.line(event.text, "yellow")

    loaded = load_settings(home, workspace, options.setting_flags(context), trust=trust)
    for notice in loaded.notices:
        emit(Notice(notice))
    checked, problems = asyncio.run(check_servers(loaded, home, workspace, name, emit))
    err.end_line()
    for server in checked:
        offered = {"tool": server.tools, "prompt": server.prompts, "resource": server.resources}
        counts = [
            count(len(each), kind) for kind, each in offered.items() if each or kind == "tool"
        ]
        state = _STATES.get(server.state) or ", ".join(["ready", *counts])
        out.line(f"{server.name}: {state}", "red" if server.problem else "green")
        out.line(f"  {server.target} ({server.where})")
        out.line(f"  {server.origin}", "dim")
        for line in server.problem.splitlines():
            out.line(f"  {line}")
        for line in server.left_out:
            out.line(f"  {line}", "yellow")
        if name:
            for item, purpose in (server.tools | server.prompts | server.resources).items():
                out.line(f"  {item}  {purpose}")
    for problem in problems:
        out.line(problem, "red")
    if not (checked or problems):
        out.line("There are no MCP servers. Add one with `kimi-agent mcp add`.")
    if problems or any(server.problem for server in checked):
        raise typer.Exit(1)
