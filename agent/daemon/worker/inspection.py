"""The requests with which a client looks into a session, and acts on what it sees there."""

import asyncio
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from agent.context.masking import masker_for
from agent.daemon.worker.hosting import WorkerSession
from agent.protocol import methods
from agent.protocol.report import SessionReport
from agent.protocol.wire import Json
from agent.session.changes import by_file, difference, put_file_back
from agent.session.controller import SessionController
from agent.session.inspection.context import ContextUse, context_use
from agent.session.inspection.jobs import job_output, list_jobs, send_to_background, stop_job
from agent.session.inspection.sandbox import SandboxView, view_sandbox
from agent.storage.catalogue import tidy_title
from agent.text.escaping import well_formed

if TYPE_CHECKING:
    from agent.core.agent import Agent
    from agent.workspace.keys.masker import Masker

_MAX_DIFF_BYTES = 2**20


class Inspection:
    def __init__(self, session: Callable[[], WorkerSession]) -> None:
        self._session = session
        names = (
            *("diff", "changes", "put_back", "sandbox", "context", "title"),
            *("jobs", "stop_job", "background"),
        )
        self.handlers = {f"session.{name}": getattr(self, f"_{name}") for name in names}
        self.handlers["session.report"] = self._report

    @property
    def _controller(self) -> SessionController:
        return self._session().controller

    async def _diff(self, params: methods.DiffScope) -> Json:
        found = await asyncio.to_thread(difference, self._controller.undo_history(), params.all)
        text = found.patch[:_MAX_DIFF_BYTES].decode(errors="replace")
        return {"prompt": found.prompt, "patch": text, "cut": len(found.patch) > _MAX_DIFF_BYTES}

    async def _changes(self, params: methods.DiffScope) -> Json:
        history = self._controller.undo_history()
        found = await asyncio.to_thread(difference, history, params.all, with_put_back=True)
        mask = self._masker()
        mask.look(params.path or "\n".join(map(os.fsdecode, found.changes)))
        files = by_file(found, params.path, _MAX_DIFF_BYTES, mask)
        return {"prompt": mask(found.prompt), "files": files}

    async def _report(self, params: methods.Nothing) -> SessionReport:
        return await self._controller.report()

    async def _put_back(self, params: methods.PutBack) -> Json:
        async def work(agent: "Agent") -> str:
            return await put_file_back(
                agent,
                self._controller.undo_history(),
                params.path,
                whole_session=params.all,
                reverse=params.reverse,
                force=params.force,
            )

        return {"text": await self._controller.between_turns("put a file back", work)}

    async def _jobs(self, params: methods.Jobs) -> Json:
        agent = self._controller.agent
        jobs = list_jobs(agent)
        answer: Json = {"jobs": sum(job.exit_code is None for job in jobs), "list": jobs}
        if params.job is not None:
            answer["output"] = await job_output(agent, params.job)
        return answer

    async def _stop_job(self, params: methods.StopJob) -> None:
        await stop_job(self._controller.agent, params.job)

    async def _background(self, params: methods.Nothing) -> None:
        send_to_background(self._controller.agent)

    async def _sandbox(self, params: methods.Nothing) -> SandboxView:
        self._session().status.look_at_branch()
        return view_sandbox(await self._controller.current_agent())

    async def _context(self, params: methods.Nothing) -> ContextUse:
        return context_use(await self._controller.current_agent())

    async def _title(self, params: methods.Title) -> None:
        self._session().status.rename(tidy_title(self._masker()(well_formed(params.title))))

    def _masker(self) -> "Masker":
        controller = self._controller
        if controller.agent:
            return controller.agent.conversation.masker
        masker = masker_for(controller.options.workspace, controller.home)
        masker.survey()
        return masker
