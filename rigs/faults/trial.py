"""One session: a turn that meets its fault, a resumed turn, and the undoing of both."""

import asyncio
import contextlib
import json
import os
import random
import shutil
import tempfile
import traceback
from dataclasses import dataclass, field
from pathlib import Path

from agent.protocol.wire import Json
from agent.storage.paths import Home
from agent.storage.unfinished import all_unfinished
from rigs.faults import checks
from rigs.faults.actor import FIRST_PROMPT, RESUME_FILE, RESUME_PROMPT, Actor, is_resumed
from rigs.faults.disk import Disk, small_disk
from rigs.faults.fronts import Front, Headless, ThroughDaemon, start_daemon, undo
from rigs.faults.plan import (
    DISK_FAULTS,
    MAX_RETRIES,
    PROCESS_FAULTS,
    STREAM_FAULTS,
    Fault,
    Plan,
    make_plan,
)
from rigs.faults.remains import Remains
from rigs.faults.strike import has_result, strike
from rigs.faults.work import make_workspace
from rigs.scripted_model import ScriptedModel
from rigs.snapshot import Snapshot, snapshot

_TURN_SECONDS = 90
_PARTING_SECONDS = 30
_NO_SPACE = ("No space left", "Out of diskspace")


@dataclass
class Verdict:
    seed: int
    fault: Fault
    fired: bool = False
    """A kill came before the turn's result, a broken stream went out, or a write found no room."""
    unstarted_container: bool = False
    """The kill left one that was made and never started, for the next start to remove."""
    problems: list[str] = field(default_factory=list)


def run_trial(seed: int, evidence: Path | None = None) -> Verdict:
    """Needs a process of its own. A failed session's files are copied to `evidence`."""
    plan = make_plan(seed)
    verdict = Verdict(seed, plan.fault)
    with contextlib.ExitStack() as cleanup:
        root = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fault"))).resolve()
        on_small_disk = {
            "state": plan.fault in (Fault.STATE_FULL, Fault.BOTH_FULL),
            "project": plan.fault in (Fault.WORKSPACE_FULL, Fault.BOTH_FULL),
        }
        state, workspace = (root / ("small" * on) / name for name, on in on_small_disk.items())
        disk = None
        if plan.fault in DISK_FAULTS:
            disk = cleanup.enter_context(small_disk(root / "small"))
        _isolate(state)
        make_workspace(random.Random(seed), workspace)
        model = cleanup.enter_context(ScriptedModel())
        trial = _Trial(plan, verdict, workspace, model, disk)
        cleanup.callback(trial.remains.remove)
        try:
            asyncio.run(trial.run())
        except Exception:
            verdict.problems.append(f"the session could not be finished: {traceback.format_exc()}")
        if verdict.problems and evidence:
            with contextlib.suppress(shutil.Error):  # A socket cannot be copied.
                shutil.copytree(root, evidence / str(seed), symlinks=True, dirs_exist_ok=True)
            (evidence / str(seed) / "events.json").write_text(json.dumps(trial.shown, indent=1))
    return verdict


def _isolate(state: Path) -> None:
    for name in list(os.environ):
        if name.startswith(("KIMI_AGENT_", "MOONSHOT_")) or name.endswith("_API_KEY"):
            del os.environ[name]
    os.environ.update(KIMI_AGENT_HOME=str(state), KIMI_AGENT_DAEMON_IDLE="0.5")


