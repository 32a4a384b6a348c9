"""Prints the system, its languages and its package managers, as JSON. It is a process of its own.

Usage: inventory.py FOLDER..., with the folders whose programs must not run.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time

_LANGUAGES = {
    **dict.fromkeys(("python3", "node", "deno", "bun", "rustc", "ruby", "php"), "--version"),
    **dict.fromkeys(("dotnet", "gcc", "clang"), "--version"),
    "go": "version",
    "java": "-version",
}
_MANAGERS = (
    *("pip", "uv", "poetry", "conda", "npm", "pnpm", "yarn", "cargo", "mvn", "gradle"),
    *("bundle", "composer", "make", "cmake"),
)
_SECONDS = 2


def system() -> str:
    host = os.uname()
    name = "macOS" if host.sysname == "Darwin" else host.sysname
    with contextlib.suppress(OSError), open("/etc/os-release", errors="replace") as file:
        found = re.search(r'(?m)^PRETTY_NAME="?([\w ./()-]{1,60})', file.read())
        name = found[1] if found else name
    return f"{name}, {host.machine}"


def versions(path: str) -> list[str]:
    started = {}
    for name, option in _LANGUAGES.items():
        with contextlib.suppress(OSError):
            # Outside the project, whose files could make a version manager download or run things.
            started[name] = subprocess.Popen(
                [name, option],
                cwd="/",
                env=dict(os.environ, PATH=path),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
    found, deadline = [], time.monotonic() + _SECONDS
    for name, process in started.items():
        try:
            printed, _ = process.communicate(timeout=max(deadline - time.monotonic(), 0.05))
        except subprocess.TimeoutExpired:
            process.kill()
            found.append(name)
            continue
        number = re.search(rb"\d{1,4}(\.\d{1,4}){1,2}", printed)
        if process.returncode == 0:
            found.append(f"{name} {number[0].decode()}" if number else name)
    return found


def main() -> None:
    shunned = tuple(os.path.realpath(folder) + "/" for folder in sys.argv[1:])
    folders = filter(os.path.isabs, os.get_exec_path())
    path = os.pathsep.join(f for f in folders if not f"{os.path.realpath(f)}/".startswith(shunned))
    path = path or os.defpath
    managers = [name for name in _MANAGERS if shutil.which(name, path=path)]
    print(json.dumps({"system": system(), "languages": versions(path), "managers": managers}))


if __name__ == "__main__":
    main()
