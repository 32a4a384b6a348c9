"""Starting the local model's process."""

import asyncio
import contextlib
import importlib.util
import json
import logging
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from shlex import quote

from agent.config.settings import Settings
from agent.errors import ModelError, UsageError
from agent.model.endpoint import Endpoint
from agent.model.local.weights import DEFAULT_REPOSITORY
from agent.model.profiles import LOCAL
from agent.storage.paths import Home

logger = logging.getLogger(__name__)


_PACKAGES = ("xllamacpp", "gguf", "numpy", "huggingface_hub")


def check_installed() -> None:
    if missing := [name for name in _PACKAGES if importlib.util.find_spec(name) is None]:
        # The `pip` on PATH seldom belongs to the environment that this runs in.
        by_pipx = Path(sys.prefix, "pipx_metadata.json").exists()
        install = "pipx install --force" if by_pipx else f"{quote(sys.executable)} -m pip install"
        raise UsageError(
            f"The local model needs the `local` extra (missing: {', '.join(missing)}). "
            f"In kimi-agent's checkout, run `{install} '.[local]'`."
        )
    # Its wheel needs system libraries. Better to learn that before a download of gigabytes.
    trial = subprocess.run([sys.executable, "-P", "-c", "import xllamacpp"], capture_output=True)
    if trial.returncode:
        cause = trial.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it crashed"
        remedy = (
            "Install OpenMP's library: libgomp1 on Debian and Ubuntu, libgomp elsewhere."
            if "libgomp" in cause
            else "Install what it lacks, or choose another model."
        )
        raise UsageError(f"llama.cpp, which runs the local model, does not load: {cause}\n{remedy}")


async def start_local_model(
    settings: Settings, home: Home, progress: Callable[[str], None], cleanup: AsyncExitStack
) -> Endpoint:
    await asyncio.to_thread(check_installed)
    key = secrets.token_hex(16)
    log = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / "llama.log"
    # -P keeps the workspace, which is the current folder, off the import path.
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "agent.model.local.server"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    cleanup.push_async_callback(_stop, process)
    assert process.stdin and process.stdout
    order = {
        "source": settings.model_id.partition(":")[2] or DEFAULT_REPOSITORY,
        "cache": str(home.cache),
        "window": settings.context_window or LOCAL.window,
        "key": key,
        "log": str(log),
    }
    process.stdin.write(json.dumps(order).encode() + b"\n")
    while "loading" in (answer := json.loads(await process.stdout.readline() or "{}")):
        progress(f"Loading {answer['loading']}")
    if "url" in answer:
        logger.info("Started the local model as process %d", process.pid)
        return Endpoint(
            "local", "direct", f"{answer['url']}/v1", key, "the local model", is_embedded=True
        )
    if answer.get("exit_code"):
        error = UsageError if answer["exit_code"] == UsageError.exit_code else ModelError
        raise error(answer["error"])
    raise ModelError(
        f"The local model did not start: {_last_error(log) or answer.get('error', 'it crashed')}\n"
        "Check that the GGUF file is whole, and that there is enough free memory and disk."
    )


def _last_error(log: Path) -> str:
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    return next((line.partition(" E ")[2].strip() for line in lines if " E " in line), "")


async def _stop(process: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await process.communicate(b"")
