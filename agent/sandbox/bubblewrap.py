"""`--sandbox bwrap`: the host's system programs, read-only, in fresh namespaces."""

import glob
import os
import shutil
import subprocess
import sys
from pathlib import Path

from agent.errors import SandboxError
from agent.sandbox.process_pipe import ProcessPipe
from agent.sandbox.spec import Mount, Pipe, SandboxSpec

_ISOLATION = ("--unshare-all", "--new-session", "--cap-drop", "ALL", "--hostname", "sandbox")
_SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
# Not all of /etc: it holds credentials, and root may read them.
_SYSTEM_SETTINGS = (
    *("alternatives", "ld.so.*", "passwd", "group", "nsswitch.conf", "hosts", "localtime"),
    *("os-release", "mime.types", "protocols", "services", "ssl/certs", "fonts", "java*"),
    "python3*",
)
_LINKS = "/run/kimi-agent/bin"
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")


class BubblewrapBackend:
    name = "bwrap"
    isolated = True

    identity = f"bwrap {sys.base_prefix} {sys.version}"

    def __init__(self) -> None:
        self._program = find_bubblewrap()
        self._extra_arguments: list[str] = []
        self._extra_path: list[str] = []

    def launch(self, python_arguments: list[str], spec: SandboxSpec, mounts: list[Mount]) -> Pipe:
        python = Path(sys.executable).resolve()
        installation = Path(sys.base_prefix).resolve()
        if not python.is_relative_to(installation):  # A virtual environment made with copies.
            python = installation / "bin" / f"python3.{sys.version_info.minor}"
        argv = [self._program, *_ISOLATION, *_system_arguments()]
        argv += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        # Only these two: the prefix may be a folder such as ~/.local, which holds much else.
        for folder in (str(installation / "bin"), str(installation / sys.platlibdir)):
            if not folder.startswith("/usr/"):
                argv += ["--ro-bind", folder, folder]
        argv += self._extra_arguments
        if spec.full_network:
            argv += ["--share-net", "--ro-bind-try", "/etc/resolv.conf", "/etc/resolv.conf"]
        for path, access, source in mounts:
            if access == "hidden" and path.is_dir():
                argv += ["--tmpfs", str(path), "--remount-ro", str(path)]
            else:
                origin = os.devnull if access == "hidden" else str(source or path)
                argv += ["--bind" if access == "write" else "--ro-bind", origin, str(path)]
        # As process 1 the helper cannot be killed or stopped from inside, and takes all with it.
        argv += ["--as-pid-1", "--", str(python), *python_arguments]
        folders = [str(python.parent), *_SYSTEM_PATH, *self._extra_path]
        return ProcessPipe(argv, {"PATH": os.pathsep.join(dict.fromkeys(folders))})

    def equip_for_3d(self, spec: SandboxSpec) -> bool:
        from agent.sandbox.host_programs import find_3d_programs

        found = find_3d_programs(spec.workspace)
        if self._extra_path or not found.shown:
            return False
        for path in found.shown:
            if not path.startswith("/usr/"):
                self._extra_arguments += ["--ro-bind-try", path, path]
        for name, program in found.programs.items():
            self._extra_arguments += ["--symlink", program, f"{_LINKS}/{name}"]
        self._extra_path = [_LINKS, *([os.path.dirname(found.python)] if found.python else [])]
        return True

    def missing_program(self, program: str) -> str:
        return (
            f"{program} is not in the bubblewrap sandbox, which sees only this machine's system "
            "folders. Install it with the system's package manager, or use --sandbox docker "
            "with an --image that has it."
        )


def find_bubblewrap() -> str:
    """The path of a bubblewrap that works here."""
    program = shutil.which("bwrap") if sys.platform == "linux" else None
    if program is None:
        raise SandboxError(
            "bubblewrap is not installed. On Linux, install the `bubblewrap` package."
        )
    trial = subprocess.run(
        [program, *_ISOLATION, *_system_arguments(), "--proc", "/proc", "--", "/bin/sh", "-c", ":"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env={},
    )
    if trial.returncode:
        raise SandboxError(
            f"bubblewrap cannot run here ({trial.stderr.decode(errors='replace').strip()}). "
            "Allow unprivileged user namespaces, or use Docker."
        )
    return program


def _system_arguments() -> list[str]:
    arguments = []
    for folder in _SYSTEM_FOLDERS:
        if os.path.islink(folder):
            arguments += ["--symlink", os.readlink(folder), folder]
        else:
            arguments += ["--ro-bind-try", folder, folder]
    for pattern in _SYSTEM_SETTINGS:
        for path in glob.glob(f"/etc/{pattern}"):
            arguments += ["--ro-bind-try", path, path]
    return arguments
