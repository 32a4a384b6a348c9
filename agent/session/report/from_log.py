"""The part of a report that the log holds: tasks, costs, test runs, assumptions and refusals."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from agent.core.evidence import MAY_RUN_TESTS
from agent.core.evidence.scripts import Script, runners_summary
from agent.protocol.report import (
    Assumption,
    RefusedRequest,
    ReportedGoal,
    ReportedJob,
    ReportedTask,
    ReportedTests,
    SessionReport,
)
from agent.storage import records as log
from agent.storage.migrations import was_denied, was_unanswered
from agent.storage.overview import add_costs, time_of

_ASSUMES = re.compile(r"(?i)\bassum")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")


@dataclass
class TurnFacts:
    """What the checkpoints are compared with."""

    changing_turns: set[str] = field(default_factory=set)
    """The turns that ran something which can change files."""
    tested_in: dict[int, str] = field(default_factory=dict)
    """The turn of each task's last test run, by the task's number."""
    changing_after_tests: set[int] = field(default_factory=set)
    """The tasks that ran such a thing after their last test run."""
    ends_with_command: bool = False
    """The user ran a command after the last turn, and no checkpoint follows that."""


class LogReader:
    def __init__(self, session: str, workspace: str) -> None:
        self.facts = TurnFacts()
        self._report = SessionReport(session=session, workspace=workspace)
        self._task: ReportedTask | None = None
        """That of the turn that is open."""
        self._began = self._latest = 0.0
        self._is_prompted = False
        self._message = log.AssistantMessage(0)
        self._started: set[int] = set()
        self._noted: set[str] = set()
        """What the step's own records have told of, so that its results do not tell it again."""
        self._runs: dict[str, ReportedTests] = {}
        self._undone: set[str] = set()
        self._jobs: dict[int, tuple[ReportedTask, ReportedJob]] = {}

    def read(self, records: Sequence[log.Record], is_running: bool, is_open: bool) -> SessionReport:
        """Jobs can run in a session that is open, even if no turn is running."""
        report = self._report
        for record in records:
            self._take(record)
        if self._task and is_running:
            self._task.status, self._latest = "running", max(self._latest, time.time())
        self._close_turn()
        last = report.tasks[-1] if report.tasks else None
        if is_running and last and last.goal and last.goal.state == "refused":
            last.status = "running"  # It is between two rounds.
        for _, job in self._jobs.values():
            if job.ending == "running" and not is_open:
                job.ending = "lost"
        for task in report.tasks:
            task.undone = self._undone.issuperset(task.turns)
        report.status = report.tasks[-1].status if report.tasks else None
        report.seconds = sum(task.seconds for task in report.tasks)
        return report

    def _take(self, record: log.Record) -> None:
        match record:
            case log.Charge():
                self._charge(record)
            case log.TurnStarted():
                self._begin_turn(record)
            case log.Reconfigured():
                self._take_budget(record)
            case log.JobEnded() if record.job in self._jobs:
                _, job = self._jobs[record.job]
                job.ending, job.exit_code = record.ending, record.exit_code
                job.seconds = round(record.seconds)
            case log.UserCommand():
                self.facts.ends_with_command = True
            case log.TurnUndone():
                self._close_turn()
                self._undone.discard(record.turn)
                if record.removed:
                    self._undone.add(record.turn)
            case log.Note() if record.event.get("type") == "goal" and self._report.tasks:
                self._judge_goal(self._report.tasks[-1], record)
            case log.RanTests() if record.id in self._runs:  # A job may end in a later turn.
                run = self._runs[record.id]
                run.result, run.reason = record.result, record.reason
                run.summary, run.as_job = record.summary, record.as_job
            case _ if self._task:
                self._take_in_turn(self._task, record)

    def _take_in_turn(self, task: ReportedTask, record: log.Record) -> None:
        match record:
            case log.AssistantMessage():
                self._reply(task, record)
            case log.CallStarted():
                self._started.add(record.index)
                self.facts.changing_turns.add(task.turns[-1])
                self.facts.changing_after_tests.add(task.number)
            case log.CallResult() if record.index < len(self._message.calls):
                self._result(task, self._message.calls[record.index], record)
            case log.UserMessage(continues=True) if task.number > 1 and not self._is_prompted:
                self._go_on_with(self._report.tasks[-2])
            case log.UserMessage(woken_by=(id, *_)) if id in self._jobs and not self._is_prompted:
                self._wake(task, self._jobs[id][0], record.text)
            case log.UserMessage() if not self._is_prompted:
                self._prompt(task, record.text)
            case log.JobStarted():
                task.jobs.append(ReportedJob(record.job, record.command))
                self._jobs[record.job] = task, task.jobs[-1]
            case log.RanTests():
                self._noted.add("tests")
                self._runs[record.id] = self._tested(
                    task,
                    ReportedTests(
                        task=task.number,
                        command=record.command,
                        result=record.result,
                        by="subagent" if record.by_subagent else "agent",
                        on_copy=record.on_copy,
                    ),
                )
            case log.Deferred(kind="question"):
                self._noted.add("question")
                task.assumptions.append(Assumption(record.subject))
            case log.Deferred():
                self._noted.add("refusal")
                _refuse(task, RefusedRequest(record.subject, deferred=True))
            case log.Denied():
                self._noted.add("refusal")
                start = " ".join(record.subject.split())[:100]
                if not any(one.deferred and start in one.subject for one in task.refusals):
                    subject = f"{record.tool} {record.subject}"
                    _refuse(task, RefusedRequest(subject, False, record.reason))
            case log.TurnEnded():
                task.status, task.error = record.status, record.error
                task.handed_over = record.handed_over
                task.model_hand_over = self._message.text if record.handed_over else None
                self._latest = max(self._latest, time_of(record))
                self._close_turn()

    def _begin_turn(self, record: log.TurnStarted) -> None:
        self._close_turn()
        self._take_budget(record)
        self.facts.ends_with_command, tasks = False, self._report.tasks
        self._task = ReportedTask(number=len(tasks) + 1, turns=[record.id], began=record.time)
        tasks.append(self._task)
        self._began = self._latest = time_of(record)
        self._is_prompted, self._message = False, log.AssistantMessage(0)

    def _take_budget(self, record: log.TurnStarted | log.Reconfigured) -> None:
        self._report.budget_usd = record.settings.get("budget")
        self._report.budget_tokens = record.settings.get("budget_tokens")

    def _close_turn(self) -> None:
        if self._task and self._began:
            self._task.seconds += round(self._latest - self._began)
        self._task = None

    def _prompt(self, task: ReportedTask, text: str) -> None:
        self._is_prompted, task.prompt, tasks = True, text, self._report.tasks
        earlier = tasks[-2] if len(tasks) > 1 else None
        goal = earlier.goal if earlier else None
        if earlier and goal and goal.state == "refused" and text.endswith(goal.command):
            self._go_on_with(earlier)
            goal.rounds += 1

    def _wake(self, task: ReportedTask, waiting: ReportedTask, text: str) -> None:
        """Tasks stay in the order of time, so only the last one can take another turn."""
        if waiting.number == task.number - 1:
            self._go_on_with(waiting)
        else:
            self._is_prompted, task.prompt = True, text
            task.goes_on_with = waiting.goes_on_with or waiting.number

    def _go_on_with(self, earlier: ReportedTask) -> None:
        """Makes the open turn a part of that task: a goal's round, or after a job or a restart."""
        new = self._report.tasks.pop()
        earlier.turns += new.turns
        earlier.status, earlier.error = new.status, None
        self._task, self._is_prompted = earlier, True

    def _charge(self, charge: log.Charge) -> None:
        self._report.usage_estimated |= charge.estimated
        self._report.usage += charge.usage
        self._report.cost_usd = add_costs(self._report.cost_usd, charge.cost_usd)
        if task := self._task:
            task.usage += charge.usage
            task.cost_usd = add_costs(task.cost_usd, charge.cost_usd)
            self._latest = max(self._latest, charge.time)

    def _reply(self, task: ReportedTask, message: log.AssistantMessage) -> None:
        """What the model assumed is its next reply, until a later one says so in that word."""
        self._message, self._started, self._noted = message, set(), set()
        task.steps += 1
        unsaid = [one for one in task.assumptions if not _ASSUMES.search(one.model_said)]
        if unsaid and message.text.strip():
            stated = " ".join(filter(_ASSUMES.search, _SENTENCE_END.split(message.text)))
            for assumption in unsaid:
                assumption.model_said = stated or assumption.model_said or message.text.strip()

    def _result(self, task: ReportedTask, call: log.ToolCall, result: log.CallResult) -> None:
        """Adds what no record of its own tells, as in the logs of earlier releases."""
        if result.index in self._started:
            if call.name == "shell" and "tests" not in self._noted:
                self._older_tests(task, call, result)
        elif was_unanswered(call, result) and "question" not in self._noted:
            task.assumptions.append(Assumption(_argument(call, "question")))
        elif was_denied(result) and "refusal" not in self._noted:
            subject = _argument(call, "command") or _argument(call, "path") or call.arguments
            _refuse(task, RefusedRequest(f"{call.name} {subject}", False, result.text))

    def _older_tests(self, task: ReportedTask, call: log.ToolCall, result: log.CallResult) -> None:
        command = _argument(call, "command") if MAY_RUN_TESTS.search(call.arguments) else ""
        if not (script := Script(command)).runs_tests:
            return
        run = ReportedTests(task=task.number, command=command, result="unknown")
        run.summary = runners_summary(result.text)
        run.as_job = bool(_argument(call, "background") or _argument(call, "terminal"))
        if not run.as_job:  # The log has only whether it failed, not with which code.
            run.result = script.judge(int(result.is_error), ()).result
        self._tested(task, run)

    def _tested(self, task: ReportedTask, run: ReportedTests) -> ReportedTests:
        task.tests = run
        self.facts.tested_in[task.number] = task.turns[-1]
        self.facts.changing_after_tests.discard(task.number)
        return run

    def _judge_goal(self, task: ReportedTask, note: log.Note) -> None:
        event = note.event
        state, command, problems = event["state"], event["command"], event.get("problems", [])
        reason = event.get("reason") or " ".join(problems)
        task.goal = ReportedGoal(command, state, event.get("round", 1), reason)
        task.prompt = f"/goal {command}"
        task.seconds = max(task.seconds, round(event.get("seconds", 0)))
        if state in ("met", "refused"):
            result, why = ("passed", "") if state == "met" else ("failed", " ".join(problems))
            check = ReportedTests(
                task=task.number, command=command, result=result, reason=why, by="goal"
            )
            self._tested(task, check)


def _refuse(task: ReportedTask, refusal: RefusedRequest) -> None:
    if refusal not in task.refusals:
        task.refusals.append(refusal)


def _argument(call: log.ToolCall, name: str) -> str:
    try:
        return str(msgspec.json.decode(call.arguments, type=dict).get(name) or "")
    except ValueError:
        return ""
