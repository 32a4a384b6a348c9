"""Splitting a shell script into its simple commands, without running it."""

import os
import re
import shlex

_OPERATORS = ";&|\n()`<>"
_WRAPPERS = (
    *("sudo", "env", "command", "exec", "time", "nice", "nohup", "xargs", "!", "{"),
    *("if", "then", "else", "elif", "do", "while", "until"),
)
_WORD = r"""(?:[^\s'"\\;&|<>()#]|\\[^\n]|'[^']*'|"(?:[^"\\]|\\[^\n])*")+"""
_PLAIN_TOKEN = re.compile(
    r"[ \t]+[12]?>(?:&[12]| ?/dev/null)(?=$|[ \t\n;&|])"  # These redirections write no file.
    rf"|(?P<word>{_WORD})|(?P<operator>[;&|\n])|[ \t]+(?:\\\n)?|(?P<other>.)",
    re.DOTALL,
)


def plain_commands(script: str) -> list[tuple[str, ...]] | None:
    """Splits a script into its commands, as bash would. The words keep their quotes.

    It returns None if the script may do more than its words show: by a variable, a substitution, a
    redirection or a subshell. Bash expands a `$` even within quotes, in an array's index.
    """
    if "$" in script or "`" in script:
        return None
    commands: list[list[str]] = [[]]
    for token in _PLAIN_TOKEN.finditer(script):
        if token["other"]:
            return None
        if token["operator"]:
            commands.append([])
        elif token["word"]:
            commands[-1].append(token["word"])
    return [tuple(words) for words in commands if words]


def split_commands(script: str) -> list[list[str]]:
    lexer = shlex.shlex(script, posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        tokens = list(lexer)
    except ValueError:  # An unclosed quote.
        tokens = re.findall(r"[;&|\n()`<>]|[^\s;&|()`<>]+", script)
    commands: list[list[str]] = [[]]
    for token in tokens:
        if token and not token.strip(_OPERATORS):
            commands.append([])
        else:
            commands[-1].append(token)
    return list(filter(None, commands))


def unwrapped(words: list[str]) -> list[str]:
    while words[1:] and (words[0] in _WRAPPERS or re.match(r"\w+=", words[0])):
        words = words[1:]
    return [os.path.basename(words[0]), *words[1:]]


def script_commands(script: str) -> list[list[str]]:
    """Splits a script that may have comments and continued lines into its commands."""
    return split_commands(
        re.sub(r"(?m)(^|\s)#(\s.*|!.*|)$|^\s*#.*$", "", script.replace("\\\n", " "))
    )
