"""Takes back, or brings back, what a turn did to the user's repository. All of it blocks."""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from agent.errors import UsageError
from agent.text.wording import count, name_paths
from agent.workspace.checkpoints.timeline import Conflict
from agent.workspace.git.command import GitFailed
from agent.workspace.git.operation import OperationFiles, kind_of, rebase_fact
from agent.workspace.git.real import RealRepository
from agent.workspace.git.record import RecordFile
from agent.workspace.git.state import Stash, State
from agent.workspace.git.update import Update
from agent.workspace.owner import other_owner


class _Holder(NamedTuple):
    """Something that keeps a commit reachable."""

    label: str
    commit: str
    is_remote: bool = False


class GitUndo:
    """The undo or redo of one turn's git work.

    Making one changes nothing, and raises Conflict if the branches cannot be moved.
    """

    def __init__(
        self,
        real: RealRepository,
        file: RecordFile,
        *,
        undo: bool,
        with_refs: bool,
        pushed: Collection[str],
    ) -> None:
        """`pushed` holds what any turn has pushed."""
        self._real, self._file, self._undo = real, file, undo
        self._verb = "undo" if undo else "redo"
        self._record = record = file.load()
        self._target = 0 if undo else 1
        self._now, self._index = real.state(), real.index()
        stopped_here = self._now.operation and self._now.operation in (record.operation or ())
        if stopped_here and not record.refs:  # A rebase moves HEAD, and no branch until it ends.
            with_refs = True
        self._with_refs = record.moved_refs and (with_refs if undo else record.refs_undone)
        self.lines: list[str] = []
        self._paths = record.index.keys() - self._committed_since()
        self.conflicts = {
            path: "Staged since"
            for path in self._paths
            if self._index.get(path, []) not in record.index[path]
        }
        is_the_users = self._now.operation and not (stopped_here or self._ran_within_operation())
        if is_the_users and (record.index or record.operation or self._with_refs):
            raise self._refusal("you have a merge or rebase under way", "Finish or abort it first")
        if self._with_refs:
            self._check_refs(pushed)

    @property
    def leaves_refs(self) -> bool:
        return self._undo and self._record.moved_refs and not self._with_refs

    def apply_refs_only(self) -> None:
        self._paths.clear()
        self.apply(skip_conflicts=False)

    def apply(self, skip_conflicts: bool) -> None:
        real, record, now = self._real, self._record, self._now
        paths = self._paths - self.conflicts.keys() if skip_conflicts else self._paths
        wanted = {path: record.index[path][self._target] for path in sorted(paths)}
        index = {path: rows for path, rows in wanted.items() if rows != self._index.get(path, [])}
        replaced = {path: self._index.get(path, []) for path in index}
        update = Update(now, self._wanted_state(), index, replaced)
        for path, rows in replaced.items():  # So that the reverse brings back what was forced.
            record.index[path] = (index[path], rows) if self._undo else (rows, index[path])
        try:
            record.bring_back_objects(real)
            if not update.is_empty:
                record.keep_what_is_lost(real, update)
                self._file.save(record)
                update.apply(real, f"kimi-agent: {self._verb}")
        except GitFailed as error:
            raise UsageError(
                f"Cannot {self._verb}, and nothing was changed: {str(error).splitlines()[0]}\n"
                "If another git is running, wait for it. Then try again."
            ) from None
        record.refs_undone = self._undo and self._with_refs
        self._file.save(record)
        self.lines = _describe(update)

    def _ran_within_operation(self) -> bool:
        """Whether the turn only worked on the conflicts of the operation that is under way."""
        return self._record.within == self._now.operation and not self._with_refs

    def _committed_since(self) -> set[bytes]:
        """Returns the paths that somebody has committed since the turn.

        Restoring these in the index would stage a revert of somebody's commit.
        """
        then, now = self._record.last_commit, self._now.commit
        if not (self._undo and now and self._record.index) or then == now:
            return set()
        if then and not self._real.contains(now, then):
            return set()
        old, new = self._real.blobs_in(then) if then else {}, self._real.blobs_in(now)
        staged = {path: rows[0].split()[1] for path, rows in self._index.items()}
        return {p for p in self._record.index if old.get(p) != new.get(p) == staged.get(p)}

    def _wanted_state(self) -> State:
        record, now = self._record, self._now
        coming, going = record.stashes_taken, record.stashes_made
        if self._undo:
            coming = coming[::-1]
        else:
            coming, going = going, coming
        stash: Stash = [entry for entry in now.stash if entry not in [row[1] for row in going]]
        for older, entry in coming:
            if entry not in stash:
                stash.insert(max(0, len(stash) - older), entry)
        if not self._with_refs:
            head, operation = self._operation_without_refs()
            return State(head, now.refs, stash, operation)
        refs = now.refs | {name: sides[self._target] for name, sides in record.refs.items()}
        head = record.head[self._target] if record.head else now.head
        operation = record.operation[self._target] if record.operation else now.operation
        return State(head, {name: id for name, id in refs.items() if id}, stash, operation)

    def _operation_without_refs(self) -> tuple[str, OperationFiles]:
        """Returns HEAD and the operation, for when the turn's commits stay."""
        record, now = self._record, self._now
        if not record.operation:
            return now.head, now.operation
        before, after = record.operation
        if not self._undo:
            is_rebase = rebase_fact(after, "onto")
            head = record.last_commit if is_rebase and record.last_commit else now.head
            stands_there = head == record.last_commit or now.commit == record.last_commit
            return head, after if stands_there else now.operation
        if not record.moved_refs and now.commit == record.last_commit:
            return now.head, before
        branch = rebase_fact(now.operation, "head-name")
        return branch if branch in now.refs else now.head, {}

    def _check_refs(self, pushed: Collection[str]) -> None:
        real, record, now = self._real, self._record, self._now
        moved = [name for name, sides in record.refs.items() if now.refs.get(name) not in sides]
        rebased = rebase_fact(record.within, "head-name")
        if record.head and now.head not in (*record.head, rebased):
            moved.append("HEAD")
        if moved:
            raise self._refusal(f"{_short(moved)} has moved since")
        wanted = self._wanted_state()
        if busy := real.branches_in_other_worktrees() & {*record.refs, wanted.head}:
            raise self._refusal(f"{_short(busy)} is checked out in another worktree")
        if not wanted.commit and set(real.commits_in([now.commit], [])) - set(record.commits):
            raise self._refusal(f"you are on {_short([now.head])}", "Switch to another branch")
        if not self._undo:
            return
        if names := [name for name in record.refs if self._was_pushed(name, pushed)]:
            raise self._refusal(f"{_short(names)} was pushed")
        self._check_holders(wanted, pushed)

    def _check_holders(self, wanted: State, pushed: Collection[str]) -> None:
        """Refuses if a ref, a stash or a pushed commit would still hold the turn's commits."""
        real, record = self._real, self._record
        holders = [
            _Holder(_short([name]), commit, is_remote=name.startswith("refs/remotes/"))
            for name, commit in wanted.refs.items()
            if name not in record.refs and name != "refs/stash"
        ]
        holders += [_Holder(f"the stash {text!r}", commit) for commit, text in wanted.stash]
        holders += [_Holder(f"the pushed commit {id[:12]}", id) for id in pushed]
        if wanted.commit:
            holders.append(_Holder("HEAD", wanted.commit))
        own = set(record.commits)

        def hold_any(commits: list[str]) -> bool:
            return bool(own - set(real.commits_in(own, but=commits)))

        if not hold_any([holder.commit for holder in holders]):
            return
        holder = next(holder for holder in holders if hold_any([holder.commit]))
        if holder.is_remote:
            raise self._refusal(f"its commits were pushed to {holder.label}")
        raise self._refusal(f"{holder.label} builds on its commits")

    def _was_pushed(self, name: str, pushed: Collection[str]) -> bool:
        real, value = self._real, self._record.refs[name][1]
        if value is None:
            return False
        if value in pushed:
            return True
        branch = name.removeprefix("refs/heads/")
        for remote, id in self._now.refs.items():
            if not (remote.startswith("refs/remotes/") and remote.split("/", 3)[3:] == [branch]):
                continue
            was = self._record.remotes.get(remote)
            if real.contains(id, value) and not (was and real.contains(was, value)):
                return True
        return False

    def _refusal(self, cause: str, remedy: str = "") -> Conflict:
        if not remedy and self._undo:
            remedy = "Use `git revert`, or undo without --git, which leaves the branches"
        elif not remedy:
            remedy = "Take its commits with `git cherry-pick`: see `git reflog`"
        return Conflict(f"Cannot {self._verb}, and nothing was changed: {cause}. {remedy}.")


