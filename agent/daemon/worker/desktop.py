"""Desktop notifications."""

import contextlib
import html
import os
import subprocess
import sys
import threading

from agent.text.escaping import printable
from agent.text.wording import shorten
from agent.workspace.host_path import program_path

_APPLESCRIPT = "on run {t, b}\ndisplay notification b with title t\nend run"


def notify(title: str, body: str) -> None:
    title, body = (shorten(printable(" ".join(text.split())), 200) for text in (title, body))
    if sys.platform == "darwin":
        argv = ["osascript", "-e", _APPLESCRIPT, "--", title, body]
    else:
        # The body is markup to the desktop, and notify-send expands backslashes in it.
        markup = html.escape(body, quote=False).replace("\\", "\\\\")
        argv = ["notify-send", "--app-name=kimi-agent", "--", title, markup]
    threading.Thread(target=_run, args=(argv,)).start()


def _run(argv: list[str]) -> None:
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):  # There may be no desktop.
        env = os.environ | {"PATH": program_path()}
        subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=5, env=env)
