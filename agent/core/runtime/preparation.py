"""Turns settings into a runtime factory: the backend, the sandbox's spec and its storage."""

import asyncio
import concurrent.futures
import contextlib
import os
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from agent.config.files import PROJECT_FILE
from agent.config.hosts import PACKAGES
from agent.config.layers import LoadedSettings
from agent.config.settings import AUTO
from agent.core.rules import Rules, secret_patterns
from agent.core.runtime.added_folders import find_added_folders, holds_home, restrict, skill_folders
from agent.core.runtime.factory import RuntimeFactory
from agent.errors import UsageError
from agent.protocol.events import Emit, Notice, Progress, ShowProgress
from agent.sandbox.backends.select import choose_backend
from agent.sandbox.environment import HOME
from agent.sandbox.mounts import remove_mount_points
from agent.sandbox.setup.plan import SetupPlan, detected_plan
from agent.sandbox.spec import SandboxSpec
from agent.sandbox.storage import Environment
from agent.storage.paths import Home
from agent.text.escaping import well_formed
from agent.tools.three_d.program_set import PROGRAMS_3D
from agent.workspace.copies import scratch_folder

T = TypeVar("T")
_RESTRICTIONS = ("secrets", "deny", "mode")


async def prepare_factory(
    loaded: LoadedSettings,
    workspace: Path,
    home: Home,
    emit: Emit,
    cleanup: contextlib.AsyncExitStack,
    *,
    test: str | None = None,
) -> RuntimeFactory:
    """Chooses a backend and plans the set-up. With `test`, the sandboxes will hold copies."""
    # A benchmark's throwaway container may keep its task there, and asks for no protection at all.
    if loaded.settings.sandbox != "none" or loaded.settings.checkpoints:
        _refuse_home(workspace)
    settings = loaded.settings
    names = settings.add_dir if test is None else ()
    added = find_added_folders(names, workspace, home, lambda text: emit(Notice(well_formed(text))))
    if settings.add_dir and test is not None:
        emit(Notice("`fix` changes only this folder, so the `add_dir` setting is ignored."))
    rules = Rules(settings.allow, settings.deny, workspace, added)
    plan = await _plan_setup(settings.setup, workspace, emit)
    spec = _specify(loaded, workspace, home)
    spec = replace(
        spec,
        added=tuple(restrict(path, own, settings, workspace, rules) for path, own in added.items()),
        skill_folders=skill_folders(home, workspace, added, spec.secrets),
    )
    if plan:
        spec = replace(spec, toolchains=plan.toolchains, optional_packages=plan.packages)
    backend = await in_thread(
        lambda progress: choose_backend(settings.sandbox, spec, home.cache, progress), emit
    )
    for notice in _notices(loaded, spec, backend.name):
        emit(Notice(well_formed(notice)))
    environment = Environment(
        home,
        workspace,
        f"{backend.identity}\0{plan and _setup_identity(plan, test)}",
        cleanup.enter_context(scratch_folder(home)),
        setup=plan is not None,
        on_copies=test is not None and backend.isolated,
    )
    cleanup.enter_context(environment.in_use())
    indexes = None
    if plan or PACKAGES in settings.allow_hosts:
        from agent.sandbox.network.indexes import find_indexes

        indexes = find_indexes(settings.setup_env)
    variables = dict(indexes.variables) if indexes else {}
    if plan and backend.isolated:
        variables |= {name: str(HOME / path) for name, path in plan.home_variables.items()}
    spec = replace(
        spec, storage=environment.storage, settings_env=variables if backend.isolated else {}
    )
    if plan:
        cleanup.callback(_tidy_workspace, environment, spec)
    return RuntimeFactory(
        loaded=loaded,
        home=home,
        backend=backend,
        spec=spec,
        rules=rules,
        environment=environment,
        plan=plan,
        test=test,
        indexes=indexes,
    )


