"""Runs set-up's commands in a sandbox of their own, with the network or without it."""

import asyncio
import shlex
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from agent.config.hosts import Host
from agent.protocol.events import ShowProgress
from agent.sandbox.environment import OFFLINE
from agent.sandbox.mounts import adopt_dependencies, dependency_folders
from agent.sandbox.network.indexes import Indexes
from agent.sandbox.network.policy import NetworkPolicy
from agent.sandbox.network.proxy import Proxy
from agent.sandbox.sandbox import Refused, Sandbox
from agent.sandbox.setup.plan import SetupFailed
from agent.sandbox.spec import Backend, SandboxSpec
from agent.text.escaping import without_escapes

_TIMEOUT_SECONDS = 3600
_KEPT_LINES = 200
# Hook installers would leave files behind, and nothing that they write to git's folder is kept.
_QUIET = {"HUSKY": "0", "SKIP_INSTALL_SIMPLE_GIT_HOOKS": "1", "PIP_PROGRESS_BAR": "off"}
# In memory, so that no credential reaches a disk.
_WRITE_LOGINS = """\
export NETRC=/dev/shm/netrc NPM_CONFIG_USERCONFIG=/dev/shm/npmrc
(umask 077; printf %s "$KIMI_NETRC" >"$NETRC"; printf %s "$KIMI_NPMRC" >/dev/shm/npmrc)
"""
# uv rebuilds a project only when its manifest changes.
_REINSTALL_WITH_UV = """\
export XDG_CONFIG_DIRS=/tmp/rebuild; mkdir -p /tmp/rebuild/uv
echo {setting} >/tmp/rebuild/uv/uv.toml
"""


@dataclass(frozen=True)
class ScriptRunner:
    """Runs set-up's scripts, without the variables of --env. Its methods raise SetupFailed."""

    backend: Backend
    indexes: Indexes
    allowed_hosts: Sequence[str]
    progress: ShowProgress

    async def online(self, script: str, spec: SandboxSpec) -> set[Host]:
        """Runs a script with the network and credentials. Returns the hosts that it reached."""
        indexes = self.indexes
        policy = NetworkPolicy(
            [*self.allowed_hosts, *map(str, indexes.hosts)],
            any_host=True,
            private_networks=spec.full_network,
            indexes=indexes.hosts,
        )
        env = dict(indexes.secret_variables)
        if self.backend.isolated and (indexes.logins or indexes.npm_logins):
            env |= {"KIMI_NETRC": indexes.netrc, "KIMI_NPMRC": indexes.npmrc}
            script = _WRITE_LOGINS + script
        await self._run(script, replace(spec, env=env, skill_folders=()), policy)
        return policy.reached

    async def offline(
        self, script: str, spec: SandboxSpec, reinstall: Collection[str] = ()
    ) -> None:
        """Runs a script with no network.

        `reinstall` names Python packages that must be built anew.
        """
        if reinstall and self.backend.isolated:
            setting = shlex.quote(f"reinstall-package = {sorted(reinstall)}")
            script = _REINSTALL_WITH_UV.format(setting=setting) + script
        env = OFFLINE if self.backend.isolated else {}
        await self._run(script, replace(spec, env=env, full_network=False), NetworkPolicy())

    async def _run(self, script: str, spec: SandboxSpec, policy: NetworkPolicy) -> None:
        quiet = _QUIET if self.backend.isolated else {}
        spec = replace(spec, env={**quiet, **spec.env}, read_only=False, installing=True)
        sandbox = Sandbox(self.backend, spec, Proxy(policy))
        hosts_own = await asyncio.to_thread(dependency_folders, spec)
        try:
            await self._follow(script, sandbox)
        except Refused as refusal:
            raise SetupFailed(f"could not run: {refusal}") from None
        finally:
            await sandbox.close()
            if self.backend.isolated and not (spec.storage and spec.storage.shared):
                await asyncio.to_thread(adopt_dependencies, spec, hosts_own)

    async def _follow(self, script: str, sandbox: Sandbox) -> None:
        recent: deque[str] = deque(maxlen=_KEPT_LINES)
        argv = ["bash", "-e", "-o", "pipefail", "-c", "--", script]
        job, output = await sandbox.jobs.start(argv, wait=0.5, limit=2**18)
        pending = b""
        while True:
            # Whole lines only, so that no credential is split.
            *lines, pending = (pending + output.data).replace(b"\r", b"\n").split(b"\n")
            if output.exit_code is not None:
                lines.append(pending)
            for line in lines:
                if text := self._masked(line).rstrip():
                    recent.append(text[:300])
                    self.progress(text[:300], True)
            if output.exit_code is not None:
                break
            pending = pending[-(2**16) :]
            output = await sandbox.jobs.poll(
                job.id, wait=0.5, stop=output.seconds > _TIMEOUT_SECONDS
            )
        if output.exit_code:
            fate = "took more than an hour" if output.stopped else f"exited with {output.exit_code}"
            raise SetupFailed(
                fate, "\n".join([*recent, *sandbox.take_problems()]), output.exit_code
            )

    def _masked(self, line: bytes) -> str:
        text = without_escapes(line.decode(errors="replace"))
        for secret in filter(None, self.indexes.secrets):
            text = text.replace(secret, "[redacted]")
        return text
