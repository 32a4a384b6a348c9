"""Confinement on macOS, with the system's own sandbox."""

import ctypes
import os
import resource
import threading
import time
from collections.abc import Sequence

# Of the system's values only the hardware's, since others hold each process's environment.
_PROFILE = (
    '(version 1)(deny default)(deny process-info*)(allow sysctl-read (sysctl-name-prefix "hw."))'
)


def restrict(readable: Sequence[str]) -> None:
    folders = "".join(f'(allow file-read* (subpath "{folder}"))' for folder in readable)
    system, problem = ctypes.CDLL("/usr/lib/libSystem.B.dylib"), ctypes.c_char_p()
    profile = (_PROFILE + folders).encode()
    if system.sandbox_init(profile, ctypes.c_uint64(0), ctypes.byref(problem)):
        raise OSError((problem.value or b"its sandbox did not start").decode(errors="replace"))


def watch_memory(most_bytes: int) -> None:
    """Ends the process once it has used too much, since macOS enforces no limit on memory."""

    def watch() -> None:
        while resource.getrusage(resource.RUSAGE_SELF).ru_maxrss <= most_bytes:
            time.sleep(0.05)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