async def _plan_setup(setup: str | None, workspace: Path, emit: Emit) -> SetupPlan | None:
    if setup != AUTO:
        return SetupPlan(setup) if setup else None
    from agent.workspace.detection.project import why_unrecognised

    plan = await asyncio.to_thread(detected_plan, workspace)
    if plan is None:
        emit(Notice(well_formed(why_unrecognised(workspace))))
    return plan


def _setup_identity(plan: SetupPlan, test: str | None) -> tuple[object, ...]:
    from agent.sandbox.setup.extras import preparation_for

    return plan.install, plan.build, preparation_for(test)


def _refuse_home(workspace: Path) -> None:
    if workspace != workspace.parent and holds_home(workspace):
        raise UsageError(
            f"{workspace} is your home folder, or holds it, so the agent could read your keys "
            "and change your shell's settings. Start kimi-agent in a project's folder."
        )


def _tidy_workspace(environment: Environment, spec: SandboxSpec) -> None:
    if not environment.used_by_others():  # Removing a mount point would unmount it for them.
        remove_mount_points(spec)


def _specify(loaded: LoadedSettings, workspace: Path, home: Home) -> SandboxSpec:
    settings = loaded.settings
    return SandboxSpec(
        workspace,
        image=loaded.image,
        base_image=settings.base_image,
        packages=settings.packages,
        on_demand=PROGRAMS_3D,
        env={name: os.environ[name] for name in settings.env if name in os.environ},
        read_only=settings.mode == "plan",
        private_folders=home.private_folders,
        secrets=secret_patterns(settings, workspace),
        unsearchable=Rules((), settings.deny, workspace).denied_paths("search"),
        fixed_settings=any(str(PROJECT_FILE) in loaded.origins.get(n, "") for n in _RESTRICTIONS),
        extra_mounts=tuple(_mount_path(name, workspace, home) for name in settings.mounts),
        gpus=settings.gpus,
        full_network=settings.network == "full",
        keep_processes=settings.keep_processes,
        memory_mb=settings.memory_mb,
        max_processes=settings.max_processes,
    )


def _mount_path(name: str, workspace: Path, home: Home) -> Path:
    named = Path(os.path.normpath(workspace / os.path.expanduser(name)))
    path = Path(os.path.realpath(named))
    if not path.exists():
        problem = "it does not exist"
    elif path == path.parent or any(map(path.is_relative_to, home.private_folders)):
        problem = "it would show kimi-agent's own files, or replace the sandbox's"
    elif named.is_relative_to(workspace) and not path.is_relative_to(workspace):
        problem = f"it is a link that the workspace controls. If you mean {path}, name that"
    else:
        return path
    raise UsageError(f"Cannot mount {name}: {problem}. Correct --mount (the `mounts` setting).")


def _notices(loaded: LoadedSettings, spec: SandboxSpec, backend: str) -> list[str]:
    settings = loaded.settings
    notices = [
        f"--env {name}: that variable is not set, so commands will not see it."
        for name in settings.env
        if name not in os.environ
    ]
    limits = [name for name in ("memory_mb", "max_processes") if name in loaded.origins]
    if limits and backend in ("bwrap", "none"):
        notices.append(f"--sandbox {backend} has no {' or '.join(limits)}. Use Docker or Podman.")
    if spec.image and backend in ("bwrap", "none"):
        notices.append(f"The image is not used with --sandbox {backend}.")
    if spec.packages and backend in ("bwrap", "none"):
        notices.append(f"--sandbox {backend} cannot add packages. Install them on this machine.")
    if spec.gpus and backend == "bwrap":
        notices.append("--sandbox bwrap passes no GPUs. Use Docker or Podman.")
    if backend == "none" and (spec.has_secrets or settings.allow_hosts):
        notices.append("With no sandbox, shell commands can read every secret and reach any host.")
    return notices


async def in_thread(work: Callable[[ShowProgress], T], emit: Emit) -> T:
    """Runs `work` in a daemon thread, so that the program can exit during an image build."""
    loop = asyncio.get_running_loop()
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    def progress(text: str, transient: bool = False) -> None:
        loop.call_soon_threadsafe(emit, Progress(text, transient))

    def run() -> None:
        try:
            outcome.set_result(work(progress))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)
