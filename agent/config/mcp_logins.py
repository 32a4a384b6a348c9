"""What `mcp login` saves: the MCP SDK's records, each filed under the one URL that it is for."""

import contextlib
import fcntl
import re
import time
from collections.abc import Iterator

import msgspec

from agent.errors import UsageError
from agent.storage.paths import Home, unwritable, write_private

FORMAT_VERSION = 1
_TOKEN = re.compile(r'"(?:\w+_token|client_secret)":\s*("(?:[^"\\]|\\.)+")')


class LoginRecord(msgspec.Struct):
    url: str
    account: str
    """It is empty for the user's own servers, and names the folder for a project's."""
    value: str
    expires: float | None = None


class _StoredLogins(msgspec.Struct):
    version: int
    records: dict[str, LoginRecord] = {}


def load_logins(home: Home) -> dict[str, LoginRecord]:
    path = home.mcp_logins_file
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=_StoredLogins)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Remove it, and log in again.") from None
    if stored.version != FORMAT_VERSION:
        raise UsageError(f"{path} was written by a newer kimi-agent. Upgrade kimi-agent.")
    now = time.time()
    return {key: r for key, r in stored.records.items() if r.expires is None or r.expires > now}


@contextlib.contextmanager
def changing_logins(home: Home) -> Iterator[dict[str, LoginRecord]]:
    """Saves the changes to the records. Sessions take turns, since a refresh token works once."""
    path = home.mcp_logins_file
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        lock = path.with_suffix(".lock").open("w")
    except OSError as error:
        raise unwritable(path, error) from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        records = load_logins(home)
        yield records
        write_private(path, msgspec.json.encode(_StoredLogins(FORMAT_VERSION, records)) + b"\n")


def forget_login(home: Home, url: str, account: str) -> bool:
    """Forgets all that is saved for a server, and says whether there was anything."""
    found = [key for key, r in load_logins(home).items() if (r.url, r.account) == (url, account)]
    if found:
        with changing_logins(home) as records:
            for key in found:
                records.pop(key, None)
    return bool(found)


def tokens_in(value: str) -> list[str]:
    return [msgspec.json.decode(quoted) for quoted in _TOKEN.findall(value)]


def all_saved_tokens(home: Home) -> list[str]:
    """Returns no tokens if the file is broken."""
    with contextlib.suppress(UsageError, ValueError):
        return [token for record in load_logins(home).values() for token in tokens_in(record.value)]
    return []
