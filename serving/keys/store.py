"""Keeps the users' keys in keys.json. It holds a hash of each key, and never the key."""

import contextlib
import fcntl
import hashlib
import os
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import msgspec

from serving.errors import ServingError

FORMAT_VERSION = 1


class UserKey(msgspec.Struct, kw_only=True):
    user: str
    id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{12}\Z")]
    """Stands for the user in the proxy and its log, so that no name is ever parsed there."""
    sha256: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    rate: Annotated[int, msgspec.Meta(ge=1)]
    """Requests a minute."""
    created: datetime
    revoked: datetime | None = None


class _Versioned(msgspec.Struct):
    version: int


class _StoredKeys(_Versioned):
    keys: list[UserKey]


class KeyStore:
    """Reads and changes the keys in one folder. Whoever changes them must hold `locked`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file = folder / "keys.json"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(self.folder / "lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield
        except OSError as error:
            raise ServingError(
                f"Cannot write in {self.folder}: {error.strerror}. Check its owner and its disk."
            ) from None

    def read(self) -> list[UserKey]:
        try:
            data = self._file.read_bytes()
            if msgspec.json.decode(data, type=_Versioned).version > FORMAT_VERSION:
                raise ServingError(
                    f"{self._file} was written by a newer kimi-agent. Upgrade kimi-agent."
                )
            return msgspec.json.decode(data, type=_StoredKeys).keys
        except FileNotFoundError:
            return []
        except (OSError, ValueError) as error:
            raise ServingError(
                f"Cannot read {self._file}: {error}. Mend it, or remove it and add the users again."
            ) from None

    def add(self, user: str, rate: int) -> str:
        """Returns the user's new key, which cannot be had again."""
        if not user or user != user.strip() or not user.isprintable():
            raise ServingError(
                "A user's name must be printable, with no space at either end. Correct it."
            )
        keys = self.read()
        if any(key.user == user and not key.revoked for key in keys):
            raise ServingError(f"{user} has a key. Revoke it first, or choose another name.")
        # With this many random bits, a plain hash cannot be reversed by guessing.
        secret = f"sk-kimi-{secrets.token_hex(24)}"
        digest = hashlib.sha256(secret.encode()).hexdigest()
        new = UserKey(user=user, id=secrets.token_hex(6), sha256=digest, rate=rate, created=_now())
        self._write([*keys, new])
        return secret

    def revoke(self, user: str) -> None:
        """Revokes the user's key. Its record stays, so that its usage still has a name."""
        keys = self.read()
        own = [key for key in keys if key.user == user]
        if not own:
            # The name is not repeated, since it may be a key that was pasted in its place.
            raise ServingError("No user has that name. `kimi-agent serve keys list` shows them.")
        for key in own:
            key.revoked = key.revoked or _now()
        self._write(keys)

    def _write(self, keys: list[UserKey]) -> None:
        staged = self._file.with_suffix(".new")
        with open(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(msgspec.json.format(msgspec.json.encode(_StoredKeys(FORMAT_VERSION, keys))))
            file.flush()
            os.fsync(file.fileno())  # A power cut must not bring a revoked key back.
        staged.replace(self._file)


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
