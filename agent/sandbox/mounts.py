"""Which host paths an isolated sandbox sees. Each is mounted at its own path."""

from pathlib import Path
from typing import Literal, NamedTuple

from agent.sandbox.spec import SandboxSpec
from agent.workspace.repository import find_repository, inherited_files, submodule_markers


class Mount(NamedTuple):
    path: Path
    access: Literal["write", "read", "hidden"]


def plan_mounts(spec: SandboxSpec) -> list[Mount]:
    """Parents come before their children."""
    workspace = spec.workspace
    metadata = {workspace / ".git", *submodule_markers(workspace)}
    if repository := find_repository(workspace):
        metadata |= {repository.root / ".git", repository.common_folder}
    for name in (".gitignore", ".gitattributes"):
        metadata.update(inherited_files(workspace, name))
    mounts = {workspace: Mount(workspace, "read" if spec.read_only else "write")}
    for path in metadata:
        # A mount follows symbolic links, and the workspace may aim one anywhere.
        if path.exists() and path.resolve() == path:
            mounts[path] = Mount(path, "read")
    for path in spec.hidden_folders():
        if path.is_dir():
            mounts[path] = Mount(path, "hidden")
    # A mount point cannot be renamed, but its parent can: pin those too.
    for path in list(mounts):
        for parent in path.parents:
            if parent.is_relative_to(workspace):
                mounts.setdefault(parent, Mount(parent, mounts[workspace].access))
    return sorted(mounts.values())
