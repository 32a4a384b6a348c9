"""The reviewer: an agent with a conversation of its own, on a copy that is thrown away."""

import asyncio
import contextlib
import dataclasses
from copy import copy as shallow_copy

from msgspec.structs import replace

from agent.context.overview import begin_overview
from agent.core.agent import Agent, AgentParts
from agent.core.cancellation import delaying_cancellation
from agent.core.runtime.own_copy import CopyChanges, OwnCopy
from agent.core.runtime.preparation import prepare_factory
from agent.core.runtime.runtime import Runtime
from agent.errors import UsageError
from agent.protocol.events import Emit
from agent.session.controller import SessionController
from agent.session.options import resolve_settings
from agent.storage.log import SessionLog
from agent.verify.workspace_copies import WorkspaceCopies
from agent.workspace.copies import scratch_folder


async def start_reviewer(
    controller: SessionController, main: Agent, emit: Emit, cleanup: contextlib.AsyncExitStack
) -> Agent:
    """It has the session's header, which is cached, but not the author's view of the change."""
    if main.runtime.start_on_copy:
        runtime = await _on_a_mounted_copy(main.runtime, cleanup)
    else:
        runtime = await _on_a_plain_copy(controller, main, cleanup)
    cleanup.push_async_callback(lambda: delaying_cancellation(runtime.close()))
    runtime.gate = shallow_copy(runtime.gate)
    runtime.gate.asks_a_person = False  # A door, or a command on the host, would outlast the copy.
    folder = cleanup.enter_context(scratch_folder(controller.home))
    log = SessionLog.create(folder / "review" / "log.jsonl", main.conversation.header)
    cleanup.callback(log.close)
    hooks = tuple(hook for hook in main.settings.hooks if hook.event != "turn_end")
    parts = AgentParts(
        settings=replace(
            main.settings, timeout=None, finishing_check=False, hooks=hooks, cache_ttl="5m"
        ),
        log=log,
        masker=main.conversation.masker,
        model=main.model.twin(),
        runtime=runtime,
        overview=begin_overview(runtime.sandbox.spec, controller.home.cache, runtime.setup_facts),
    )
    reviewer = Agent(parts, emit)
    cleanup.callback(reviewer.jobs.close)
    await reviewer.look_around()
    return reviewer


async def _on_a_mounted_copy(parent: Runtime, cleanup: contextlib.AsyncExitStack) -> Runtime:
    assert parent.start_on_copy
    copy = OwnCopy.make(parent.project, parent.home)
    cleanup.push_async_callback(lambda: delaying_cancellation(asyncio.to_thread(copy.close)))

    def fill() -> None:
        copy.fill(parent.sandbox.spec)
        copy.settle(CopyChanges())  # Nothing in it is ever to be merged or rescued.

    try:
        await delaying_cancellation(asyncio.to_thread(fill))
    except OSError as error:
        raise UsageError(f"Cannot copy {parent.project}: {error}. Free some space.") from None
    return parent.start_on_copy(copy.spec)


async def _on_a_plain_copy(
    controller: SessionController, main: Agent, cleanup: contextlib.AsyncExitStack
) -> Runtime:
    """With no sandbox, the copy has another path, and borrows dependencies as those of `fix` do."""
    parent, home = main.runtime, controller.home
    loaded = resolve_settings(controller.options, home, attended=True)
    loaded = dataclasses.replace(loaded, settings=main.settings)
    factory = await prepare_factory(loaded, parent.project, home, lambda _: None, cleanup, test="")
    copies = WorkspaceCopies(factory, "", 0, main.conversation.masker, parent.emit)
    await copies.prepare(())
    copy = await cleanup.enter_async_context(copies.fresh_copy({}))
    return factory.start_runtime(
        copy.spec,
        session=main.id,
        gate=parent.gate,
        setup_facts=parent.setup_facts,
        emit=parent.emit,
    )
