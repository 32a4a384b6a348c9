"""What a sandbox is asked to be, and what a backend must provide."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class SandboxSpec:
    workspace: Path
    image: str | None = None
    base_image: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    read_only: bool = False
    private_folders: tuple[Path, ...] = ()
    """Folders that must stay out of reach even when they lie in the workspace."""
    memory_mb: int = 4096
    max_processes: int = 1024

    def hidden_folders(self) -> list[Path]:
        inside = {path for path in self.private_folders if path.is_relative_to(self.workspace)}
        return sorted(path for path in inside if not inside.intersection(path.parents))


class Pipe(Protocol):
    """A blocking byte stream to the helper. Each direction is used by one thread."""

    def send(self, data: bytes) -> None: ...

    def receive(self) -> bytes:
        """Empty once the helper has gone."""

    def close(self) -> None:
        """End the helper, and return when it and all its processes are gone."""

    def diagnostics(self) -> str:
        """The end of the helper's stderr."""


class Backend(Protocol):
    name: str
    isolated: bool

    def launch(self, python_arguments: list[str]) -> Pipe:
        """Start Python inside the sandbox. Blocks; raises SandboxError."""

    def missing_program(self, program: str) -> str:
        """Tell the user where the program was looked for, and how to provide it."""
