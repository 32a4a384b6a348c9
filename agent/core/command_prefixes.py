"""Which first words of a command the user is offered to allow for good."""

import os
import re
from collections.abc import Sequence

_RUNS_ANY_CODE = {
    *("sh", "bash", "zsh", "dash", "fish", "eval", "exec", "source", ".", "command", "builtin"),
    *("sudo", "doas", "su", "env", "time", "timeout", "nice", "nohup", "setsid", "stdbuf", "watch"),
    *("xargs", "parallel", "find", "fd", "awk", "gawk", "sed", "trap", "alias", "export", "hash"),
    *("if", "then", "else", "elif", "for", "while", "until", "do", "case", "coproc", "!", "{"),
    *("busybox", "flock", "script", "strace", "gdb", "tmux", "screen", "xvfb-run", "vi", "vim"),
    *("ksh", "csh", "tcsh", "pwsh", "function", "select"),
    # These can set a variable, such as PATH, for the commands that follow.
    *("printf", "read", "readarray", "mapfile", "declare", "typeset", "readonly", "let", "getopts"),
}
_DESTROYS_OR_SENDS = {
    *("rm", "rmdir", "unlink", "mv", "cp", "ln", "dd", "tee", "shred", "truncate", "tar"),
    *("chmod", "chown", "kill", "pkill", "killall", "curl", "wget", "ssh", "scp", "rsync", "nc"),
    *("psql", "mysql", "sqlite3", "redis-cli"),
}
_NEEDS_NEXT_WORD = {
    *("python", "node", "deno", "bun", "ruby", "perl", "php", "lua", "java", "rscript"),
    *("pypy", "ipython", "tsx", "ts-node", "julia", "pipx", "pipenv", "pixi", "mamba", "mise"),
    *("npm", "pnpm", "yarn", "pip", "uv", "poetry", "pdm", "hatch", "conda", "bundle", "gem"),
    *("cargo", "go", "dotnet", "mvn", "mvnw", "gradle", "gradlew", "make", "just", "composer"),
    *("git", "gh", "glab", "docker", "podman", "kubectl", "helm", "terraform", "systemctl"),
    *("aws", "gcloud", "az", "apt", "apt-get", "brew"),
}
_LAUNCHERS = {"npx", "uvx", "bunx", "pnpx"}
_BEFORE_COMMAND = {"-m", "run", "exec", "dlx", "x"}
_NAMES_A_CONTAINER_FIRST = {"docker", "podman", "kubectl"}
_BEFORE_SUBCOMMAND = {"compose", "pip", "tool", "stash", "remote", "submodule", "worktree"}
_GROUPS_SUBCOMMANDS = {"gh", "glab", "aws", "gcloud", "az"}
_DISCARDS_OR_CONFIGURES = {"reset", "clean", "checkout", "restore", "rm", "config", "push", "eval"}


def command_prefix(words: Sequence[str]) -> tuple[str, ...] | None:
    """Returns the words that say what a command does, such as `npm run test`.

    It returns None if the rest of the words could make it do anything, or do harm.
    """
    if not words or words[0].startswith("-"):
        return None
    first, *rest = words
    program = re.sub(r"(?<=[a-z])[\d.]+$", "", os.path.basename(first).lower())
    if {program, first} & (_RUNS_ANY_CODE | _DESTROYS_OR_SENDS):
        return None
    if re.match(r"\w+=", first) or program in _LAUNCHERS:
        return _followed(words, 1)
    if program not in _NEEDS_NEXT_WORD:
        return (first,)
    if not rest or rest[0] in _DISCARDS_OR_CONFIGURES:
        return None
    if rest[0] in _BEFORE_COMMAND:
        return None if program in _NAMES_A_CONTAINER_FIRST else _followed(words, 2)
    length = 3 if rest[0] in _BEFORE_SUBCOMMAND or program in _GROUPS_SUBCOMMANDS else 2
    prefix = tuple(words[:length])
    is_open = len(prefix) < length or prefix[-1] in _BEFORE_COMMAND
    return None if is_open or any(word.startswith("-") for word in prefix) else prefix


def _followed(words: Sequence[str], count: int) -> tuple[str, ...] | None:
    """Returns the first words, and the prefix of the command that they start."""
    inner = command_prefix(words[count:])
    return (*words[:count], *inner) if inner else None
