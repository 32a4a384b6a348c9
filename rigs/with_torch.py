"""With torch, Triton, SGLang and fla-core at hand: python -m rigs.with_torch MODULE ARGUMENT...

They come from SGLang's CPU environment, which has this Python, and are installed once.
"""

import runpy
import site
import subprocess
import sys

from rigs.docker_engine import CACHE
from serving.cpu.environment import ensure_environment

ORACLE = "fla-core==0.6.0"


def main() -> None:
    python = ensure_environment(CACHE / "sglang", print)
    oracle = CACHE / ORACLE.replace("==", "-")
    if not (oracle / "fla").exists():
        install = ["pip", "install", "--quiet", "--no-deps", "--target", str(oracle), ORACLE]
        subprocess.run([sys.executable, "-m", *install], check=True)
    (packages,) = python.parents[1].glob("lib/*/site-packages")
    sys.path[1:1] = [str(packages), str(oracle)]
    site.addsitedir(str(packages))
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
