"""Stores checkpoints in a private git folder.

A checkpoint is a commit with no parent, at refs/checkpoints/ID. Its tree has a subtree for each
of the workspace's folders, named by a hash of the path. That holds a `listing` blob, and the blobs
that the listing names. Git's own trees could not hold full modes or empty folders. Large contents
lie outside git, and the tree's `large` blob lists those that the checkpoint needs.
"""

import contextlib
import hashlib
import io
import os
import re
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from agent.workspace.checkpoints.entries import Changes, FileChange, TreeEntry, TreeListing
from agent.workspace.checkpoints.large import LargeContents
from agent.workspace.git.command import GitFailed, HostGit
from agent.workspace.git.formats import blob_id

_CONFIG = """\
[core]
bare = true
# Even at its lowest level, zlib takes 30 s for a gigabyte of data that is compressed already.
compression = 0
# Otherwise repacking maps the whole store into memory.
packedGitWindowSize = 16m
packedGitLimit = 128m
[fastimport]
unpackLimit = 0
"""
_HEAD = b"ref: refs/heads/unused\n"
_PACKS_BEFORE_MERGING = 50


class Objects:
    """Reads and maintains the stored checkpoints."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.git = HostGit(folder, private=True)
        self.large = LargeContents(folder.with_name("large"))

    def exists(self) -> bool:
        """Whether the store is whole. HEAD is written last, and a kill may have left it empty."""
        head = self._folder / "HEAD"
        whole = head.is_file() and head.read_bytes() == _HEAD
        return whole and (self._folder / "objects/pack").is_dir()

    def create(self) -> None:
        for name in ("objects/pack", "refs/checkpoints"):
            (self._folder / name).mkdir(parents=True, exist_ok=True)
        (self._folder / "config").write_text(_CONFIG)
        (self._folder / "HEAD").write_bytes(_HEAD)

    def has(self, checkpoint: str) -> bool:
        return (self._folder / _ref(checkpoint)).is_file() and pack_bytes(self._folder) > 0

    def size(self) -> int:
        return pack_bytes(self._folder) + sum(self.large.sizes().values())

    def size_in_use(self) -> int:
        """Returns a little less than the size that `reclaim` would leave."""
        ids = self.git.run("rev-list", "--objects", "--all", "--no-object-names")
        sizes = self.git.run("cat-file", "--batch-check=%(objectsize:disk)", "--buffer", stdin=ids)
        return sum(map(int, sizes.split())) + sum(self.large.sizes().values())

    def versions(self, path: bytes) -> dict[str, float]:
        """Returns each saved content of a file, with the time at which it was first saved."""
        folder, slash, name = path.rpartition(b"/")
        form = "--format=%(committerdate:unix) %(refname)"
        rows = self.git.text("for-each-ref", "--sort=committerdate", form).splitlines()
        times, refs = [row.split()[0] for row in rows], [row.split()[1] for row in rows]
        wanted = "".join(f"{ref}:{_subtree(folder + slash)}/listing\n" for ref in refs)
        ids = self.git.text("cat-file", "--batch-check=%(objectname)", stdin=wanted.encode())
        listings = self.read({id for id in ids.splitlines() if not id.endswith("missing")})
        entries = {
            id: msgspec.msgpack.decode(data, type=TreeListing).entries.get(name)
            for id, data in listings.items()
        }
        found: dict[str, float] = {}
        for time, id in zip(times, ids.splitlines(), strict=True):
            if (entry := entries.get(id)) and entry.kind == "file":
                found.setdefault(entry.blob, float(time))
        return found

    def copy_to(self, blob: str, target: BinaryIO) -> None:
        if blob in self.large.sizes():
            self.large.copy_to(blob, target)
        else:
            target.write(self.read([blob])[blob])

    def changes(self, old: str, new: str) -> Changes:
        if old == new:
            return {}
        lines = self.git.text("diff-tree", "-r", _ref(old), _ref(new), "--", "*/listing")
        pairs = [line.split()[2:4] for line in lines.splitlines()]
        return _compared(pairs, self._listings(pairs))

    def changes_of_each(self, spans: Collection[tuple[str, str]]) -> dict[tuple[str, str], Changes]:
        """Does what `changes` does for many spans, in two calls of git. Lost ones are left out."""
        refs = self._folder / "refs/checkpoints"
        ids = {n: (refs / n).read_text().strip() for s in spans for n in s if (refs / n).is_file()}
        known = [(old, new) for old, new in spans if old in ids and new in ids]
        if not known:
            return {}
        wanted = "".join(f"{ids[new]} {ids[old]}\n" for old, new in known).encode()
        how = ("-r", "--stdin", "--always", "--", "*/listing")
        groups: list[list[list[str]]] = []
        for line in self.git.text("diff-tree", *how, stdin=wanted).splitlines():
            if line.startswith(":"):
                groups[-1].append(line.split()[2:4])
            else:
                groups.append([])
        listings = self._listings([pair for pairs in groups for pair in pairs])
        return {span: _compared(pairs, listings) for span, pairs in zip(known, groups, strict=True)}

    def _listings(self, pairs: list[list[str]]) -> dict[str, TreeListing]:
        blobs = self.read({blob for pair in pairs for blob in pair if blob.strip("0")})
        return {id: msgspec.msgpack.decode(data, type=TreeListing) for id, data in blobs.items()}

    def read(self, blobs: Collection[str]) -> dict[str, bytes]:
        """Returns the blobs' contents. Raises GitFailed unless every one is there and whole."""
        output = self.git.run(
            "cat-file", "--batch", stdin="".join(f"{b}\n" for b in blobs).encode()
        )
        contents, position = {}, 0
        for blob in blobs:
            end = output.index(b"\n", position)
            header = output[position:end].split()
            size = int(header[2]) if len(header) == 3 else 0
            contents[blob], position = output[end + 1 : end + 1 + size], end + size + 2
            if blob_id(contents[blob]) != blob or len(header) != 3:
                raise GitFailed(f"object {blob} is missing or damaged")
        return contents

    def sizes(self, blobs: Collection[str]) -> dict[str, int]:
        """Returns the blobs' sizes. Raises GitFailed unless every one is there."""
        large = self.large.sizes()
        names = "".join(f"{blob}\n" for blob in blobs if blob not in large).encode()
        rows = [
            row.split()
            for row in self.git.text("cat-file", "--batch-check", stdin=names).splitlines()
        ]
        if missing := [row[0] for row in rows if len(row) != 3]:
            raise GitFailed(f"object {missing[0]} is missing")
        return large | {row[0]: int(row[2]) for row in rows}

    def too_large_to_show(self, changes: Changes) -> set[bytes]:
        large = self.large.sizes()
        return {p for p, change in changes.items() if any(e and e.blob in large for e in change)}

    def patch(self, changes: Changes, prefix: str = "") -> bytes:
        left_out = self.too_large_to_show(changes)
        changes = {path: change for path, change in changes.items() if path not in left_out}
        trees = []
        for side in (0, 1):
            entries = [(path, change[side]) for path, change in changes.items()]
            rows = b"".join(_index_row(path, entry) for path, entry in entries if entry)
            with tempfile.TemporaryDirectory() as folder:
                git = replace(self.git, env={"GIT_INDEX_FILE": f"{folder}/index"})
                git.run("update-index", "-z", "--add", "--index-info", stdin=rows)
                trees.append(git.text("write-tree"))
        how = ("-p", "--binary", f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}")
        return self.git.run("-c", "core.quotePath=false", "diff-tree", *how, *trees)

    def forget_all_but(self, checkpoints: Collection[str]) -> None:
        for path in (self._folder / "refs/checkpoints").iterdir():
            if path.name not in checkpoints:
                path.unlink()
        wanted = "".join(f"{_ref(checkpoint)}:large\n" for checkpoint in checkpoints)
        lists = self.git.text("cat-file", "--batch", stdin=wanted.encode())
        self.large.keep_only(re.findall(r"(?m)^[0-9a-f]{40}$", lists))

    def remove_leftovers(self) -> None:
        """Removes the files of a git that was killed, or ran out of room.

        Its .keep file would refuse the same pack a second time, and hide it from repacking.
        """
        for pattern in ("tmp_*", "*.keep"):
            for leftover in self._folder.glob(f"objects/pack/{pattern}"):
                leftover.unlink(missing_ok=True)

    def reclaim(self) -> None:
        self.remove_leftovers()
        self.git.run("repack", "-a", "-d", "-q", "-n", "--window=0", "--no-write-bitmap-index")
        self.git.run("prune", "--expire=now")

    def is_fragmented(self) -> bool:
        return len(list(self._folder.glob("objects/pack/*.pack"))) > _PACKS_BEFORE_MERGING


