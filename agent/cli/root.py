"""Reads the words of `kimi-agent` that Typer cannot: a prompt, and `--resume` without an id."""

import difflib
import re
from typing import Any

from agent.cli.verbose import RootCommand

# The keys in a context's `meta`.
PROMPT, PICKS_SESSION = "prompt", "picks_session"
_RESUME = ("--resume", "-r")
_COMMANDS_ELSEWHERE = ("help", "version", "resume", "update", "upgrade", "logout", "status", "-")


class Program(RootCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        rest = list(args)
        options = self._take_options(ctx, rest)
        if len(rest) == 2 and rest[0] == "--" and rest[1] not in self.commands:
            ctx.meta[PROMPT], rest = rest[1], []
        elif rest and rest[0] != "--" and not self._looks_like_a_command(rest[0]):
            after = rest[1:]
            more_options = self._take_options(ctx, after)
            if not after:
                ctx.meta[PROMPT], rest = rest[0], more_options
        return super().parse_args(ctx, [*options, *rest])

    def _take_options(self, ctx: Any, words: list[str]) -> list[str]:
        """Removes the options from the start of a list, and returns those that Typer can read."""
        valued = (each for each in self.params if not getattr(each, "is_flag", False))
        takes_value = {name for each in valued for name in each.opts}
        options = []
        while words and words[0].startswith("-") and words[0] not in ("-", "--"):
            option = words.pop(0)
            if option in _RESUME and (not words or words[0].startswith("-")):
                ctx.meta[PICKS_SESSION] = True
            elif option in takes_value and words:
                options += [option, words.pop(0)]
            else:
                options.append(option)
        return options

    def _looks_like_a_command(self, word: str) -> bool:
        """A slip of the finger must not be sent to the model, at the user's cost."""
        is_one_word = re.fullmatch("[A-Za-z0-9-]+", word)
        is_close = is_one_word and difflib.get_close_matches(word.lower(), self.commands)
        return bool(is_close) or word in _COMMANDS_ELSEWHERE
