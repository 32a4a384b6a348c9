"""Ties a task's process to its batch, so that it ends even if the batch is killed."""

import os
import signal
import threading

VARIABLE = "_KIMI_AGENT_LIFELINE"
"""Names the reading end of a pipe, whose other end only the batch holds."""


def end_with_the_batch() -> None:
    """Has this process stop as at SIGTERM when the pipe closes. Outside a batch it does nothing."""
    if not (descriptor := os.environ.pop(VARIABLE, "")):
        return

    def watch() -> None:
        os.read(int(descriptor), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
