"""Installing system packages and acting as root: at once as root, otherwise after asking."""

import os
import shutil
import subprocess
import sys


def find_program(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")


def as_root(purpose: str) -> list[str] | None:
    """What to put before a command to run it as root; None if that is not allowed."""
    if os.geteuid() == 0:
        return []
    if not (sys.stdin.isatty() and find_program("sudo")):
        return None
    agreed = input(f"Use sudo to {purpose}? [y/N] ").strip().lower() in ("y", "yes")
    return ["sudo"] if agreed and subprocess.run(["sudo", "-v"]).returncode == 0 else None


def install(packages_by_program: dict[str, str]) -> bool:
    """Install the Debian packages of the programs that are missing. True if none is left."""
    missing = [pkg for program, pkg in packages_by_program.items() if not find_program(program)]
    if not missing:
        return True
    prefix = as_root(f"install {', '.join(missing)}") if find_program("apt-get") else None
    if prefix is None:
        return False
    print(f"Installing {', '.join(missing)}", file=sys.stderr)
    apt = [*prefix, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    subprocess.run([*apt, "update"])  # One unreachable source should not stop the install.
    command = [*apt, "install", "--yes", "--no-install-recommends", *missing]
    return subprocess.run(command, stdout=subprocess.DEVNULL).returncode == 0
