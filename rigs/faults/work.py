"""A random workspace, and random calls that change it."""

import random
import shlex
import subprocess
from pathlib import Path

from rigs.script import Call, call

RUN_TALLY = "ran"
"""Each shell call adds its own line to this file, so that a second run of it shows."""
_FOLDERS = ("src", "src/deep", "sp ace", "é你")
_NAMES = ("a.py", "b.txt", ".env", "-x", "data.bin")
_PATHS = [f"./{folder}/{name}" for folder in (".", *_FOLDERS) for name in _NAMES]
# Most take more than a page, so that a full disk has no room for them.
_SIZES = (0, 30, 5_000, 20_000, 60_000)


def make_workspace(rng: random.Random, root: Path) -> None:
    for folder in (*_FOLDERS, "empty"):
        (root / folder).mkdir(parents=True)
    for name in rng.sample(_PATHS, 16):
        path, size = root / name, rng.choice(_SIZES)
        path.write_bytes(
            rng.randbytes(size) if name.endswith(".bin") else _text(rng, size).encode()
        )
        path.chmod(rng.choice([0o644, 0o644, 0o600, 0o755]))
    (root / "link").symlink_to(rng.choice(_PATHS))
    if rng.random() < 0.3:
        subprocess.run(["git", "init", "--quiet", "--template="], cwd=root, check=True)


def random_call(rng: random.Random, label: str) -> Call:
    path = rng.choice(_PATHS)
    match rng.choice(["write", "write", "edit", "read", "job", "shell", "shell", "shell"]):
        case "write":
            return call("write", path=path, content=_text(rng, rng.choice(_SIZES)))
        case "edit":
            return call("edit", path=path, old="first line", new=f"first line, {label}")
        case "read":
            return call("read", path=path)
        case "job":
            return call("shell", command=f"setsid sleep 600 & sleep 600 # {label}", background=True)
    commands = [_random_command(rng) for _ in range(rng.randint(1, 4))]
    return call("shell", command="; ".join([f"echo {label} >> {RUN_TALLY}", *commands]))


def _random_command(rng: random.Random) -> str:
    path, other = map(shlex.quote, rng.sample(_PATHS, 2))
    folder = shlex.quote(rng.choice([*_FOLDERS, "empty", "new/er"]))
    return rng.choice(
        [
            f"seq {rng.choice(_SIZES)} > {path}",
            f"seq 2000 | tee -a {path}",
            f"rm -f {path}",
            f"mv {path} {other}",
            f"ln -sfn {path} {other}",
            f"chmod {rng.choice(['600', '755', '444'])} {path}",
            f"mkdir -p {folder}",
            f"rm -rf {folder}",
            f"rm -rf {folder} && echo file > {folder}",
            f"rm -f {path} && mkdir {path}",
            "sleep 0.05",
        ]
    )


def _text(rng: random.Random, size: int) -> str:
    return "first line\n" + rng.randbytes(size // 2).hex("\n", 30)
