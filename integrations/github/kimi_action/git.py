"""Git in a repository of our own, so that no hook, filter or setting of the project's is obeyed."""

import base64
import os
import subprocess
import tempfile
from pathlib import Path

from kimi_action.runner import ActionError, given, repository_url
from kimi_action.task import Task

_IDENTITY = {"NAME": "kimi-agent", "EMAIL": "kimi-agent@localhost"}


class Scratch:
    def __init__(self, **variables: str) -> None:
        self.folder = Path(
            tempfile.mkdtemp(prefix="kimi-agent-git-", dir=os.environ["RUNNER_TEMP"])
        )
        self._environment = os.environ | {"GIT_LITERAL_PATHSPECS": "1", **variables}
        self.git("init", "--quiet", "--bare")

    def git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        done = subprocess.run(
            ["git", f"--git-dir={self.folder}", *arguments],
            cwd=self.folder,
            env=self._environment,
            input=stdin,
            capture_output=True,
        )
        if done.returncode:
            raise ActionError(f"git failed: {done.stderr.decode(errors='replace').strip()[-1000:]}")
        return done.stdout


def patch_of(root: Path, sha: str, paths: list[str]) -> bytes:
    """Returns how those paths differ from the commit. Ignored files stay out."""
    if not paths:
        return b""
    scratch = Scratch(GIT_ALTERNATE_OBJECT_DIRECTORIES=str(root / ".git/objects"))
    scratch.git("read-tree", sha)
    scratch.git(f"--work-tree={root}", "add", "--all")
    return scratch.git("diff-index", "--cached", "--patch", "--binary", sha, "--", *paths)


def push(task: Task, patch: bytes, message: str) -> str:
    """Commits the patch on the task's commit, with no checkout. Returns the new commit."""
    login = base64.b64encode(f"x-access-token:{given('token')}".encode()).decode()
    # With a fixed date, a job that is run again makes the same commit, and can go on from there.
    identity = _IDENTITY | {"DATE": f"@{task.time} +0000"}
    scratch = Scratch(
        GIT_TERMINAL_PROMPT="0",
        GIT_CONFIG_COUNT="1",
        GIT_CONFIG_KEY_0=f"http.{os.environ['GITHUB_SERVER_URL']}/.extraHeader",
        GIT_CONFIG_VALUE_0=f"Authorization: Basic {login}",
        **{f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in identity.items()},
    )
    remote = f"{repository_url()}.git"
    scratch.git("fetch", "--quiet", "--depth=1", remote, task.sha)
    scratch.git("read-tree", task.sha)
    scratch.git("apply", "--cached", "--whitespace=nowarn", stdin=patch)
    _refuse_what_ci_runs(scratch.git("diff-index", "--cached", "--raw", "-z", task.sha))
    tree = scratch.git("write-tree").decode().strip()
    made = scratch.git("commit-tree", "-p", task.sha, tree, stdin=message.encode())
    commit, ref = made.decode().strip(), f"refs/heads/{task.new_branch or task.branch}"
    # The lease holds the push to the very commit that was tested, or to a branch that is new.
    lease = f"--force-with-lease={ref}:{'' if task.new_branch else task.sha}"
    try:
        scratch.git("push", "--quiet", lease, remote, f"{commit}:{ref}")
    except ActionError as error:
        raise ActionError(
            f"The push was refused. If the branch has moved on, ask again. Otherwise check its "
            f"rules, and that the job has `contents: write`.\n{error}"
        ) from None
    return commit


def _refuse_what_ci_runs(changes: bytes) -> None:
    """A pushed workflow or action would run with the repository's secrets before anyone read it."""
    fields = changes.split(b"\0")
    for modes, path in zip(fields[0::2], fields[1::2], strict=False):
        is_submodule = b"160000" in modes[1:].split()[:2]
        if is_submodule or path.lower().split(b"/")[0] in (b".github", b".gitmodules"):
            raise ActionError(
                f"The patch changes {path.decode(errors='replace')}. A change to .github or to a "
                "submodule is never pushed. Read the patch in the run's artifact, and apply it."
            )