class Writer:
    """Streams one checkpoint into `git fast-import`, which starts when there is something new."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._handle: Any = None
        self._edits: list[str] = []
        self.large = set(objects.large.sizes())

    @property
    def has_changes(self) -> bool:
        return bool(self._edits)

    def add_blob(self, data: bytes) -> None:
        self._send(b"blob\ndata %d\n" % len(data), data, b"\n")

    def add_large(self, file: io.BufferedIOBase) -> str:
        blob = self._objects.large.add(file)
        self.large.add(blob)
        return blob

    def set_folder(self, listing: TreeListing) -> None:
        data = msgspec.msgpack.encode(listing)
        self.add_blob(data)
        self.remove_folder(listing.folder)
        subtree = _subtree(listing.folder)
        blobs = {e.blob for e in listing.entries.values() if e.kind in ("file", "link")}
        self._edits.append(f"M 100644 {blob_id(data)} {subtree}/listing\n")
        self._edits += [f"M 100644 {blob} {subtree}/{blob}\n" for blob in blobs - self.large]

    def remove_folder(self, folder: bytes) -> None:
        self._edits.append(f"D {_subtree(folder)}\n")

    def commit(self, base: str | None, large: Collection[str] = ()) -> str:
        """Applies the edits to the checkpoint `base`, and returns the new checkpoint's id."""
        needed = "".join(f"{blob}\n" for blob in sorted(large))
        self._edits.append(f"M 100644 inline large\ndata {len(needed)}\n{needed}")
        checkpoint = os.urandom(8).hex()
        lines = [f"commit {_ref(checkpoint)}\ncommitter kimi-agent <> now\ndata 0\n"]
        if base:
            tree = self._objects.git.text("rev-parse", "--verify", f"{_ref(base)}^{{tree}}")
            lines.append(f'M 040000 {tree} ""\n')
        self._send("".join([*lines, *self._edits, "\ndone\n"]).encode())
        _, errors = self._handle.proc.communicate()
        if self._handle.proc.returncode:
            raise GitFailed(errors.decode(errors="replace").strip())
        return checkpoint

    def close(self) -> None:
        if self._handle and self._handle.proc.poll() is None:
            self._handle.proc.kill()
            with contextlib.suppress(OSError, ValueError):
                self._handle.proc.communicate()

    def _send(self, *parts: bytes) -> None:
        if self._handle is None:
            self._objects.remove_leftovers()
            options = ("--quiet", "--done", "--date-format=now", "--depth=0")
            self._handle = self._objects.git.start("fast-import", *options)
        try:
            self._handle.proc.stdin.writelines(parts)
        except BrokenPipeError:
            raise GitFailed(self._handle.proc.stderr.read().decode(errors="replace")) from None