class GitUndoGroup:
    """The undo or redo of one turn's work in each repository, by its path from the workspace."""

    def __init__(self, parts: dict[str, GitUndo]) -> None:
        self._parts = parts
        self.conflicts = {
            os.path.join(os.fsencode(folder), path): why
            for folder, part in parts.items()
            for path, why in part.conflicts.items()
        }

    @property
    def leaves_refs(self) -> bool:
        return any(part.leaves_refs for part in self._parts.values())

    @property
    def lines(self) -> list[str]:
        return [
            f"{line}, in {folder}" if folder else line
            for folder, part in self._parts.items()
            for line in part.lines
        ]

    def apply_refs_only(self) -> None:
        for part in self._parts.values():
            part.apply_refs_only()

    def apply(self, skip_conflicts: bool) -> None:
        for part in self._parts.values():
            part.apply(skip_conflicts)


def move_pointer(folder: Path, text: str, undo: bool) -> None:
    """Disconnects a submodule that a turn checked out, or connects it again.

    Its git folder stays as it is. The checkpoint moves its files.
    """
    marker = folder / ".git"
    if os.path.realpath(marker) != str(marker):
        return
    if not undo and not marker.exists():
        folder.mkdir(parents=True, exist_ok=True)
        marker.write_text(f"{text}\n")
        if owner := other_owner(folder):
            os.chown(marker, *owner)
    elif undo and marker.is_file():
        marker.unlink()
        for parent, names, _ in os.walk(folder, topdown=False):  # They held another's pointer.
            for name in names:
                with contextlib.suppress(OSError):
                    os.rmdir(os.path.join(parent, name))


def _describe(update: Update) -> list[str]:
    old, new = update.old, update.new
    lines = [f"restored the index, for {count(len(update.index), 'file')}"] if update.index else []
    lines += [
        f"restored the stash {text!r}" for id, text in new.stash if (id, text) not in old.stash
    ]
    lines += [
        f"removed  the stash {text!r}" for id, text in old.stash if (id, text) not in new.stash
    ]
    for name in update.refs:
        kind = "branch" if name.startswith("refs/heads/") else "tag"
        if name in new.refs:
            lines.append(f"restored the {kind} {_short([name])}, at {new.refs[name][:12]}")
        else:
            lines.append(f"removed  the {kind} {_short([name])}")
    if kind_of(old.operation) and not kind_of(new.operation):
        lines.append(f"removed  the unfinished {kind_of(old.operation)}")
    elif old.operation != new.operation:
        lines.append(f"restored the unfinished {kind_of(new.operation)}")
    if old.head != new.head:
        lines.append(f"restored HEAD, at {_short([new.head])}")
    return lines


def _short(names: Collection[str]) -> str:
    return name_paths(
        [name.split("/", 2)[-1] if name.startswith("refs/") else name for name in names]
    )
