"""Where settings, state and downloads live, and how private files are written."""

import contextlib
import fcntl
import hashlib
import logging
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from agent.errors import UsageError

logger = logging.getLogger(__name__)


_MAX_SOCKET_PATH_BYTES = 100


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
    def other_agents(self) -> tuple[Path, ...]:
        """Where the user keeps instructions, skills, commands and subagents for other agents."""
        if os.environ.get("KIMI_AGENT_HOME"):
            return ()
        return tuple(Path.home() / name for name in (".agents", ".kimi-code", ".claude"))

    @property
    def settings_file(self) -> Path:
        return self.config / "config.toml"

    @property
    def credentials_file(self) -> Path:
        return self.config / "credentials.json"

    @property
    def mcp_file(self) -> Path:
        return self.config / "mcp.json"

    @property
    def local_mcp_files(self) -> Path:
        """The folder of the user's own servers for single projects."""
        return self.config / "mcp-local"

    @property
    def mcp_logins_file(self) -> Path:
        return self.config / "mcp-logins.json"

    @property
    def sessions(self) -> Path:
        return self.state / "sessions"

    @property
    def spending(self) -> Path:
        return self.state / "spending"

    @property
    def checkpoints(self) -> Path:
        return self.state / "checkpoints"

    @property
    def projects(self) -> Path:
        return self.state / "projects"

    @property
    def environments(self) -> Path:
        return self.cache / "environments"

    def subagent_copies(self, workspace: Path) -> Path:
        return self.environments / folder_key(workspace) / "subagents"

    @property
    def private_folders(self) -> tuple[Path, ...]:
        return (self.config, self.state, self.cache, _short_folder())

    @property
    def daemon(self) -> Path:
        return self.state / "daemon"

    @property
    def log_file(self) -> Path:
        return self.state / "logs" / "kimi-agent.log"

    @property
    def socket(self) -> Path:
        usual = self.daemon / "daemon.sock"
        if len(os.fsencode(usual)) <= _MAX_SOCKET_PATH_BYTES:
            return usual
        return _short_folder() / f"{folder_key(self.state)}.sock"


def _short_folder() -> Path:
    return Path("/tmp").resolve() / f"kimi-agent-{os.geteuid()}"


def make_private_folder(folder: Path) -> None:
    try:
        folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        folder.mkdir(exist_ok=True, mode=0o700)
        status = folder.lstat()
        if status.st_uid != os.geteuid() or folder.is_symlink():
            raise UsageError(f"{folder} is a link, or another user's. Have it removed.")
        if status.st_mode & 0o077:
            folder.chmod(0o700)
    except OSError as error:
        raise unwritable(folder, error) from None


def folder_key(workspace: Path) -> str:
    """Returns the name under which a workspace's state is filed."""
    return hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16]


def current_workspace() -> Path:
    try:
        return Path.cwd()
    except OSError as error:
        raise UsageError(
            f"The current folder cannot be used: {error.strerror}. Change to one that exists."
        ) from None


def is_locked(path: Path) -> bool:
    """Tells whether any process holds a lock on the file."""
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def unwritable(path: Path, error: OSError) -> UsageError:
    return UsageError(
        f"Cannot write {path}: {error.strerror}. Free some space, correct the permissions, "
        "or point KIMI_AGENT_HOME at a writable folder."
    )


def make_folder_for(workspace: Path, folder: Path) -> None:
    """Makes a folder that the sandbox can write to.

    Under root, the sandbox acts as the workspace's owner, so that user gets the folder.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if os.geteuid() == 0:
        owner = workspace.stat()
        os.chown(folder, owner.st_uid, owner.st_gid, follow_symlinks=False)


def remove_tree(folder: Path) -> None:
    """Removes a folder, even if parts of it are read-only, as in Go's module cache."""
    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.lexists(folder):
        logger.warning("Could not remove all of %s", folder)


def check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise unwritable(folder, error) from None


def write_private(path: Path, data: bytes, durable: bool = True) -> None:
    """Replace a file in one step, readable by its owner alone."""
    path = path.resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            staged = Path(folder) / path.name
            staged.touch(mode=0o600)
            with staged.open("wb") as file:
                file.write(data)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            staged.replace(path)
    except OSError as error:
        raise unwritable(path, error) from None
