"""Getting back any content of one file that a checkpoint, or git's index, once held."""

import os
from pathlib import Path
from typing import NamedTuple

from agent.errors import UsageError
from agent.workspace.checkpoints.store import CheckpointStore
from agent.workspace.git.real import RealRepository
from agent.workspace.git.record import GitRecord, RecordFile
from agent.workspace.git.repository import find_repository

ID_LENGTH = 10


class Version(NamedTuple):
    time: float
    blob: str
    size: int | None
    """None for a staged one."""
    record: GitRecord | None = None


def versions(store: CheckpointStore, path: Path) -> list[Version]:
    """Lists a file's saved versions, the latest first. The store must be locked."""
    if store.workspace not in path.parents:
        raise UsageError(
            f"{path} is not in {store.workspace}. Run this where the agent worked, or in the "
            "added folder that holds the file."
        )
    found: dict[str, Version] = {}
    if repository := find_repository(store.workspace):
        name = os.fsencode(path.relative_to(repository.root))
        for turn in store.turns:
            record = RecordFile(store.git_record(turn)).load()
            staged = (entry for entry in record.staged if entry.path == name)
            found |= {entry.blob: Version(entry.time, entry.blob, None, record) for entry in staged}
    if store.objects.exists():
        saved = store.objects.versions(os.fsencode(path.relative_to(store.workspace)))
        sizes = store.objects.sizes(saved)
        found |= {blob: Version(time, blob, sizes[blob]) for blob, time in saved.items()}
    if not found:
        raise UsageError(f"No checkpoint holds {path}. Name a file, from where the agent worked.")
    return sorted(found.values(), key=lambda version: version.time)[::-1]


def recover(store: CheckpointStore, path: Path, id: str) -> Path:
    """Writes that version beside the file, and returns its path. The store must be locked."""
    matching = [version for version in versions(store, path) if version.blob.startswith(id)]
    if len(matching) != 1 or not id:
        raise UsageError(f"{id!r} names no one version of {path}. Leave it out to list them.")
    (version,), repository = matching, find_repository(store.workspace)
    # The folder may be gone, or may have become a link to anywhere.
    folder = path.parent if path.parent.is_dir() and path.parent.resolve() == path.parent else None
    name = f"{path.stem}.{version.blob[:ID_LENGTH]}{path.suffix}"
    target = (folder or store.workspace) / name
    if os.path.lexists(target):
        raise UsageError(f"{target} exists already. Use it, or move it away.")
    try:
        with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            if version.record and repository:
                version.record.bring_back_objects(real := RealRepository(repository))
                file.write(real.git.run("cat-file", "blob", version.blob))
            else:
                store.objects.copy_to(version.blob, file)
    except BaseException:
        target.unlink(missing_ok=True)
        raise
    return target
