"""Run a command with sandboxes at hand: python -m rigs.with_sandboxes podman|all|any COMMAND...

`all` wants Docker, bubblewrap and the programs that tests use. `any` makes do with one sandbox.
`podman` is `all`, and Podman too.
"""

import contextlib
import ctypes.util
import os
import signal
import subprocess
import sys

from agent.errors import SandboxError
from agent.sandbox.backends.bubblewrap import find_bubblewrap
from rigs.docker_engine import engine, engine_answers
from rigs.podman_engine import podman_engine
from rigs.system import install

_TEST_PROGRAMS = {
    **{name: name for name in ("curl", "openssl", "npm", "tmux", "dbus-daemon", "zsh", "fish")},
    "git-lfs": "git-lfs",
    "gpg": "gnupg",
    "ssh-keygen": "openssh-client",
    "rg": "ripgrep",
    "pgrep": "procps",
    "vim": "vim",
    "haproxy": "haproxy",
    "lowntfs-3g": "ntfs-3g",
    "mkfs.xfs": "xfsprogs",
    "notify-send": "libnotify-bin",
}
_BUBBLEWRAP = {"bwrap": "bubblewrap"} if sys.platform == "linux" else {}


def main() -> int:
    wanted, *command = sys.argv[1:]
    with_podman, wanted = wanted == "podman", wanted.replace("podman", "all")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The local model's llama.cpp needs OpenMP.
    openmp = {} if ctypes.util.find_library("gomp") else {"libgomp1": "libgomp1"}
    install({"git": "git", **openmp})
    if wanted == "all":
        install({**_TEST_PROGRAMS, **_BUBBLEWRAP})
    with contextlib.ExitStack() as cleanup:
        try:
            if wanted == "all" or os.geteuid() == 0 or not _bubblewrap_will_do():
                cleanup.enter_context(engine())
            if with_podman:
                cleanup.enter_context(podman_engine())
        except SandboxError as error:
            print(error, file=sys.stderr)
            if wanted == "all":
                return error.exit_code
            if os.geteuid() == 0:
                install(_BUBBLEWRAP)
        with subprocess.Popen(command) as process:
            try:
                return process.wait()
            except KeyboardInterrupt:
                process.terminate()
                return 130


def _bubblewrap_will_do() -> bool:
    """An ordinary user is offered this small package before a whole Docker engine."""
    if not engine_answers():
        install(_BUBBLEWRAP)
    try:
        find_bubblewrap()
    except SandboxError:
        return False
    return True


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (KeyboardInterrupt, EOFError):  # At a question, or during the set-up.
        sys.exit(130)