def pack_bytes(git_folder: Path) -> int:
    packs: Iterable[Path] = git_folder.glob("objects/pack/*")
    with contextlib.suppress(FileNotFoundError):  # Another process may be repacking it.
        return sum(path.stat().st_size for path in packs)
    return 0


def _compared(pairs: list[list[str]], listings: dict[str, TreeListing]) -> Changes:
    changes = {}
    for old_id, new_id in pairs:
        folder = (listings.get(old_id) or listings[new_id]).folder
        before, after = (listings[i].entries if i in listings else {} for i in (old_id, new_id))
        for name in before.keys() | after.keys():
            if before.get(name) != after.get(name):
                changes[folder + name] = FileChange(before.get(name), after.get(name))
    return dict(sorted(changes.items()))


def _ref(checkpoint: str) -> str:
    return f"refs/checkpoints/{checkpoint}"


def _subtree(folder: bytes) -> str:
    digest = hashlib.sha256(folder).hexdigest()
    return f"{digest[:2]}/{digest[2:32]}"


def _index_row(path: bytes, entry: TreeEntry) -> bytes:
    if entry.kind not in ("file", "link"):
        return b""
    file_mode = "100755" if entry.mode & 0o100 else "100644"
    mode = "120000" if entry.kind == "link" else file_mode
    return f"{mode} {entry.blob}\t".encode() + path + b"\0"
