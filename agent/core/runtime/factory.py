"""The factory that starts sandboxes and runtimes on one workspace."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from agent.config.hosts import Host
from agent.config.layers import LoadedSettings
from agent.config.ports import Forward, PublishedPort, TcpService
from agent.config.settings import Settings
from agent.config.trust import load_decisions, save_decisions
from agent.core.grants import Grants
from agent.core.host_questions import HostQuestions
from agent.core.permissions import PermissionGate
from agent.core.rules import Rules
from agent.core.runtime.mcp_servers import McpServers
from agent.core.runtime.recorder import checkpoint_store, store_of
from agent.core.runtime.runtime import Runtime
from agent.core.runtime.safeguards import Safeguards
from agent.protocol.events import Approver, Emit, Notice, Progress
from agent.sandbox.environment import OFFLINE
from agent.sandbox.network.policy import Ask, NetworkPolicy
from agent.sandbox.network.ports import Ports
from agent.sandbox.network.proxy import Proxy
from agent.sandbox.sandbox import Sandbox
from agent.sandbox.setup.plan import SetupPlan
from agent.sandbox.setup.unreviewed import UnreviewedChanges
from agent.sandbox.spec import Backend, SandboxSpec
from agent.sandbox.storage import Environment, Installed
from agent.storage.paths import Home
from agent.storage.renames import follow_rename
from agent.storage.sessions import SessionStore
from agent.text.escaping import well_formed
from agent.text.wording import shorten
from agent.tools.git.access import GitAccess
from agent.workspace.worktrees.location import Worktree, worktree_at

if TYPE_CHECKING:
    from agent.sandbox.network.indexes import Indexes
    from agent.sandbox.setup.installer import Installer


class RuntimeFactory(Struct, frozen=True, kw_only=True):
    """`prepare_factory` makes it. It holds what any number of sandboxes on a workspace share."""

    loaded: LoadedSettings
    home: Home
    backend: Backend
    spec: SandboxSpec
    rules: Rules
    environment: Environment
    plan: SetupPlan | None
    test: str | None
    """The test command of `fix`."""
    indexes: "Indexes | None"
    """The user's own package indexes. They are read only where packages may be installed."""

    @property
    def settings(self) -> Settings:
        return self.loaded.settings

    def installer(self, emit: Emit) -> "Installer":
        from agent.sandbox.setup.installer import Installer
        from agent.sandbox.setup.script import ScriptRunner

        assert self.plan and self.indexes
        runner = ScriptRunner(
            self.backend,
            self.indexes,
            self.settings.allow_hosts,
            lambda text, transient=False: emit(Progress(well_formed(text), transient)),
        )
        return Installer(
            plan=self.plan,
            environment=self.environment,
            runner=runner,
            unreviewed=UnreviewedChanges(self.home, self.spec.workspace),
            notice=lambda text: emit(Notice(well_formed(text))),
            test=self.test,
        )

    async def set_up(self, spec: SandboxSpec, emit: Emit, agreed: bool = False) -> Installed | None:
        """Installs the project's dependencies, unless they are up to date."""
        if not (agreed or self.test is not None) and (worktree := worktree_at(spec.workspace)):
            await self._reuse_setup(worktree, emit)
        return await self.installer(emit).ensure(spec, agreed) if self.plan else None

    async def _reuse_setup(self, worktree: Worktree, emit: Emit) -> None:
        from agent.sandbox.setup.reuse import SetupReuse

        loop = asyncio.get_running_loop()
        reuse = SetupReuse(
            worktree=worktree,
            spec=self.spec,
            environment=self.environment,
            progress=lambda text: loop.call_soon_threadsafe(emit, Progress(well_formed(text))),
        )
        try:
            await reuse.ensure(self.plan, self.backend.isolated)
        except OSError as error:
            cause = shorten(str(error), 300)
            emit(Notice(well_formed(f"Cannot copy the project's dependencies: {cause}")))

    def new_gate(self, approver: Approver | None) -> PermissionGate:
        def remember(setting: str, item: str) -> None:
            decisions = load_decisions(self.home, self.spec.workspace)
            decisions.approved()[setting].append(item)
            save_decisions(self.home, self.spec.workspace, decisions)

        assert self.settings.mode
        grants = Grants(self.home, self.spec.workspace)
        return PermissionGate(self.settings.mode, self.rules, approver, remember, grants)

    def new_ports(self, emit: Emit, *, publishes: bool, offers_servers: bool = False) -> Ports:
        forwards: list[Forward] = [*map(TcpService.parse, self.settings.connect)]
        if publishes:
            forwards += map(PublishedPort.parse, self.settings.publish)
        return Ports(forwards, lambda text: emit(Notice(text)), offers_servers)

    def start_sandbox(
        self, spec: SandboxSpec, emit: Emit, ask: Ask | None = None, ports: Ports | None = None
    ) -> Sandbox:
        """Begins to start a sandbox, which the caller closes. `ask` decides about new hosts.

        Without `ports`, it reaches the user's services and publishes nothing.
        """
        policy = self._network_policy(spec, ask)
        if self.plan and self.backend.isolated and not policy.has_way_out:
            spec = replace(spec, settings_env={**spec.settings_env, **OFFLINE})
        proxy = Proxy(policy, lambda text: emit(Notice(text)))
        sandbox = Sandbox(self.backend, spec, proxy, ports or self.new_ports(emit, publishes=False))
        sandbox.start()
        return sandbox

    def start_runtime(
        self,
        spec: SandboxSpec,
        *,
        session: str,
        gate: PermissionGate,
        setup_facts: dict[str, str],
        emit: Emit,
        mcp_servers: Mapping[str, Any] | None = None,
        ports: Ports | None = None,
    ) -> Runtime:
        """Begins to start a runtime, which the caller closes.

        One on a copy of the workspace has no checkpoints, git that writes, or MCP servers.
        """
        home, project = self.home, self.spec.workspace
        stores = []
        if self.settings.checkpoints and not spec.copy:
            stores.append(checkpoint_store(home, project, self.settings))
            for folder in spec.added:
                follow_rename(home.state, folder.path, claim=True)
                stores.append(store_of(home, folder.path))
        sessions = SessionStore(home.sessions, project)
        ask = HostQuestions(gate).refusal if gate.can_ask else None
        sandbox = self.start_sandbox(spec, emit, ask, ports)
        safeguards = Safeguards(sandbox, gate, stores, sessions, emit)
        runtime = Runtime(
            sandbox=sandbox,
            gate=gate,
            safeguards=safeguards,
            git=None,
            servers=McpServers(sandbox, home, emit),
            setup_facts=setup_facts,
            project=project,
            home=home,
            emit=emit,
        )
        if not spec.copy:
            runtime.git = GitAccess(sandbox, session, safeguards)
            runtime.servers.prepare(self.loaded, mcp_servers or {})
        return runtime

    def _network_policy(self, spec: SandboxSpec, ask: Ask | None) -> NetworkPolicy:
        async def package_hosts() -> list[Host]:
            from agent.sandbox.setup.package_hosts import find_package_hosts

            return await find_package_hosts(self.backend, self.spec, self.environment)

        def denying_rule(url: str) -> str | None:
            rule = self.rules.denied_by("fetch", url)
            return rule.text if rule else None

        return NetworkPolicy(
            self.settings.allow_hosts,
            ask,
            any_host=spec.full_network,
            private_networks=spec.full_network,
            indexes=self.indexes.hosts if self.indexes else (),
            denying_rule=denying_rule,
            find_package_hosts=package_hosts if self.backend.isolated else None,
        )
