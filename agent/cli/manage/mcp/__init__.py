"""`kimi-agent mcp`, which is both a command and a group."""

from typing import Any

import typer
from typer.core import TyperGroup

from agent.cli.manage.mcp import check, edit, login

# Other agents' words for our commands. With no name after it, such a word is a server's name.
_SYNONYMS = {"get": [], "test": [], "auth": ["login"], "reset-auth": ["logout"]}
_HAS_COMMAND = "mcp.has_command"


class McpGroup(TyperGroup):
    """Takes its first word as a command if there is one of that name, and else as a server."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        start = 1 if args[:1] == ["--verbose"] else 0
        first, rest = args[start : start + 1], args[start + 1 :]
        if first == ["list"]:
            first = []
        elif rest and not rest[0].startswith("-"):
            first = _SYNONYMS.get(first[0], first)
        ctx.meta[_HAS_COMMAND] = bool(first) and first[0] in self.commands
        ctx.allow_interspersed_args = not ctx.meta[_HAS_COMMAND]
        return super().parse_args(ctx, [*args[:start], *first, *rest])

    def get_params(self, ctx: Any) -> list[Any]:
        params = super().get_params(ctx)
        if ctx.meta.get(_HAS_COMMAND):
            return [each for each in params if each.param_type_name != "argument"]
        return params

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if name := ctx.params.get("name"):  # Two words, so the first was meant as a command.
            args = [name, *args]
        return super().resolve_command(ctx, args)


app = typer.Typer(cls=McpGroup, subcommand_metavar="| COMMAND")
app.callback(invoke_without_command=True)(check.check)
app.command(cls=edit.AddCommand)(edit.add)
app.command()(edit.add_json)
app.command()(edit.remove)
app.command()(login.login)
app.command()(login.logout)
