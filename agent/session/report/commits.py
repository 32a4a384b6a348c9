"""The commits that turns made, from the records that undo keeps."""

import logging
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from agent.protocol.report import ReportedCommit
from agent.workspace.checkpoints.store import CheckpointStore, SavedTurn
from agent.workspace.git.command import GitFailed, HostGit
from agent.workspace.git.record import RecordFile
from agent.workspace.git.repository import find_repository

logger = logging.getLogger(__name__)


def commits_of(
    store: CheckpointStore, turns: Sequence[SavedTurn]
) -> dict[str, list[ReportedCommit]]:
    """Returns each turn's commits, oldest first, by the turn's id."""
    made: dict[str, dict[str, str]] = {}
    pushed: set[str] = set()
    for turn in turns:
        whole = RecordFile(store.git_record(turn)).load()
        for folder, record in {"": whole, **whole.others}.items():
            pushed.update(record.pushed)
            if record.commits:
                made.setdefault(folder, {}).update(dict.fromkeys(record.commits, turn.id))
    by_turn: dict[str, list[ReportedCommit]] = {}
    for folder, owners in made.items():
        for commit in _described(store.workspace / folder, list(owners), pushed):
            by_turn.setdefault(owners[commit.id], []).append(commit)
    return by_turn


def _described(folder: Path, ids: list[str], pushed: set[str]) -> list[ReportedCommit]:
    unread = [ReportedCommit(id, "", id in pushed, dropped=False) for id in ids]
    if not (repository := find_repository(folder)):
        return unread
    git, wanted = HostGit(repository.git_folder), "".join(f"{id}\n" for id in ids).encode()
    listing = ("rev-list", "--ignore-missing", "--stdin")
    try:
        rows = git.run(*listing, "--no-walk", "--format=%s", stdin=wanted).split(b"\n")
        # The order of parents and children, which times within one second do not give.
        dropped = set(git.text(*listing, "--not", "--all", stdin=wanted).split())
        order = git.text(*listing, "--topo-order", f"-{10 * len(ids)}", stdin=wanted).split()
        unpushed = set(
            git.text(*listing, f"-{10 * len(ids)}", "--not", *pushed, stdin=wanted).split()
        )
    except GitFailed as error:
        logger.warning("Cannot read the session's commits: %s", error)
        return unread
    subjects = {
        heading.split()[-1].decode(): subject.decode(errors="replace")
        for heading, subject in pairwise(rows)
        if heading.startswith(b"commit ")
    }
    age = {id: place for place, id in enumerate(order)}
    return [
        ReportedCommit(
            id=id,
            subject=subjects.get(id, ""),
            pushed=id in age and id not in unpushed,
            dropped=id in dropped or id not in subjects,
        )
        for id in sorted(ids, key=lambda id: -age.get(id, len(age)))
    ]
