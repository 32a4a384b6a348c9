"""`kimi-agent mcp add`, `add-json` and `remove`."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from agent.cli.output.terminal import Terminal
from agent.errors import UsageError

if TYPE_CHECKING:
    from agent.mcp.files.editing import ServerFile
    from agent.storage.paths import Home

_ScopeName = Literal["user", "local", "project"]
_Scope = Annotated[
    _ScopeName,
    typer.Option(
        "--scope",
        "-s",
        metavar="SCOPE",
        help="user: yours everywhere. local: yours here. project: in .mcp.json.",
    ),
]
_Name = Annotated[str, typer.Argument(help="The server's name.")]
_CONFINED = (
    "It uses a file of this folder, which the agent can change, so it runs in the sandbox. "
    'To run it on this machine, set "sandbox": false in its entry.'
)


class AddCommand(TyperCommand):
    """Without `--`, the program's words begin at the first option that is not ours."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [each for each in self.get_params(ctx) if each.param_type_name == "option"]
        is_flag = {name: getattr(each, "is_flag", False) for each in options for name in each.opts}
        words, is_value = 0, False
        for index, word in enumerate(args):
            if is_value:
                is_value = False
            elif word == "--":
                break
            elif not word.startswith("-"):
                words += 1
            elif (name := word.partition("=")[0]) in is_flag:
                is_value = word == name and not is_flag[name]
            elif words >= 2:
                return super().parse_args(ctx, [*args[:index], "--", *args[index:]])
        return super().parse_args(ctx, args)


def add(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME URL | NAME -- COMMAND", help="A name, and what it stands for."
        ),
    ] = None,
    scope: _Scope = "user",
    transport: Annotated[
        Literal["stdio", "http", "streamable-http", "sse"] | None,
        typer.Option(
            "--transport", "-t", metavar="KIND", help="stdio, http or sse. The target tells."
        ),
    ] = None,
    url: Annotated[str | None, typer.Option(hidden=True)] = None,
    env: Annotated[
        list[str] | None,
        typer.Option("--env", "-e", metavar="NAME[=VALUE]", help="A variable for the program."),
    ] = None,
    header: Annotated[
        list[str] | None,
        typer.Option("--header", "-H", metavar="'NAME: VALUE'", help="A header for the URL."),
    ] = None,
    auth: Annotated[
        Literal["oauth"] | None, typer.Option("--auth", "-a", help="It needs `mcp login`.")
    ] = None,
    client_id: Annotated[
        str | None, typer.Option(metavar="ID", help="An OAuth client that you registered.")
    ] = None,
    client_secret: Annotated[
        bool, typer.Option("--client-secret", help="Ask for that client's secret.")
    ] = False,
    callback_port: Annotated[
        int | None, typer.Option(metavar="PORT", help="Where a login returns to this machine.")
    ] = None,
    description: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Tells the model when to load it.")
    ] = None,
) -> None:
    """Add a server.

    Examples:
    kimi-agent mcp add docs https://example.com/mcp
    kimi-agent mcp add git -- uvx mcp-server-git
    kimi-agent mcp add --scope project db --env DB_URL -- python3 tools/db.py
    """
    from agent.mcp.files.adding import entry_from, with_whole_paths
    from agent.storage.paths import current_workspace

    name, entry = entry_from(
        [*(words or []), *filter(None, [url])], transport, env or [], header or []
    )
    given = {"clientId": client_id, "callbackPort": callback_port}
    if client_secret:
        secret = os.environ.get("MCP_CLIENT_SECRET")
        given["clientSecret"] = secret or typer.prompt("The client's secret", hide_input=True)
    if oauth := {key: value for key, value in given.items() if value}:
        entry["oauth"] = oauth
    if description:
        entry["description"] = description
    if scope != "project":
        entry = with_whole_paths(entry, current_workspace())
    _add(name, entry, scope, needs_login=bool(auth or oauth))


def add_json(
    name: _Name,
    entry: Annotated[str, typer.Argument(metavar="JSON", help="Its entry, as in mcp.json.")],
    scope: _Scope = "user",
) -> None:
    """Add a server from its entry in JSON.

    Examples:
    kimi-agent mcp add-json docs '{"url": "https://example.com/mcp"}'
    """
    from agent.mcp.config import table_of
    from agent.text.jsonc import JsonDocument

    given = JsonDocument("The entry", os.fsencode(entry)).value
    table = table_of(given)[1]
    if isinstance(table, dict) and len(table) == 1:  # A whole file was pasted.
        (given,) = table.values()
    _add(name, given, scope, needs_login=False)


