"""Trials of the limits on checkpoints and packs."""

import os
import subprocess
from functools import partial

from agent.storage.paths import Home
from agent.workspace.checkpoints.store import CheckpointLimits, CheckpointStore, SavedTurn
from bench.limits.place import MIB, Ending, Place, Rows, Trial, mebibytes
from rigs.script import call

_NOTHING = call("shell", command="true")


def _data(files: int, size: int, place: Place) -> Ending:
    place.write(".gitignore", [b"data/"])
    for number in range(files):
        os.truncate(place.write(f"data/{number}", []), size)
    return place.calls(_NOTHING)


def _entries(place: Place) -> Ending:
    place.fill(5_000_000)
    return place.calls(_NOTHING)


def _nested(place: Place) -> Ending:
    subprocess.run(["mkdir", "-p", "a/" * 1000], cwd=place.workspace, check=True)
    try:
        return place.calls(_NOTHING)
    finally:
        subprocess.run(["rm", "-r", "a"], cwd=place.workspace, check=True)


def _protected(place: Place) -> Ending:
    place.sandbox = "docker"
    for number in range(10_000):
        os.truncate(place.write(f"{number}.bin", []), 2 * 2**30)
    return place.calls(_NOTHING)


def _turns(turns: int, changed_bytes: int, place: Place) -> Ending:
    """Stores turns without dropping any, and then runs a real one."""
    home = Home(*[place.folder / "home"] * 3)
    store = CheckpointStore(home, place.workspace, CheckpointLimits())
    with store.locked("fill the store"):
        for number in range(turns):
            place.write("changed", [os.urandom(changed_bytes)])
            taken = store.take().checkpoint
            store.turns.append(SavedTurn("old", f"turn{number}", "Go", taken, taken))
            if store.objects.is_fragmented():
                store.objects.reclaim()
        store.save()
    return place.calls(call("shell", command="touch new"))


def _full_store(place: Place) -> Ending:
    place.set(checkpoint_total_mb=64)
    return _turns(160, 4 * MIB, place)


def _large_source(place: Place) -> Ending:
    place.write("main.py", [b"print()\n"])
    place.write("large.py", mebibytes(10, b"value = 1\n"))
    return place.command("pack")


def _pack(files: int, content: bytes, place: Place) -> Ending:
    place.fill(files, content)
    return place.command("pack")


def _frozen_packs(place: Place) -> Ending:
    """Freezes one pack beside 160 of other projects."""
    place.write("main.py", [b"print()\n"])
    place.command("pack", "--rebuild")
    (first,) = (place.folder / "home").rglob("packs/*.json")
    for number in range(160):
        other = first.with_stem(f"{first.stem}{number}")
        other.write_text(first.read_text().replace("main.py", f"other{number}.py"))
    return place.ask("run", "Go", "--pack").noting(f"{len(os.listdir(first.parent))} packs")


TRIALS: Rows = {
    "A file": [Trial("undo, a file of 10 GiB", partial(_data, 1, 10 * 2**30), "(oversized)")],
    "Files and folders in a workspace": [
        Trial("undo, 5,000,000 files", _entries, "data (past the size cap)"),
        Trial("undo, folders 1,000 deep", _nested, "nested too deep"),
    ],
    "Paths that are read-only for those reasons": [
        Trial("undo, 10,000 files of 2 GiB", _protected, "more than can be made read-only")
    ],
    "Turns": [Trial("undo, 2,000 turns", partial(_turns, 2000, 100), "old turns were dropped")],
    "All checkpoints of a folder": [
        Trial("undo, 160 GiB of data", partial(_data, 160, 2**30), "data (past the size cap)"),
        Trial("undo, 640 MiB of turns, set to 64", _full_store, "old turns were dropped"),
    ],
    "A packed file": [Trial("a pack with a file of 10 MiB", _large_source, "as large: large.py")],
    "Files that are read for a pack": [
        Trial("a pack of 500,000 files", partial(_pack, 500_000, b"text\n"), "450,000 files"),
        Trial("a pack of 640 MiB", partial(_pack, 6400, b"some text\n" * 10_486), "too much"),
    ],
    "Frozen packs": [Trial("160 frozen packs", _frozen_packs, "[16 packs]")],
}
