"""API keys saved by `login`. Each is filed under the one origin that it may be sent to."""

import contextlib
from urllib.parse import urlsplit

import msgspec

from agent.config.mcp_logins import all_saved_tokens
from agent.errors import UsageError
from agent.storage.paths import Home, write_private

FORMAT_VERSION = 1


class _Stored(msgspec.Struct):
    version: int
    keys: dict[str, str]


def saved_key(home: Home, base_url: str) -> str | None:
    return _load(home).keys.get(origin_of(base_url))


def all_saved_keys(home: Home) -> list[str]:
    """Returns no keys of a broken file. It must not log, since the log's masker calls it."""
    with contextlib.suppress(UsageError):
        return [*_load(home).keys.values(), *all_saved_tokens(home)]
    return all_saved_tokens(home)


def save_key(home: Home, base_url: str, key: str | None) -> None:
    """Saves the key for the URL's origin, or forgets it if `key` is None."""
    stored = _load(home)
    stored.keys.pop(origin_of(base_url), None)
    if key:
        stored.keys[origin_of(base_url)] = key
    write_private(home.credentials_file, msgspec.json.format(msgspec.json.encode(stored)) + b"\n")


def check_key(key: str, origin: str) -> str:
    key = key.strip().removeprefix("\ufeff")
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise UsageError(
            f"The key from {origin} has a space, a line break or a character beyond ASCII. "
            "Copy it again."
        )
    return key


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}".lower()


def _load(home: Home) -> _Stored:
    path = home.credentials_file
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=_Stored)
    except (FileNotFoundError, NotADirectoryError):
        return _Stored(FORMAT_VERSION, {})
    except (OSError, ValueError) as error:
        raise UsageError(
            f"Cannot read {path}: {error}. Remove it and run `kimi-agent login` again."
        ) from None
    if stored.version != FORMAT_VERSION:
        raise UsageError(f"{path} was written by a newer kimi-agent. Upgrade kimi-agent.")
    return stored
