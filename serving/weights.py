"""Finding a model's files, on disk or in Hugging Face's cache, and pinning its revision."""

import contextlib
import json
import os
import re
import struct
from pathlib import Path

from serving.errors import ServingError

_COMMIT = re.compile("[0-9a-f]{40}")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MAX_HEADER_BYTES = 2**27


def hub_home() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("HF_HOME") or cache / "huggingface")


def hub_cache() -> Path:
    return Path(os.environ.get("HF_HUB_CACHE") or hub_home() / "hub")


def is_repository(weights: str) -> bool:
    return bool(_REPOSITORY.fullmatch(weights)) and not os.path.exists(weights)


def local_folder(weights: str, revision: str | None) -> Path | None:
    if not is_repository(weights):
        return Path(weights)
    commit = (
        revision if revision and _COMMIT.fullmatch(revision) else _cached_commit(weights, revision)
    )
    folder = _cached(weights) / "snapshots" / (commit or "none")
    return folder if folder.is_dir() else None


def pin(repository: str, revision: str | None, option: str) -> str:
    """The commit. With --trust-remote-code, a branch that moves would change the code that runs."""
    import httpx

    if revision and _COMMIT.fullmatch(revision):
        return revision
    if cached := _cached_commit(repository, revision):
        return cached
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    token = (
        {"Authorization": f"Bearer {os.environ['HF_TOKEN']}"} if os.environ.get("HF_TOKEN") else {}
    )
    with contextlib.suppress(httpx.HTTPError, httpx.InvalidURL):
        url = f"{hub}/{repository}/resolve/{revision or 'main'}/config.json"
        commit = httpx.head(url, headers=token, timeout=10).headers.get("x-repo-commit", "")
        if _COMMIT.fullmatch(commit):
            return str(commit)
    raise ServingError(
        f"Cannot look up the commit of {repository}. Give its 40 digits with {option}."
    )


def damaged_shards(folder: Path) -> tuple[dict[str, str], int]:
    """Each shard that is missing or cut short, with its fault, and how many there are in all."""
    index = folder / "model.safetensors.index.json"
    try:
        names = set(json.loads(index.read_bytes())["weight_map"].values())
    except FileNotFoundError:
        names = {"model.safetensors"}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {index.name: "damaged"}, 1
    faults = {name: _fault(folder / name) for name in sorted(map(str, names))}
    return {name: fault for name, fault in faults.items() if fault}, len(names)


def _fault(path: Path) -> str | None:
    try:
        with open(path, "rb") as file:
            (length,) = struct.unpack("<Q", file.read(8))
            header = json.loads(file.read(min(length, _MAX_HEADER_BYTES)))
        ends = [
            entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__"
        ]
        return None if path.stat().st_size == 8 + length + max(ends, default=0) else "cut short"
    except FileNotFoundError:
        return "missing"
    except (OSError, ValueError, KeyError, TypeError, AttributeError, struct.error):
        return "damaged"


def _cached(repository: str) -> Path:
    return hub_cache() / f"models--{repository.replace('/', '--')}"


def _cached_commit(repository: str, revision: str | None) -> str | None:
    with contextlib.suppress(OSError, ValueError):
        commit = (_cached(repository) / "refs" / (revision or "main")).read_text().strip()
        return commit if _COMMIT.fullmatch(commit) else None
    return None
