"""Rewrites a patch in git's binary form, which is ASCII whatever the files' encoding. It blocks."""

import os
import tempfile
from pathlib import Path

from agent.workspace.copies import copy_files
from agent.workspace.git.command import HostGit


def as_binary_patch(patch: bytes, workspace: Path, prefix: str) -> str:
    """The workspace must hold the code that the patch applies to, at `prefix` in its repository."""
    with tempfile.TemporaryDirectory() as folder:
        own, tree = Path(folder, "git"), Path(folder, "tree")
        tree.mkdir()
        git = HostGit(own, private=True, env={"GIT_WORK_TREE": str(tree)})
        (own / "info").mkdir(parents=True)
        git.run("init", "--quiet", "--template=")
        (own / "info/attributes").write_text("* binary -filter -ident !working-tree-encoding\n")

        def run(*arguments: str) -> bytes:
            return git.run("-C", str(tree), *arguments, stdin=patch)

        rows = os.fsdecode(run("apply", "--numstat", "-z", "-")).split("\0")[:-1]
        paths = [row.split("\t", 2)[2].removeprefix(prefix) for row in rows]
        copy_files(workspace, tree / prefix, paths)
        run("add", "--force", "--all")
        before = run("write-tree").decode().strip()
        run("apply", "--cached", "--whitespace=nowarn", "-")
        return run(
            "-c", "core.quotePath=true", "diff-index", "--cached", "--binary", before
        ).decode()
