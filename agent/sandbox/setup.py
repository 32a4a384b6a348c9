"""Running a project's set-up command, once for each state of its lock files."""

import asyncio
import contextlib
import fcntl
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from agent.errors import SandboxError
from agent.network.policy import Policy
from agent.project.lock_files import lock_digest
from agent.sandbox.mounts import adopt_dependencies, dependency_folders
from agent.sandbox.proxy import Proxy
from agent.sandbox.sandbox import Refused, Sandbox
from agent.sandbox.spec import Backend, SandboxSpec
from agent.sandbox.storage import Environment

_TIMEOUT_SECONDS = 3600


async def ensure_set_up(
    command: str,
    backend: Backend,
    spec: SandboxSpec,
    environment: Environment,
    allowed_hosts: list[str],
    progress: Callable[[str], None],
    afterwards: Callable[[], None] | None = None,
) -> None:
    def digest() -> str:
        return lock_digest(spec.workspace, spec.private_folders)

    with open(environment.folder / "setup.lock", "w") as lock:
        while True:  # Another session may be running the same set-up.
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await asyncio.sleep(0.2)
        only_on_a_copy = spec.copy is None and environment.products.exists()
        if environment.is_set_up_for(await asyncio.to_thread(digest)) and not only_on_a_copy:
            return
        await asyncio.to_thread(environment.clear)
        progress(f"Setting up: {command}")
        # Install scripts are strangers' code, and have the network: they get nothing from --env.
        proxy = Proxy(Policy(allowed_hosts, any_host=True, private_networks=spec.full_network))
        sandbox = Sandbox(backend, replace(spec, env={}, read_only=False, fixed_system=True), proxy)
        hosts = await asyncio.to_thread(dependency_folders, spec)
        try:
            await _run(command, sandbox, progress)
        except Refused as refusal:
            raise SandboxError(f"The set-up command could not run: {refusal}") from None
        finally:
            await sandbox.close()
            if backend.isolated:
                await asyncio.to_thread(adopt_dependencies, spec, hosts)
        if afterwards:
            await asyncio.to_thread(afterwards)
        # Taken again, since installers write lock files.
        environment.mark_set_up(await asyncio.to_thread(digest))


async def _run(command: str, sandbox: Sandbox, progress: Callable[[str], None]) -> None:
    recent: deque[str] = deque(maxlen=15)
    argv = ["bash", "-e", "-o", "pipefail", "-c", "--", command]
    job, output = await sandbox.start_job(argv, wait=0.5, limit=2**16)
    while True:
        for line in filter(str.strip, output.data.decode(errors="replace").splitlines()):
            recent.append(line[:300])
            progress(line[:300])
        if output.exit_code is not None:
            break
        output = await sandbox.poll_job(job, wait=0.5, stop=output.seconds > _TIMEOUT_SECONDS)
    if output.exit_code:
        fate = "took more than an hour" if output.stopped else f"exited with {output.exit_code}"
        remedy = "Correct --setup (the `setup` setting)."
        if output.exit_code == 127:
            remedy += " " + sandbox.backend.missing_program("such program")
        elif sandbox.backend.isolated and "apt" in command:
            remedy += " It cannot change the image, so system packages belong in a Dockerfile."
        lines = [f"The set-up command {fate}:", *recent, *sandbox.take_problems(), remedy]
        raise SandboxError("\n".join(lines))
