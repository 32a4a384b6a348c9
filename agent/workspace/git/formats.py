"""Computes git's object ids, and reads the listings that its plumbing prints with -z."""

import hashlib
import io
import os
from typing import NamedTuple

_BLOB_HEADER = b"blob %d\0"


class GitTreeRow(NamedTuple):
    mode: str
    blob: str


def blob_id(data: bytes, algorithm: str = "sha1") -> str:
    digest = hashlib.new(algorithm, _BLOB_HEADER % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()


def file_blob_id(file: io.BufferedIOBase) -> str:
    """Returns the id of a file's whole content, without holding that in memory."""
    file.seek(0)
    digest = hashlib.sha1(_BLOB_HEADER % os.fstat(file.fileno()).st_size, usedforsecurity=False)
    return hashlib.file_digest(file, lambda: digest).hexdigest()


def parse_tree(listing: bytes) -> dict[bytes, GitTreeRow]:
    """Reads the output of `git ls-tree -z`, by path."""
    rows = {}
    for line in filter(None, listing.split(b"\0")):
        facts, _, path = line.partition(b"\t")
        mode, _, blob = facts.decode().split()
        rows[path] = GitTreeRow(mode, blob)
    return rows


def parse_config(listing: bytes) -> list[tuple[str, str]]:
    """Reads the output of `git config -z`, as keys and values. A key may come more than once."""
    entries = (entry.partition("\n") for entry in os.fsdecode(listing).split("\0") if entry)
    return [(key, value) for key, _, value in entries]


def as_lfs_reads(settings: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Returns the settings that git-lfs sees. It splits `git config --list` at lines and at `=`."""
    lines = (line for key, value in settings for line in f"{key}={value}".split("\n"))
    parts = (line.partition("=") for line in lines if "=" in line)
    return [(key, value) for key, _, value in parts]
