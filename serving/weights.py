"""Finds a model's files, on disk or in Hugging Face's cache, and pins its revision."""

import json
import logging
import os
import re
import struct
from pathlib import Path

from serving.errors import ServingError

logger = logging.getLogger(__name__)

_COMMIT = re.compile("[0-9a-f]{40}")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MAX_HEADER_BYTES = 2**27


def hub_cache() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).absolute()


def hub_token() -> str | None:
    """Returns the token from the environment, or else the one that `hf auth login` saved."""
    from huggingface_hub import get_token

    try:
        return get_token()
    except (OSError, ValueError) as error:
        raise ServingError(
            f"Cannot get your Hugging Face token ({type(error).__name__}). Run `hf auth login` "
            "again, or set HF_TOKEN."
        ) from None


def is_repository(weights: str) -> bool:
    return bool(_REPOSITORY.fullmatch(weights)) and not os.path.exists(weights)


def local_folder(weights: str, revision: str | None) -> Path | None:
    if not is_repository(weights):
        return Path(weights)
    commit = _known_commit(weights, revision)
    folder = _cached(weights) / "snapshots" / (commit or "none")
    return folder if folder.is_dir() else None


def pin(repository: str, revision: str | None, option: str) -> str:
    """Returns the commit that a revision names. `option` is what the error tells the user to give.

    With --trust-remote-code, a branch that moves would change the code that runs.
    """
    if commit := _known_commit(repository, revision) or _commit_on_the_hub(repository, revision):
        return commit
    raise ServingError(
        f"Cannot look up the commit of {repository}. Give its 40 digits with {option}."
    )


def damaged_shards(folder: Path) -> tuple[dict[str, str], int]:
    """Returns the fault of each shard that is unusable, and the number of all shards."""
    index = folder / "model.safetensors.index.json"
    try:
        names = set(json.loads(index.read_bytes())["weight_map"].values())
    except FileNotFoundError:
        names = {"model.safetensors"}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        logger.info("Cannot read %s: %s", index, error)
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
    except (OSError, ValueError, KeyError, TypeError, AttributeError, struct.error) as error:
        logger.info("Cannot read the header of %s: %s", path, error)
        return "damaged"


def _cached(repository: str) -> Path:
    return hub_cache() / f"models--{repository.replace('/', '--')}"


def _known_commit(repository: str, revision: str | None) -> str | None:
    """Returns the revision if it is a commit, or else the commit that the cache has for it."""
    if revision and _COMMIT.fullmatch(revision):
        return revision
    reference = _cached(repository) / "refs" / (revision or "main")
    try:
        commit = reference.read_text().strip()
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        logger.info("Cannot read %s: %s", reference, error)
        return None
    return commit if _COMMIT.fullmatch(commit) else None


def _commit_on_the_hub(repository: str, revision: str | None) -> str | None:
    import httpx
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        return None
    hub = os.environ.get("HF_ENDPOINT", constants.ENDPOINT).rstrip("/")
    url = f"{hub}/{repository}/resolve/{revision or 'main'}/config.json"
    token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else hub_token()
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        response = httpx.head(url, headers=headers, timeout=10)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        # Only the kind is logged, because the message can quote a header or the URL.
        logger.info("Cannot ask the Hub about %s: %s", repository, type(error).__name__)
        return None
    commit = str(response.headers.get("x-repo-commit", ""))
    if not _COMMIT.fullmatch(commit):
        logger.info("The Hub named no commit of %s (HTTP %d)", repository, response.status_code)
        return None
    return commit
