"""Finds the daemon, and starts it if need be."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from .kit.blocks import Declined
from .link import AddonLink, Lost, Task
from .settings import preferences

_PROTOCOL = 1
# Written by `kimi-agent blender install`, since Blender's PATH may not be the shell's.
_LAUNCHER = Path(__file__).with_name("launcher.json")
_NOT_INSTALLED = (
    "The daemon is not running, and kimi-agent was not found. In a terminal, run: "
    "kimi-agent blender install"
)


def connect() -> Task[AddonLink]:
    chosen = preferences()
    if chosen.port:
        address: str | tuple[str, int] = ("127.0.0.1", chosen.port)
    elif hasattr(socket, "AF_UNIX"):
        yield from _run("start", "--no-resume")
        address = str(json.loads((yield from _run("status", "--json")))["socket"])
    else:
        raise Declined("On Windows, set the daemon's port and token in the add-on's preferences.")
    return AddonLink(address)


def greet(link: AddonLink) -> Task[None]:
    chosen = preferences()
    try:
        yield from link.call("hello", 10, protocol=_PROTOCOL, token=chosen.token.strip())
    except Lost:
        if not chosen.port:
            raise
        raise Declined(
            f"No daemon answers on port {chosen.port}. In a terminal, run: "
            f"kimi-agent daemon start --stay --port {chosen.port}"
        ) from None


def _run(*arguments: str) -> Task[str]:
    command, variables = _launcher()
    # Blender may have set these for its own Python.
    environment = {name: v for name, v in os.environ.items() if not name.startswith("PYTHON")}
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                [*command, "daemon", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                env=variables | environment,
            )
        except OSError:
            raise Declined(_NOT_INSTALLED) from None
        deadline = time.monotonic() + 40
        try:
            while process.poll() is None:
                if time.monotonic() > deadline:
                    raise Declined("The daemon does not answer. Try: kimi-agent daemon stop")
                yield
        finally:
            process.kill()
        output.seek(0)
        said = output.read().decode(errors="replace").strip()
    if process.returncode:
        raise Declined(f"The daemon did not start: {said[-400:]}")
    return said


def _launcher() -> tuple[list[str], dict[str, str]]:
    try:
        stored = json.loads(_LAUNCHER.read_text(encoding="utf-8"))
        if stored["version"] == 1 and os.path.exists(stored["command"][0]):
            return stored["command"], stored["environment"]
    except (OSError, ValueError, KeyError):
        pass
    if program := shutil.which("kimi-agent"):
        return [program], {}
    raise Declined(_NOT_INSTALLED)
