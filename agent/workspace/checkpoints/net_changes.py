"""Adds up what several turns did to each file."""

from collections.abc import Iterable
from dataclasses import dataclass

from agent.workspace.checkpoints.entries import FileChange, TreeEntry, is_skipped, parents
from agent.workspace.checkpoints.plan import touched_by_others
from agent.workspace.checkpoints.store import CheckpointStore, PutBackFile, SavedTurn
from agent.workspace.checkpoints.timeline import changes_of


@dataclass
class NetChange:
    """One path, from before the first turn that changed it to after the last."""

    old: TreeEntry | None
    made: TreeEntry | None
    """What the last of those turns left."""
    turns: list[SavedTurn]
    path: bytes
    is_mixed: bool = False
    """Somebody else changed it too, during one of the turns or between two."""

    @property
    def put_back(self) -> PutBackFile | None:
        latest_first = reversed(self.turns[-1].put_back)
        return next((one for one in latest_first if one.path == self.path), None)

    @property
    def expected(self) -> TreeEntry | None:
        """What is there now, unless somebody else has changed it."""
        return self.put_back.to if self.put_back else self.made

    def is_put_back(self, whole_session: bool) -> bool:
        """A file that went back by one turn still has the session's earlier changes."""
        return bool(self.put_back) and (self.expected == self.old or not whole_session)

    def shown(self, whole_session: bool) -> FileChange:
        return FileChange(self.old, self.made if self.is_put_back(whole_session) else self.expected)


def net_changes(store: CheckpointStore, turns: Iterable[SavedTurn]) -> dict[bytes, NetChange]:
    """Takes the turns oldest first. What changed only between them is left out."""
    net: dict[bytes, NetChange] = {}
    for turn in turns:
        changes, foreign = changes_of(store, turn), touched_by_others(store, turn)
        left_out = {path for path, (old, _) in changes.items() if is_skipped(old)}
        for path, (old, new) in changes.items():
            if not left_out.isdisjoint(parents(path)):  # It may have been there all along.
                continue
            change = NetChange(old, new, [turn], path, is_mixed=path in foreign)
            if earlier := net.get(path):
                change.old, change.turns = earlier.old, [*earlier.turns, turn]
                change.is_mixed |= earlier.is_mixed or earlier.expected != old
            net[path] = change
    return {path: c for path, c in sorted(net.items()) if c.put_back or c.old != c.made}
