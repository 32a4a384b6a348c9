"""Adds up what several turns did to each file."""

from collections.abc import Iterable
from dataclasses import dataclass

from agent.workspace.checkpoints.entries import FileChange, TreeEntry
from agent.workspace.checkpoints.store import CheckpointStore, PutBackFile, SavedTurn
from agent.workspace.checkpoints.timeline import changes_of


@dataclass
class NetChange:
    """One path, from before the first turn that changed it to after the last."""

    old: TreeEntry | None
    made: TreeEntry | None
    """What the last of those turns left."""
    turn: SavedTurn
    path: bytes
    is_mixed: bool = False
    """Somebody else changed it too, during one of the turns or between two."""

    @property
    def put_back(self) -> PutBackFile | None:
        return next((one for one in reversed(self.turn.put_back) if one.path == self.path), None)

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
        foreign = set(turn.foreign)
        for path, (old, new) in changes_of(store, turn).items():
            change = NetChange(old, new, turn, path, is_mixed=path in foreign)
            if earlier := net.get(path):
                change.old = earlier.old
                change.is_mixed |= earlier.is_mixed or earlier.expected != old
            net[path] = change
    return {path: c for path, c in sorted(net.items()) if c.put_back or c.old != c.made}
