"""What the tests of the git tool share, besides their fixtures."""

from tests.harness import git, write_files


def answering(answer, asked):
    async def approver(request):
        asked.append(request)
        return answer

    return approver


def add_program(path, script):
    write_files(path.parent, {path.name: f"#!/bin/sh\n{script}\n"})
    path.chmod(0o755)


def add_hook(workspace, name, script):
    add_program(workspace / ".git/hooks" / name, script)


def commit_files(folder, files, message="Change"):
    write_files(folder, files)
    git(folder, "add", "--", *files)
    git(folder, "commit", "-m", message)
    return git(folder, "rev-parse", "HEAD").strip()
