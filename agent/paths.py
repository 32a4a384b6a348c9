"""Where settings, state and downloads live, and how private files are written."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from agent.errors import UsageError


@dataclass(frozen=True)
class Home:
    config: Path
    state: Path
    cache: Path

    @classmethod
    def locate(cls) -> "Home":
        if chosen := os.environ.get("KIMI_AGENT_HOME"):
            root = Path(chosen).expanduser().resolve()
            return cls(root, root, root / "cache")
        import platformdirs

        folders = platformdirs.PlatformDirs("kimi-agent")
        return cls(
            folders.user_config_path.resolve(),
            folders.user_state_path.resolve(),
            folders.user_cache_path.resolve(),
        )

    @property
    def settings_file(self) -> Path:
        return self.config / "config.toml"

    @property
    def credentials_file(self) -> Path:
        return self.config / "credentials.json"

    @property
    def sessions(self) -> Path:
        return self.state / "sessions"

    @property
    def private_folders(self) -> tuple[Path, ...]:
        return (self.config, self.state)


def current_workspace() -> Path:
    try:
        return Path.cwd()
    except OSError as error:
        raise UsageError(
            f"The current folder cannot be used: {error.strerror}. Change to one that exists."
        ) from None


def unwritable(path: Path, error: OSError) -> UsageError:
    return UsageError(
        f"Cannot write {path}: {error.strerror}. Free some space, correct the permissions, "
        "or point KIMI_AGENT_HOME at a writable folder."
    )


def check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise unwritable(folder, error) from None


def write_private(path: Path, data: bytes) -> None:
    """Replace a file in one step, readable by its owner alone."""
    path = path.resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            staged = Path(folder) / path.name
            staged.touch(mode=0o600)
            with staged.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            staged.replace(path)
    except OSError as error:
        raise unwritable(path, error) from None
