"""Lets the host's git talk to remotes, with the user's credentials."""

import os
import re
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from agent.workspace.git.command import HostGit
from agent.workspace.git.config import GitConfig
from agent.workspace.git.state import Rejected

_TIMEOUT_SECONDS = 600
_PROTOCOLS = {"GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file"}
_RUNS_A_PROGRAM = (
    r"core\.(sshcommand|askpass|gitproxy|alternaterefscommand)|credential\..*helper"
    r"|remote\..*\.(receivepack|uploadpack|vcs)|lfs\..*(customtransfer|extension|transferagent).*"
    r"|hook\..*"
)
# Any other setting could send the user's credentials astray, or make git read or write a file.
_HARMLESS = (
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode"
    r"|symlinks|worktree|autocrlf|eol|hookspath)|remote\..+\.(url|pushurl|fetch|tagopt|gh-resolved)"
    r"|(branch|user|submodule|pull|merge|rebase|commit|tag|filter)\..*|push\.default|gpg\.format"
    r"|extensions\.objectformat|lfs\.(repositoryformatversion|.+\.access|.+\.locksverify)"
)


def check_settings(config: GitConfig, is_the_users: bool) -> None:
    """Raises Rejected if the repository's own settings would choose what the host does.

    More is refused in a repository that the model may have made.
    """
    if own := config.set_by_repository(_RUNS_A_PROGRAM):
        raise Rejected(f"the repository sets {own}, a program for the host. The user must do this")
    if not is_the_users and (own := config.set_by_repository(f"(?!({_HARMLESS})$).*")):
        raise Rejected(f"that repository sets {without_credentials(own)}. The user must do this")


def local_path(url: str, base: Path) -> Path | None:
    """Returns the folder that a URL names, or None if it is on the network."""
    if url.startswith("file://"):
        return Path("/", unquote(url.removeprefix("file://").partition("/")[2]))
    return None if re.match(r"[^/]+:", url) else base / os.path.expanduser(url)


def check_url(url: str, base: Path, writable: Iterable[Path]) -> None:
    """Raises Rejected if a remote lies in, or is reached through, what the sandbox can write."""
    path = local_path(url, base)
    if path is None:
        return
    # A relative path begins in the workspace, which leaving it at once makes harmless.
    steps = [step for step in (path, *path.parents) if step.name != ".."]
    if path.is_relative_to(base):
        steps = [step for step in steps if base in step.parents]
    ends = [Path(os.path.realpath(path)), *(_real_place(step) for step in steps)]
    if any(end.is_relative_to(folder) for folder in writable for end in ends):
        raise Rejected(
            "that remote lies in the workspace, so the host would obey its hooks and settings"
        )


def _real_place(path: Path) -> Path:
    return Path(os.path.realpath(path.parent), path.name)


async def talk(git: HostGit, folder: Path, *arguments: str) -> tuple[bool, str]:
    """Runs a command that reaches a remote. Returns whether it worked, and what git said."""
    return await _talk(replace(git, env=_PROTOCOLS), folder, arguments, b"")


async def talk_lfs(git: HostGit, *arguments: str, stdin: bytes = b"") -> tuple[bool, str]:
    """Runs git-lfs in an empty working tree, where it finds no `.lfsconfig` to obey."""
    if git.attempt("lfs", "version")[0]:
        raise Rejected("this needs git-lfs on the user's machine. They must install it")
    with tempfile.TemporaryDirectory() as empty:
        os.chmod(empty, 0o755)
        git = replace(git, env={**_PROTOCOLS, "GIT_WORK_TREE": empty})
        return await _talk(git, Path(empty), ("lfs", *arguments), stdin)


async def _talk(
    git: HostGit, folder: Path, arguments: Iterable[str], stdin: bytes
) -> tuple[bool, str]:
    status, output, errors = await git.attempt_interruptibly(
        "-C", str(folder), *arguments, stdin=stdin, timeout=_TIMEOUT_SECONDS
    )
    return status == 0, without_credentials(os.fsdecode(output) + errors).rstrip()


def without_credentials(text: str) -> str:
    return re.sub(r"://[^/\s]+@", "://", text)
