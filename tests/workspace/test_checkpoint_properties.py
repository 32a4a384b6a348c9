"""Seeded: random trees, random changes by agent and user, and kills at random moments."""

import os
import random
import shutil
import signal
import sys

import pytest

from agent.workspace.checkpoints.store import CheckpointLimits, CheckpointStore, SavedTurn
from agent.workspace.checkpoints.timeline import Conflict, move
from tests.harness import snapshot

NAMES = ["a", "b", "c", "A", "-x", "sp ace", "é你", "new\nline", ".env", ".gitattributes", ".GIT"]
NAMES += [os.fsdecode(b"\xff"), "listing"] if sys.platform == "linux" else []
CONTENTS = [b"", b"1", b"2", b"a\r\nb\n", b"* text=auto eol=crlf ident\n", b"$Id$", b"\0\xff"]


def remove(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def mutate(rng, root, times):
    for _ in range(times):
        existing = [root / name for name in sorted(snapshot(root))]
        folders = [root, *(path for path in existing if path.is_dir() and not path.is_symlink())]
        fresh = rng.choice(folders) / rng.choice(NAMES)
        path = rng.choice(existing) if existing and rng.random() < 0.4 else fresh
        action = rng.choice(["file"] * 4 + ["folder"] * 2 + ["link", "mode", "remove", "rename"])
        plain = os.path.lexists(path) and not path.is_symlink()
        if action == "mode" and plain:
            path.chmod(rng.choice([0o700, 0o755, 0o775] + [0o600, 0o644] * path.is_file()))
        elif action == "rename" and plain and not os.path.lexists(fresh):
            if not fresh.is_relative_to(path):
                path.rename(fresh)
        elif action == "file" and plain and path.is_file():
            times_before = path.stat()  # As `cp -p` would: the same size and time, at worst.
            path.write_bytes(rng.choice(CONTENTS))
            os.utime(path, ns=(times_before.st_atime_ns, times_before.st_mtime_ns))
        elif action != "mode":
            remove(path)
            if action == "file":
                path.write_bytes(rng.choice([*CONTENTS, rng.randbytes(300)]))
            elif action == "folder":
                path.mkdir()
            elif action == "link":
                path.symlink_to(rng.choice([*NAMES, "..", str(root.with_name("outside"))]))


class World:
    def __init__(self, home, workspace, seed):
        self.rng, self.root = random.Random(seed), workspace
        self.store = CheckpointStore(home, workspace, CheckpointLimits())
        self.outside = workspace.with_name("outside")
        self.outside.mkdir()
        mutate(self.rng, workspace, 40)

    def agent_turn(self):
        with self.store.locked("test"):
            turn = SavedTurn("session", str(self.rng.random()), "", self.store.take().checkpoint)
            before = snapshot(self.root)
            mutate(self.rng, self.root, self.rng.randint(1, 12))
            turn.after = self.store.take().checkpoint
            self.store.turns.append(turn)
            self.store.save()
        return before, snapshot(self.root)

    def move(self, undo, force=False):
        with self.store.locked("test"):
            turns = [t for t in self.store.turns if t.moving or t.undone != undo]
            if turns:
                move(self.store, turns[-1], undo, force, lambda: None)
        assert not any(self.outside.iterdir())
        return snapshot(self.root)


def differing(a, b):
    return {name for name in a.keys() | b.keys() if a.get(name) != b.get(name)}


def seeds(count):
    """`make test` tries every third, and `make test-extended` the rest."""
    marks = [pytest.mark.extended, pytest.mark.extended, ()]
    cases = [pytest.param(seed, marks=marks[seed % 3]) for seed in range(count)]
    return pytest.mark.parametrize("seed", cases)


@seeds(25)
def test_undo_restores_every_byte_of_every_turn_and_redo_too(home, workspace, seed):
    world = World(home, workspace, seed)
    turns = [world.agent_turn() for _ in range(3)]
    for before, _ in reversed(turns):
        assert world.move(undo=True) == before
    for _, after in turns:
        assert world.move(undo=False) == after


@seeds(60)
def test_undo_never_touches_edits_made_between_turns(home, workspace, seed):
    world = World(home, workspace, seed)
    world.agent_turn()
    mutate(world.rng, workspace, 3)
    before, after = world.agent_turn()
    mutate(world.rng, workspace, world.rng.randint(1, 4))
    edited = snapshot(workspace)
    agents, users = differing(before, after), differing(after, edited)
    try:
        undone = world.move(undo=True)
    except Conflict:
        assert snapshot(workspace) == edited
        related = [
            (a, u)
            for a in agents
            for u in users
            if f"{a}/".startswith(f"{u}/") or u.startswith(f"{a}/")
        ]
        assert related, "a conflict between unrelated paths"
        try:
            world.move(undo=True, force=True)
        except Conflict:
            assert snapshot(workspace) == edited
        else:
            assert edited.items() <= world.move(undo=False).items()
        return
    assert all(undone.get(name) == edited.get(name) for name in users)
    holding_users_files = {
        a for a in agents for u in users if u.startswith(f"{a}/") and u in edited
    }
    assert differing(undone, edited) <= agents
    assert all(undone.get(name) == before.get(name) for name in agents - holding_users_files)
    assert world.move(undo=False) == edited


def killed_at(operation_number, work):
    """Run in a child that gets SIGKILL at its nth change to the disk. True if it got that far."""
    pid = os.fork()
    if pid == 0:
        remaining = [operation_number]
        watched = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod", "os.symlink")

        def hook(event, _):
            if event in watched or event == "subprocess.Popen":
                remaining[0] -= 1
                if remaining[0] == 0:
                    os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(hook)
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


@seeds(3)
@pytest.mark.parametrize("then", ["undo again", "redo"])
def test_a_kill_at_any_point_of_an_undo_loses_nothing(home, workspace, seed, then):
    world = World(home, workspace, seed + 100)
    before, after = world.agent_turn()
    number = 1
    while killed_at(number, lambda: world.move(undo=True)):
        if then == "undo again":
            assert world.move(undo=True) == before
        assert world.move(undo=False) == after
        number += 1 + seed
    assert number > 10 and snapshot(workspace) == before


@pytest.mark.parametrize("written", [b"", b"ref: re"])
def test_a_store_whose_making_was_cut_short_is_finished(home, workspace, written):
    world = World(home, workspace, 7)
    world.store.objects.create()
    (world.store.folder / "git/HEAD").write_bytes(written)
    before, after = world.agent_turn()
    assert world.move(undo=True) == before != after


@pytest.mark.parametrize("then", ["checkpoint", "reclaim"])
def test_what_a_failed_git_left_is_cleared_away(home, workspace, then):
    world = World(home, workspace, 7)
    before, _ = world.agent_turn()
    packs = world.store.folder / "git/objects/pack"
    for leftover in (next(packs.glob("*.pack")).with_suffix(".keep"), packs / "tmp_pack_1"):
        leftover.touch()
    (workspace / "extra").touch()
    with world.store.locked("test"):
        world.store.take() if then == "checkpoint" else world.store.objects.reclaim()
    assert not [*packs.glob("*.keep"), *packs.glob("tmp_*")]
    (workspace / "extra").unlink()
    assert world.move(undo=True) == before


@pytest.mark.extended
def test_a_kill_at_any_point_of_a_checkpoint_loses_nothing(home, workspace):
    world = World(home, workspace, 7)
    first, _ = world.agent_turn()

    def checkpoint_and_collect():
        with world.store.locked("test"):
            latest = world.store.take().checkpoint
            world.store.keep_last(len(world.store.turns), latest)

    number = 0
    while True:
        number += 1
        (workspace / "extra").write_text(str(number))
        expected = snapshot(workspace)
        if not killed_at(number, checkpoint_and_collect):
            break
        assert snapshot(workspace) == expected
        assert world.move(undo=True) == first | {"extra": expected["extra"]}
        assert world.move(undo=False) == expected
    assert number > 8
