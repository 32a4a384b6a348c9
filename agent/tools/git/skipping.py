"""Asks before a command goes without a hook, a filter or a signature that the user's git has."""

import asyncio
import re
import shlex
from collections.abc import Collection

from agent.sandbox.sandbox import Sandbox
from agent.text.wording import name_paths
from agent.tools.git.commands import COMMITTING, asks_for_signature, skips_hooks, skips_signature
from agent.tools.git.private import FilterFailure
from agent.tools.git.target import GitTarget
from agent.workspace.git.config import GitConfig
from agent.workspace.git.hooks import HOOKS_OF_COMMAND
from agent.workspace.git.signing import Signer
from agent.workspace.git.state import Rejected

_VERIFYING = {"pre-commit", "commit-msg", "pre-merge-commit", "pre-rebase"}
_NO_LFS = re.compile("'lfs' is not a git command|'git-lfs' was not found")
_NO_PROGRAM = re.compile(r"(:|`|command) not found|No module named|env: .*No such file")
_ENDING = ("--abort", "--quit")
_SIGNING_SETTINGS = r"(commit|tag)\.gpgsign|tag\.forcesignannotated|user\.signingkey|gpg\..*"


async def approve_missing_hooks(
    target: GitTarget, words: list[str], missing: set[str], hooks: set[str]
) -> None:
    """Asks about --no-verify, and about each of the user's `hooks` that the sandbox lacks."""
    due = set() if words[-1] in _ENDING else set(HOOKS_OF_COMMAND.get(words[0], ()))
    if skips_hooks(words):
        names = ", ".join(sorted(hooks & due & _VERIFYING))
        await target.approve(words, f"it skips the repository's hooks: {names}".rstrip(": "))
        due -= _VERIFYING
    for name in sorted(missing & due):
        reason = f"{_quoted(words)} would skip the {name} hook, which the sandbox cannot reach"
        await target.approve(["skip-hook", name], reason)


async def approve_skipped_filters(
    target: GitTarget, words: list[str], failures: list[FilterFailure], changed: Collection[str]
) -> bool:
    """Asks about each filter that failed on a path that changes. Returns whether there was one."""
    skipped: dict[str, set[str]] = {}
    for failure in failures:
        if not failure.path or failure.path in changed:
            skipped.setdefault(failure.name, set()).add(failure.path or "its files")
    for name, paths in skipped.items():
        reason = (
            f"{_quoted(words)} would skip the filter {name} for {name_paths(paths)}, since that "
            "fails in the sandbox"
        )
        await target.approve(["skip-filter", name], reason)
    return bool(skipped)


def explain_filters(sandbox: Sandbox, failures: list[FilterFailure], output: str) -> list[str]:
    """Returns the remedies for the filters that made a command fail."""
    hints = [f"The filter {f.name} failed in the sandbox." for f in failures if f.name != "lfs"]
    missing = [failure.is_missing for failure in failures if failure.name == "lfs"]
    if any(missing) or _NO_LFS.search(output):
        hints.append(sandbox.backend.missing_program("git-lfs"))
    elif missing or "smudge filter lfs failed" in output:
        hints.append("If a Git LFS file is not here, get it with lfs fetch REMOTE BRANCH.")
    return list(dict.fromkeys(hints))


def explain_hooks(words: list[str], hooks: set[str], output: str) -> list[str]:
    """Returns the remedy for a hook that seems to have failed for want of a program."""
    due = hooks & _VERIFYING & set(HOOKS_OF_COMMAND.get(words[0], ()))
    if not due or skips_hooks(words) or not _NO_PROGRAM.search(output):
        return []
    return [
        "Hooks run in the sandbox, which may lack a program that the user's machine has. Install "
        "it there, or pass --no-verify, which needs the user's approval."
    ]


async def signer_for(target: GitTarget, config: GitConfig, words: list[str]) -> Signer | None:
    """Returns what signs for a command, if the user's settings or their answer call for that."""
    if words[0] not in (*COMMITTING, "tag"):
        return None
    goes_on = words[-1] in (*_ENDING, "--continue")
    if words[0] == "merge" and config.is_on("merge.verifysignatures") and not goes_on:
        raise Rejected(
            "merge.verifySignatures is set, and the sandbox cannot check them. The user must merge"
        )
    kind = "tag" if words[0] == "tag" else "commit"
    is_set = config.is_on(f"{kind}.gpgsign")
    if kind == "tag":
        is_set = is_set or config.is_on("tag.forcesignannotated")
    if is_set and skips_signature(words):
        await target.approve(["skip-signing"], f"{_quoted(words)} would not be signed")
    if skips_signature(words) or not (is_set or asks_for_signature(words)):
        return None
    identity = await asyncio.to_thread(target.real.identity)
    signer = Signer(config, kind, identity)
    may_be_the_models = not target.is_the_users and config.set_by_repository(_SIGNING_SETTINGS)
    if may_be_the_models or not is_set:
        await target.approve(["sign"], f"{_quoted(words)} would sign with the user's key")
    return signer


def _quoted(words: list[str]) -> str:
    return f"`{shlex.join(words)[:200]}`"
