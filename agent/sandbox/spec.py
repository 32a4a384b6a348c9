"""Defines what a sandbox is asked to be, and what a backend must provide."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from agent.protocol.events import ShowProgress
from agent.sandbox.programs import ProgramSet
from agent.workspace.detection.recipe import Toolchain
from agent.workspace.project.image_source import ImageBuild


@dataclass(frozen=True)
class Storage:
    """Host folders that outlive the sandbox. None of them lies in the workspace."""

    home: Path
    packages: Path
    git: Path
    accounts: Path
    """Holds the sandbox's `passwd` and `group`."""
    layers: Path
    """Takes the writes that must not last. It goes with the session or the attempt."""
    dependencies: Path | None = None
    """Holds the sandbox's own `.venv` and `node_modules`. Without it, the host's are shown."""
    shared: bool = False
    """Others use the same home, packages and dependencies, so writes to them go to layers."""


class AddedFolder(NamedTuple):
    """A folder beside the workspace that tools may change. Its patterns start at its own top."""

    path: Path
    secrets: tuple[str, ...] = ()
    unsearchable: tuple[str, ...] = ()
    fixed_settings: bool = False


@dataclass(frozen=True)
class SandboxSpec:
    """All that a sandbox is asked to be."""

    workspace: Path
    image: str | ImageBuild | None = None
    base_image: str | None = None
    toolchains: tuple[Toolchain, ...] = ()
    """What the project needs. They make up the image, unless the user chose one."""
    packages: tuple[str, ...] = ()
    """System packages to add to the image."""
    optional_packages: tuple[str, ...] = ()
    """System packages that the project names, which the image's distribution may lack."""
    on_demand: ProgramSet | None = None
    """Programs that are added only when a tool needs them."""
    env: Mapping[str, str] = field(default_factory=dict)
    settings_env: Mapping[str, str] = field(default_factory=dict)
    """Variables that configure package managers. Unlike `env`, set-up gets them too."""
    read_only: bool = False
    private_folders: tuple[Path, ...] = ()
    """Folders that must stay out of reach even when they lie in a mount."""
    secrets: tuple[str, ...] = ()
    """Patterns, as in .gitignore, for paths in the workspace that must stay out of reach."""
    unsearchable: tuple[str, ...] = ()
    """Patterns for paths that the search tool leaves out."""
    protected: tuple[Path, ...] = ()
    """Paths in the workspace or an added folder that cannot be changed, renamed or removed."""
    fixed_settings: bool = False
    """The project's settings restrict the agent, so it must not be able to remove them."""
    installing: bool = False
    """The sandbox is for set-up. Its system is read-only, so installers use the lasting home."""
    extra_mounts: tuple[Path, ...] = ()
    added: tuple[AddedFolder, ...] = ()
    """None of them holds the workspace or another, or lies in one."""
    skill_folders: tuple[Path, ...] = ()
    """The user's skills, and the project's above the workspace. They are shown read-only."""
    gpus: int | str | None = None
    full_network: bool = False
    storage: Storage | None = None
    memory_mb: int = 4096
    max_processes: int = 1024
    keep_processes: bool = False
    """With no sandbox, what commands left running outlives the agent."""
    copy: Path | None = None
    """A disposable copy that is mounted in the workspace's place."""
    shared_files: Path | None = None
    """Large files that the copy lacks, and that show through it."""

    @property
    def folders(self) -> tuple[Path, ...]:
        """The workspace, and then the added folders."""
        return (self.workspace, *(folder.path for folder in self.added))

    @property
    def has_secrets(self) -> bool:
        return bool(self.secrets) or any(folder.secrets for folder in self.added)

    def folder_of(self, path: str | Path) -> Path:
        """Returns the added folder that holds a path, or else the workspace."""
        whole = Path(os.path.normpath(self.workspace / path))
        return next(filter(whole.is_relative_to, self.folders), self.workspace)

    def on_host(self, path: Path) -> Path:
        """Returns where a path in the workspace really lies."""
        return self.copy / path.relative_to(self.workspace) if self.copy else path


class Mount(NamedTuple):
    """A path in the sandbox, and what may be done to it."""

    path: Path
    access: Literal["write", "read", "hidden", "overlay"]
    source: Path | None = None
    """The host's path, if it is another. For an overlay, it is the layer."""


class Pipe(Protocol):
    """A blocking byte stream to the guest. Each direction is used by one thread."""

    def send(self, data: bytes) -> None: ...

    def receive(self) -> bytes:
        """Returns the next bytes, or none once the guest has gone."""

    def close(self) -> None:
        """Ends the guest, and returns when it and all its processes are gone."""

    def diagnostics(self) -> str:
        """Returns the end of the guest's stderr."""


class Backend(Protocol):
    """A way to start the guest."""

    name: str
    isolated: bool
    identity: str
    """Changes when what was installed in the sandbox may no longer fit it."""

    def launch(self, python_arguments: list[str], spec: SandboxSpec, mounts: list[Mount]) -> Pipe:
        """Starts Python inside the sandbox. It blocks, and raises SandboxError."""

    def has_overlays(self, spec: SandboxSpec) -> bool:
        """Whether it can make overlay mounts. The first call may block."""

    def add_programs(self, programs: ProgramSet, spec: SandboxSpec) -> bool:
        """Gives later launches the programs. Returns False if that would change nothing."""

    def missing_program(self, program: str) -> str:
        """Tells the user where the program was looked for, and how to provide it."""


@runtime_checkable
class BuildsProfiles(Protocol):
    """A backend that has images, to which a profile can add programs."""

    def build_profile(self, name: str, progress: ShowProgress) -> None:
        """Builds a profile on the image, for `add_programs`. It blocks, and raises SandboxError."""

    def profile_command(self, name: str) -> str:
        """Returns the command with which the user can do the same."""
