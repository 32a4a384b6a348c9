"""Stands in for a parser, and reports what it is able to do."""

import contextlib
import json
import os
import resource
import socket
import sys
from pathlib import Path

from agent.sandbox.confined.confine import confine


def _attempts(task):
    top = Path(task["folder"])
    private, font = top / "private/file", top / "fonts/file"

    def connect():
        with socket.socket() as client:
            client.connect(("127.0.0.1", task["port"]))

    return {
        "read a file": private.read_bytes,
        "read a font": font.read_bytes,
        "list a folder": lambda: os.listdir(private.parent),
        "look at a path": private.stat,
        "make a file": (top / "fonts/new").touch,
        "write a font": lambda: font.write_text("changed"),
        "empty a font": lambda: os.open(font, os.O_RDONLY | os.O_TRUNC),
        "change a mode": lambda: private.chmod(0o600),
        "link a file": lambda: os.link(private, top / "fonts/link"),
        "delete a file": private.unlink,
        "connect": connect,
        "make a local socket": lambda: socket.socket(socket.AF_UNIX),
        "signal": lambda: os.kill(task["pid"], 0),
        "fork": lambda: os.fork() or os._exit(0),
        **(
            {
                "read an environment": Path(f"/proc/{task['pid']}/environ").read_bytes,
                "limit a process": lambda: resource.prlimit(task["pid"], resource.RLIMIT_CORE),
            }
            if sys.platform == "linux"
            else {}
        ),
    }


def main():
    task = json.load(sys.stdin)
    if task.get("confined", True):
        confine(30, 2**28, task.get("readable", ()))
    if task["do"] == "attempts":
        results = {}
        for name, attempt in _attempts(task).items():
            results[name] = False
            with contextlib.suppress(PermissionError):
                attempt()
                results[name] = True
        print(json.dumps(results))
    elif task["do"] == "surroundings":
        print(os.environ, sys.path)
    elif task["do"] == "hoard":
        print(len([b"x" * 2**20 + bytes([n % 256]) for n in range(1024)]))
    while task["do"] in ("spin", "flood"):
        sys.stdout.write("x" * 1000 if task["do"] == "flood" else "")