class _Trial:
    def __init__(
        self, plan: Plan, verdict: Verdict, workspace: Path, model: ScriptedModel, disk: Disk | None
    ) -> None:
        self.remains = Remains(workspace)
        self.shown: list[Json] = []
        """The events of the turn that met the fault."""
        self._plan = plan
        self._verdict = verdict
        self._complain = verdict.problems.extend
        self._workspace = workspace
        self._model = model
        self._disk = disk
        self._killed = False
        self._actor = model.improvise = Actor(plan)
        self._home = Home.locate()
        self._front: Front = (
            ThroughDaemon(workspace, self._home) if plan.through_daemon else Headless(workspace)
        )
        self._settings = {
            "base_url": model.url,
            "sandbox": "docker",
            "mode": "auto",
            "notifications": "false",
            "job_keep_alive": 0,  # A job would rightly outlive the last client.
            "max_retries": MAX_RETRIES,
            "retry_delay": 0.01,
        }

    async def run(self) -> None:
        original = snapshot(self._workspace)
        await self._meet_fault()
        await self._await_parting()
        after_fault = snapshot(self._workspace)
        after_restart = await self._restart_daemon()
        await self._resume()
        self._front.leave()
        left = await self.remains.left_after(_PARTING_SECONDS)
        self._complain(f"left at the end: {what}" for what in left)
        self._complain(checks.no_crash([*self.shown, *self._front.events], self._front.stderr))
        if self._prompt_was_held():  # It ran just before the resumed turn, so none saw between.
            undo(self._workspace)
        elif after_restart is not None:
            self._undo_to(after_restart, "after undoing the resumed turn")
            self._undo_to(after_fault, "after undoing the turn that went on")
        else:
            self._undo_to(after_fault, "after undoing the resumed turn")
        if snapshot(self._workspace) != original:
            self._undo_to(original, "after undoing both turns", self._disk)

    def _prompt_was_held(self) -> bool:
        """The daemon keeps a prompt whose turn could not begin, and runs it ahead of the next."""
        queues = [event["queued"] for event in self.shown if event["type"] == "activity"]
        return self._plan.fault is not Fault.DAEMON_KILLED and queues[-1:] == [[FIRST_PROMPT]]

    async def _meet_fault(self) -> None:
        plan, front, settings = self._plan, self._front, self._settings
        if plan.fault is Fault.STREAM_STALLED:
            settings = settings | {"first_token_timeout": 1, "stream_idle_timeout": 0.5}
        striking = None
        if plan.fault not in STREAM_FAULTS:
            striking = asyncio.create_task(strike(plan, front, self.remains, self._disk))
        await asyncio.wait_for(front.turn(FIRST_PROMPT, settings, resume=False), _TURN_SECONDS)
        if striking and striking.cancel():
            striking = None
        elif striking:
            striking.result()
        self.shown = list(front.events)
        self._verdict.fired = self._has_fired(struck=striking is not None)
        if self._disk:
            self._disk.free()
        self._killed = striking is not None and plan.fault in PROCESS_FAULTS
        if not self._killed:
            recoverable = not striking and len(plan.broken_replies) <= MAX_RETRIES
            self._complain(checks.ending(self.shown, must_succeed=recoverable))

    def _has_fired(self, struck: bool) -> bool:
        if self._plan.fault in STREAM_FAULTS:
            return self._actor.broken_sent > 0
        if self._plan.fault in DISK_FAULTS:
            return any(sign in json.dumps(self.shown) for sign in _NO_SPACE)
        return struck and not (self._plan.fault in PROCESS_FAULTS and has_result(self._front))

    async def _await_parting(self) -> None:
        """Before any new start, which would tidy up. A worker that has a client rightly stays."""
        plan = self._plan
        if plan.through_daemon and not self._killed:
            return
        excused = (", created", *["-m agent.daemon"] * (plan.fault is Fault.WORKER_KILLED))
        left = await self.remains.left_after(_PARTING_SECONDS, excused)
        self._complain(f"left after the fault: {what}" for what in left)
        self._verdict.unstarted_container = not left and bool(self.remains.containers())

    async def _restart_daemon(self) -> Snapshot | None:
        """A new daemon finishes the task that was cut short. Returns the files if it did so."""
        if not (self._killed and self._plan.fault is Fault.DAEMON_KILLED):
            return None
        asked_before = len(self._model.requests)
        await asyncio.to_thread(start_daemon)
        async with asyncio.timeout(_TURN_SECONDS):
            while any(w.state == "working" for w in all_unfinished(self._home.sessions).values()):
                await asyncio.sleep(0.05)
        return snapshot(self._workspace) if len(self._model.requests) > asked_before else None

    async def _resume(self) -> None:
        began = any(event["type"] == "turn" for event in self.shown)
        stored = began or any(self._home.sessions.glob("*/*.jsonl"))
        turn = self._front.turn(RESUME_PROMPT, self._settings, resume=stored)
        await asyncio.wait_for(turn, _TURN_SECONDS)
        ending = checks.ending(self._front.events, must_succeed=True)
        self._complain(f"on resuming, {problem}" for problem in ending)
        self._complain(f"the model refused a request: {why}" for why in self._model.refusals)
        files = snapshot(self._workspace)
        self._complain(checks.nothing_rerun(files))
        if RESUME_FILE not in files:
            self._complain(["the resumed turn's command did not run"])
        earlier = [r.body["messages"] for r in self._model.requests if not is_resumed(r)]
        later = [r.body["messages"] for r in self._model.requests if is_resumed(r)]
        if later:
            self._complain(checks.nothing_lost(self.shown, later[0]))
            self._complain(checks.extends(earlier[-1] if earlier else [], later[0]))

    def _undo_to(self, expected: Snapshot, when: str, full_at_first: Disk | None = None) -> None:
        """Undo may fail on a full disk, but must then succeed once there is room."""
        if full_at_first:
            full_at_first.fill(self._plan.spare_bytes)
        finished = undo(self._workspace)
        self._complain(checks.no_crash([], finished.stderr))
        if full_at_first:
            full_at_first.free()
            finished = undo(self._workspace) if finished.returncode else finished
        if finished.returncode:
            self._complain([f"undo failed: {finished.stderr.strip()}"])
        self._complain(checks.same_files(expected, snapshot(self._workspace), when))
