"""Run a command with sandboxes at hand: python -m rigs.with_sandboxes all|any COMMAND...

`all` wants Docker, bubblewrap and the programs that tests use. `any` makes do with one sandbox.
"""

import contextlib
import os
import signal
import subprocess
import sys

from agent.errors import SandboxError
from rigs.docker_engine import engine
from rigs.system import find_program, install

_TEST_PROGRAMS = {
    **{name: name for name in ("curl", "openssl", "npm", "tmux", "dbus-daemon")},
    "rg": "ripgrep",
    "notify-send": "libnotify-bin",
}
_BUBBLEWRAP = {"bwrap": "bubblewrap"} if sys.platform == "linux" else {}


def main() -> int:
    wanted, *command = sys.argv[1:]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    install({"git": "git"})
    if wanted == "all":
        install({**_TEST_PROGRAMS, **_BUBBLEWRAP})
    with contextlib.ExitStack() as cleanup:
        try:
            # An ordinary user's demo needs no engine of its own: bubblewrap will do.
            if wanted == "all" or os.geteuid() == 0 or not find_program("bwrap"):
                cleanup.enter_context(engine())
        except SandboxError as error:
            print(error, file=sys.stderr)
            if wanted == "all":
                return error.exit_code
            install(_BUBBLEWRAP)
        with subprocess.Popen(command) as process:
            try:
                return process.wait()
            except KeyboardInterrupt:
                process.terminate()
                return 130


if __name__ == "__main__":
    sys.exit(main())
