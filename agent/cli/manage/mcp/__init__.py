"""`kimi-agent mcp`, which is both a command and a group."""

from typing import Any

import typer
from typer.core import TyperGroup

from agent.cli.manage.mcp import check, edit, login

# Other agents' words for our commands. With no name after it, such a word is a server's name.
_SYNONYMS = {"get": [], "test": [], "auth": ["login"], "reset-auth": ["logout"]}


class McpGroup(TyperGroup):
    """Takes its first word as a command if there is one of that name, and else as a server."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        start = 1 if args[:1] == ["--verbose"] else 0
        first, rest = "".join(args[start : start + 1]), args[start + 1 :]
        if first in self.commands:
            return self._parse_command(ctx, args)
        if first in _SYNONYMS and rest and not rest[0].startswith("-"):
            if _SYNONYMS[first]:
                return self._parse_command(ctx, [*args[:start], *_SYNONYMS[first], *rest])
            args = [*args[:start], *rest]
        elif first == "list":
            args = [*args[:start], *rest]
        ctx.allow_interspersed_args = True
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if name := ctx.params.get("name"):  # Two words, so the first was meant as a command.
            args = [name, *args]
        return super().resolve_command(ctx, args)

    def _parse_command(self, ctx: Any, args: list[str]) -> list[str]:
        own = self.params
        self.params = [each for each in own if each.param_type_name != "argument"]
        try:
            return super().parse_args(ctx, args)
        finally:
            self.params = own


app = typer.Typer(cls=McpGroup, subcommand_metavar="| COMMAND")
app.callback(invoke_without_command=True)(check.check)
app.command(cls=edit.AddCommand)(edit.add)
app.command()(edit.add_json)
app.command()(edit.remove)
app.command()(login.login)
app.command()(login.logout)
