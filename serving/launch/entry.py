"""Starts SGLang, in its own environment: python entry.py ARGUMENT...

Keys come from the environment and reach SGLang in a private file, so that no process list shows
them. This file is also run alone, so it may import only the standard library.
"""

import ipaddress
import json
import os
import runpy
import secrets
import sys
import tempfile
from importlib.metadata import entry_points

KEY_VARIABLE = "KIMI_SERVE_KEY"
ADMIN_KEY_VARIABLE = "SGLANG_ADMIN_API_KEY"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _check_plugin() -> None:
    """Exits if SGLang would not load the plugin. Once loaded, the plugin checks its own hooks."""
    allowed = os.environ.get("SGLANG_PLUGINS") or "kimi_agent"
    if not entry_points(group="sglang.srt.plugins", name="kimi_agent"):
        sys.exit("Error: kimi-agent's wheel is not beside SGLang. Build the rendered Dockerfile.")
    if "kimi_agent" not in allowed.replace(" ", "").split(","):
        sys.exit("Error: SGLANG_PLUGINS leaves out kimi_agent. Add it, or pass --no-kernels.")


def _reach_itself_directly(host: str) -> None:
    """Keeps SGLang's warm-up, which carries the key, from going through a web proxy."""
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if listed != "*":
        own = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        os.environ["no_proxy"] = f"{listed},{own}" if listed else own


def main() -> None:
    if os.environ.get("KIMI_SERVING_FEATURES"):
        _check_plugin()
    arguments, key = sys.argv[1:], os.environ.pop(KEY_VARIABLE, "").strip()
    host = arguments[arguments.index("--host") + 1] if "--host" in arguments else "127.0.0.1"
    if not (key or is_loopback(host)):
        sys.exit(f"Listening on {host} needs a key. Set {KEY_VARIABLE}.")
    _reach_itself_directly(host)
    # Without one, anybody with the ordinary key could swap the weights.
    os.environ[ADMIN_KEY_VARIABLE] = os.environ.get(ADMIN_KEY_VARIABLE) or secrets.token_hex(24)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as file:
        if key:
            # The file has no name of its own, so not even a kill leaves the key on a disk.
            json.dump({"api-key": key}, file)
            file.flush()
            os.symlink(f"/proc/{os.getpid()}/fd/{file.fileno()}", f"{folder}/keys.yaml")
            arguments += ["--config", f"{folder}/keys.yaml"]
        sys.argv = ["sglang", *arguments]
        runpy.run_module("sglang.launch_server", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
