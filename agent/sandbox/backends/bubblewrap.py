"""Implements `--sandbox bwrap`, with fresh namespaces and the host's programs read-only."""

import glob
import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from agent.errors import SandboxError
from agent.sandbox.backends.host_programs import find_programs, find_toolchains
from agent.sandbox.backends.process_pipe import ProcessPipe
from agent.sandbox.layers import make_layer
from agent.sandbox.programs import ProgramSet
from agent.sandbox.spec import Mount, Pipe, SandboxSpec
from agent.workspace.host_path import find_on_host

logger = logging.getLogger(__name__)

_ISOLATION = ("--unshare-all", "--new-session", "--cap-drop", "ALL", "--hostname", "sandbox")
_SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
_OPENSUSE_CERTIFICATES = "/var/lib/ca-certificates"
# Not all of /etc: it holds credentials, and root may read them.
_SYSTEM_SETTINGS = (
    *("alternatives", "ld.so.*", "passwd", "group", "nsswitch.conf", "hosts", "localtime"),
    *("os-release", "mime.types", "protocols", "services", "fonts", "terminfo", "timezone"),
    *("java*", "maven", "python3*", "libreoffice"),
    # Each distribution keeps its certificates elsewhere, and links to them from the usual places.
    *("ssl/certs", "ssl/cert.pem", "ssl/ca-bundle.pem", "ssl/openssl.cnf", "ca-certificates"),
    *("pki/ca-trust", "pki/java", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
    "crypto-policies",
)
_LINKS = "/run/kimi-agent/bin"
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")


class BubblewrapBackend:
    """Starts the guest under bubblewrap."""

    name = "bwrap"
    isolated = True

    identity = f"bwrap {sys.base_prefix} {sys.version}"

    def __init__(self) -> None:
        self._program = find_bubblewrap()
        self._extra_arguments: list[str] = []
        self._extra_path: list[str] = []
        self._added: set[str] = set()
        self._has_overlays: bool | None = None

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
        toolchains = find_toolchains(spec.toolchains, spec.folders)
        for folder in toolchains.shown:
            argv += ["--ro-bind-try", folder, folder]
        argv += self._extra_arguments
        if spec.full_network:
            argv += ["--share-net", "--ro-bind-try", "/etc/resolv.conf", "/etc/resolv.conf"]
        for path, access, source in mounts:
            if access == "hidden" and path.is_dir():
                argv += ["--tmpfs", str(path), "--remount-ro", str(path)]
            elif access == "overlay":
                argv += _overlay_arguments(path, source)
            else:
                origin = os.devnull if access == "hidden" else str(source or path)
                argv += ["--bind" if access == "write" else "--ro-bind", origin, str(path)]
        # As process 1 the guest cannot be killed or stopped from inside, and takes all with it.
        argv += ["--as-pid-1", "--", str(python), *python_arguments]
        folders = [str(python.parent), *toolchains.path, *_SYSTEM_PATH, *self._extra_path]
        return ProcessPipe(argv, {"PATH": os.pathsep.join(dict.fromkeys(folders))})

    def has_overlays(self, spec: SandboxSpec) -> bool:
        """Tries an overlay mount, once. They need bubblewrap 0.10 and Linux 5.11."""
        assert spec.storage
        if self._has_overlays is None:
            folder = Path(tempfile.mkdtemp(dir=spec.storage.layers))
            layer = make_layer(folder, folder, spec.storage.accounts)
            trial = _try_running(self._program, _overlay_arguments(Path("/probe"), layer))
            self._has_overlays = trial.returncode == 0
            logger.info("bubblewrap can make overlay mounts: %s", self._has_overlays)
        return self._has_overlays

    def add_programs(self, programs: ProgramSet, spec: SandboxSpec) -> bool:
        found = find_programs(programs.on_host, spec.folders)
        if programs.label in self._added or not found.shown:
            return False
        self._added.add(programs.label)
        for path in found.shown:
            if not path.startswith("/usr/"):
                self._extra_arguments += ["--ro-bind-try", path, path]
        for name, program in found.programs.items():
            self._extra_arguments += ["--symlink", program, f"{_LINKS}/{name}"]
        self._extra_path.append(_LINKS)
        if found.python:
            self._extra_path.append(os.path.dirname(found.python))
        return True

    def missing_program(self, program: str) -> str:
        return (
            f"{program} is not in the bubblewrap sandbox, which sees only this machine's system "
            "folders. For the project's own toolchain and dependencies, pass --setup auto. "
            "Otherwise install it with the system's package manager, or use --sandbox docker "
            "with an --image that has it."
        )


def find_bubblewrap() -> str:
    """Returns the path of a bubblewrap that works here."""
    program = find_on_host("bwrap") if sys.platform == "linux" else None
    if program is None:
        raise SandboxError(
            "bubblewrap is not installed. On Linux, install the `bubblewrap` package."
        )
    trial = _try_running(program, ["--proc", "/proc"])
    if trial.returncode:
        raise SandboxError(
            f"bubblewrap cannot run here ({trial.stderr.decode(errors='replace').strip()}). "
            "Allow unprivileged user namespaces, or use Docker."
        )
    return program


def _try_running(program: str, arguments: list[str]) -> subprocess.CompletedProcess[bytes]:
    argv = [program, *_ISOLATION, *_system_arguments(), *arguments, "--", "/bin/sh", "-c", ":"]
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, env={})


def _overlay_arguments(path: Path, layer: Path | None) -> list[str]:
    return [
        *("--overlay-src", f"{layer}/lower"),
        *("--overlay", f"{layer}/upper", f"{layer}/work", str(path)),
    ]


def _system_arguments() -> list[str]:
    arguments = []
    for folder in _SYSTEM_FOLDERS:
        if os.path.islink(folder):
            arguments += ["--symlink", os.readlink(folder), folder]
        else:
            arguments += ["--ro-bind-try", folder, folder]
    arguments += ["--ro-bind-try", _OPENSUSE_CERTIFICATES, _OPENSUSE_CERTIFICATES]
    for pattern in _SYSTEM_SETTINGS:
        for path in glob.glob(f"/etc/{pattern}"):
            arguments += ["--ro-bind-try", path, path]
    return arguments
