"""Records the starts and ends of jobs, tells the user and the model, and says when to wake it."""

import contextlib
import logging
import signal
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime

from agent.context.conversation import Conversation
from agent.errors import AgentError
from agent.protocol.events import Emit, JobFinished, Notice
from agent.protocol.job_words import describe_ending
from agent.sandbox.jobs import BackgroundJob, BackgroundJobs
from agent.storage.records import JobEnded, JobStarted, Note, Record, UserMessage
from agent.text.escaping import well_formed
from agent.text.harness_tags import harness_note
from agent.text.wording import in_one_line

logger = logging.getLogger(__name__)

MOST_WAKES = 20
"""In a row. Each begins a turn with fresh limits, so without this the work might never end."""
_ENDED_ON_PURPOSE = (128 + signal.SIGINT, 128 + signal.SIGTERM)
_HINTS = {"exited": " (`job` has its output)", "stopped": " by the user"}


class JobTracker:
    def __init__(self, conversation: Conversation, jobs: BackgroundJobs, emit: Emit) -> None:
        self.on_wake: Callable[[], None] = lambda: None
        """It is called when `is_wake_due` has become true."""
        self._conversation = conversation
        self._emit = emit
        self._untold = _untold_in(conversation.records)
        self._awaited: dict[BackgroundJob, bool] = {}
        """The jobs that the model waits for, and whether it began to in the running turn."""
        self._wakes = 0
        self._may_wake = False
        self._jobs = jobs
        self.follow(jobs)

    def follow(self, jobs: BackgroundJobs) -> None:
        """Takes the jobs of a sandbox, which may replace the last."""
        ids = (r.job for r in self._conversation.records if isinstance(r, JobStarted))
        jobs.number_after(max(ids, default=0))
        jobs.on_change, self._jobs = self._on_change, jobs

    def recover(self) -> None:
        """Ends the jobs that the log has as running. They died with the session's last process."""
        records = self._conversation.records
        ended = {record.job for record in records if isinstance(record, JobEnded)}
        for record in [r for r in records if isinstance(r, JobStarted) and r.job not in ended]:
            self._note_end(JobEnded(record.job, record.command, "lost", time=_now()))

    def close(self) -> None:
        """Records the end of all jobs, while the log is still open."""
        self.stop_waiting()
        self._jobs.end_all()

    def before_undo(self) -> None:
        """Undo stops no job. None may wake the model to go on with work that is taken back."""
        self.stop_waiting()
        for job in self._jobs.running:
            still = f"Job {job.id} still runs, and may change files: {self._command_of(job)}"
            self._emit(Notice(still))

    # Waking the model

    @contextlib.contextmanager
    def waking(self) -> Iterator[None]:
        """Marks a turn from the queue. After any other, its caller decides what comes next."""
        self._may_wake = self._wakes < MOST_WAKES
        try:
            yield
        finally:
            self._may_wake = False
            self._awaited = dict.fromkeys(self._awaited, False)

    def wait_for(self, job: BackgroundJob) -> bool:
        """Notes that the model waits for a job. Returns whether its end would wake the model."""
        if self._may_wake:
            self._awaited[job] = True
        return self._may_wake

    def stop_waiting(self) -> None:
        self._awaited.clear()

    def forget_own_waits(self) -> None:
        """The running turn has failed. An earlier task that waits is still woken."""
        self._awaited = {job: False for job, is_own in self._awaited.items() if not is_own}

    @property
    def is_wake_due(self) -> bool:
        return any(map(_wakes, self._awaited))

    @property
    def is_waiting(self) -> bool:
        """Says whether a task is left to be woken, now or when its job ends."""
        return any(job.ending is None or _wakes(job) for job in self._awaited)

    def take_wake(self) -> UserMessage | None:
        """Returns the prompt that wakes the model. With none due, the next turn is the user's."""
        due = [job for job in self._awaited if _wakes(job)]
        self._wakes = self._wakes + 1 if due else 0
        for job in due:
            del self._awaited[job]
        if not (ids := tuple(job.id for job in due)):
            return None
        ended = " ".join(f"Job {id} has ended." for id in ids)
        return UserMessage(f"{ended} Go on with what was waiting for that.", woken_by=ids)

    def tell_model(self) -> None:
        """Runs before a request. At any other time, a note could land before a reply on its way."""
        untold, self._untold = self._untold, []
        if not untold:
            return
        lines = []
        for record in untold:
            job = self._jobs.by_id.get(record.job)
            if job and self._awaited.get(job):  # The turn that waited is still there to hear it.
                del self._awaited[job]
            if not (job and job.is_reported):
                hint = _HINTS.get(record.ending, "") if job else ""
                lines.append(describe_ending(event_of(record), hint))
        text = harness_note("\n".join(lines)) if lines else ""
        self._conversation.record(Note(text, jobs=tuple(record.job for record in untold)))

    def _command_of(self, job: BackgroundJob) -> str:
        return in_one_line(self._conversation.masker(well_formed(job.command)), 200)

    def _on_change(self, job: BackgroundJob) -> None:
        command = self._command_of(job)
        if job.ending is None:
            self._store(JobStarted(job.id, command, _now()))
            return
        if job in self._awaited and _wakes(job):
            self.on_wake()  # First, so that the session is never seen with neither job nor work.
        seconds = round(job.seconds, 1)
        self._note_end(JobEnded(job.id, command, job.ending, job.exit_code, seconds, _now()))

    def _note_end(self, record: JobEnded) -> None:
        self._store(record)
        self._untold.append(record)
        self._emit(event_of(record))

    def _store(self, record: Record) -> None:
        try:
            self._conversation.record(record)
        except AgentError as error:  # A full disk will fail the next step in any case.
            logger.warning("A job's record was not stored: %s", error)


def event_of(record: JobEnded) -> JobFinished:
    return JobFinished(record.job, record.command, record.ending, record.exit_code, record.seconds)


def _wakes(job: BackgroundJob) -> bool:
    """A job that somebody stopped wakes nobody, and neither does one whose end the model read."""
    ended_by_itself = job.ending in ("exited", "lost") and job.exit_code not in _ENDED_ON_PURPOSE
    return ended_by_itself and not job.is_reported


def _untold_in(records: Sequence[Record]) -> list[JobEnded]:
    told = {job for record in records if isinstance(record, Note) for job in record.jobs}
    return [record for record in records if isinstance(record, JobEnded) and record.job not in told]


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