def remove(
    name: _Name,
    scope: Annotated[
        _ScopeName | None, typer.Option("--scope", "-s", help="Needed if several have that name.")
    ] = None,
) -> None:
    """Remove a server, and forget its login.

    Examples:
    kimi-agent mcp remove docs
    """
    from agent.cli.manage.mcp.login import forget
    from agent.storage.paths import Home, current_workspace
    from agent.text.wording import shorten

    home, workspace, out = Home.locate(), current_workspace(), Terminal(sys.stdout)
    holders, unread = [], []
    for its_scope, path in _paths(home, workspace):
        try:
            if scope in (None, its_scope):
                file = _open(its_scope, path, workspace)
                holders += [(its_scope, file)] if file.entry(name) is not None else []
        except UsageError as error:
            unread.append(str(error))
    if not holders:
        missing = f"There is no MCP server {shorten(name, 60)!r}. `kimi-agent mcp` lists them."
        raise UsageError("\n".join([missing, *unread]))
    if len(scopes := dict(holders)) > 1:
        raise UsageError(f"{name} is in several files. Add --scope {' or --scope '.join(scopes)}.")
    for _, file in holders:
        entry = file.entry(name)
        with _keeping_trust(file, home, workspace):
            file.remove(name)
        out.line(f"Removed {name} from {file.path}.")
        if forget(name, entry, not file.is_projects, home, workspace):
            out.line("Its login is forgotten.")


def _add(name: str, entry: Any, scope: _ScopeName, needs_login: bool) -> None:
    from agent.mcp.files.adding import check_entry
    from agent.mcp.names import server_name
    from agent.storage.paths import Home, current_workspace

    home, workspace, out = Home.locate(), current_workspace(), Terminal(sys.stdout)
    check_entry(name, entry)
    is_confined = scope != "project" and "sandbox" not in entry and _uses_file_in(workspace, entry)
    if is_confined:
        entry = {**entry, "sandbox": True}
    file = _open(scope, next(p for s, p in _paths(home, workspace) if s == scope), workspace)
    with _keeping_trust(file, home, workspace) as is_trusted:
        file.add(name, entry)
    out.line(f"Added {name} to {file.path}.")
    if is_confined:
        out.line(_CONFINED)
    for note in _cautions(entry, file.is_projects):
        out.line(note, "yellow")
    if not is_trusted:
        out.line(
            "This folder is not trusted. Read its files, then run `kimi-agent trust`.", "yellow"
        )
    if needs_login:
        out.line(f"Next, log in: kimi-agent mcp login {server_name(name)}")
    else:
        out.line(f"Try it: kimi-agent mcp {server_name(name)}")


def _uses_file_in(workspace: Path, given: Any) -> bool:
    from agent.mcp.entry import parse_entry

    entry = parse_entry(given)
    paths = [Path(word) for word in (entry.command, *entry.args)] if entry and entry.command else []
    return any(path.is_relative_to(workspace) and os.path.isfile(path) for path in paths)


def _cautions(given: Any, is_projects: bool) -> Iterator[str]:
    from agent.mcp.access import keys_of
    from agent.mcp.entry import parse_entry

    if (entry := parse_entry(given)) is None:
        return
    if is_projects and any("${" not in key.value for key in keys_of(entry)):
        yield "That file is meant to be committed, and now holds a key. Write ${NAME} in its place."
    if entry.command and not (is_projects or entry.sandbox):
        yield "It runs on this machine, unconfined. With --scope project it runs in the sandbox."


def _paths(home: "Home", workspace: Path) -> list[tuple[str, Path]]:
    from agent.mcp.config import local_file
    from agent.workspace.project.mcp_files import NAMES
    from agent.workspace.worktrees.location import project_of

    own = [("user", home.mcp_file), ("local", local_file(home, workspace))]
    return own + [("project", project_of(workspace) / name) for name in NAMES]


def _open(scope: str, path: Path, workspace: Path) -> "ServerFile":
    from agent.mcp.files.editing import ServerFile
    from agent.workspace.worktrees.location import project_of

    return ServerFile(path, project_of(workspace) if scope == "project" else None)


@contextlib.contextmanager
def _keeping_trust(file: "ServerFile", home: "Home", workspace: Path) -> Iterator[bool]:
    """Trusts the user's own change, if all else was trusted. It gives whether that is so."""
    from agent.config.layers import project_request
    from agent.config.trust import load_decisions, save_decisions

    if not file.is_projects:
        yield True
        return
    decisions = load_decisions(home, workspace)
    was_trusted = project_request(home, workspace).digest in (None, decisions.trusted)
    yield was_trusted
    if was_trusted:
        decisions.trusted = project_request(home, workspace).digest
        save_decisions(home, workspace, decisions)
