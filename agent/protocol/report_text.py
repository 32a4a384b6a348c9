"""Lays a session's report out on one screen, for every front end."""

import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from agent.protocol.report import ReportedTask, ReportedTests, SessionReport
from agent.storage.usage import Usage
from agent.text.columns import fitted, padded, width_of
from agent.text.wording import count, duration

Tone = Literal["plain", "bold", "dim", "red", "green", "yellow"]

# With the lines of the UI, of being away and of a held queue, that fills a screen of 40.
_HEIGHT = 31
_LABEL = 10
_ALL = 10**6
_TONES: dict[str, Tone] = {"✓": "green", "✗": "red", "!": "yellow", "○": "yellow", "↶": "dim"}
_GOALS = {"met": "goal met", "not_met": "goal not met", "stopped": "goal stopped"}
_STATUSES = {"limit": "hit a limit", "error": "failed"}
_MARKS = {
    **dict.fromkeys(("done", "goal met", "passed"), "✓"),
    **dict.fromkeys(("handed over", "interrupted", "goal stopped", "unknown", "unfinished"), "!"),
    "running": "○",
    "undone": "↶",
}
_RESULTS = {"unknown": "ran with no clear result", "unfinished": "not seen to finish"}
_JOB_ENDINGS = {
    "running": "still running",
    "stopped": "stopped",
    "closed": "ended with its sandbox",
    "lost": "lost with its sandbox",
}


class _Room(NamedTuple):
    tasks: int
    details: int
    """The most lines below each task."""
    items: int
    """The most entries in a section."""
    text: int
    """The most lines of a hand-over."""
    width: int = 0

    @property
    def quote(self) -> int:
        """The most lines of a command, a question or an answer."""
        return _ALL if self.text == _ALL else 1 + (self.text > 3)


# The first with which the report fits is taken.
_ROOMS = (
    *(_Room(_ALL, 3, 6, 8), _Room(_ALL, 2, 4, 5), _Room(_ALL, 2, 3, 3), _Room(_ALL, 2, 2, 3)),
    *(_Room(_ALL, 1, 2, 3), _Room(_ALL, 1, 2, 2), _Room(5, 1, 1, 2)),
)


def report_lines(report: SessionReport, width: int, whole: bool = False) -> list[str]:
    """Unless `whole`, detail is left out until it fits one screen."""
    if whole:
        return _lines(report, _Room(_ALL, _ALL, _ALL, _ALL, width))
    *rooms, least = _ROOMS
    rooms += [_Room(tasks, 1, 2, 2) for tasks in range(14, 5, -1)]
    for room in rooms:
        if len(lines := _lines(report, room._replace(width=width))) <= _HEIGHT:
            return lines
    return _lines(report, least._replace(width=width))


def tone_of(line: str) -> Tone:
    """Only our own marks stand at these places, so no quoted text can choose a colour."""
    if line.startswith("Session "):
        return "bold"
    mark = line[_LABEL : _LABEL + 1] if line.startswith("Tests") else line[:1]
    return _TONES.get(mark, "plain")


def outcome_in_words(status: str | None, handed_over: bool, goal: str | None) -> str:
    if goal == "met" or (goal in _GOALS and not handed_over):
        return _GOALS[goal]
    if handed_over:
        return "handed over"
    if goal and status == "done":  # The model has stopped, but no check agrees with it.
        return "goal not met"
    return _STATUSES.get(status or "", status or "")


def cost_in_words(cost_usd: float | None, usage: Usage) -> str:
    if cost_usd is not None:
        return f"${cost_usd:.{2 if cost_usd >= 1 else 3}f}"
    tokens = usage.input + usage.output
    for unit, size in (("M", 10**6), ("k", 10**3)):
        if tokens >= size:
            return f"{tokens / size:.{0 if tokens >= 10 * size else 1}f}{unit} tokens"
    return f"{tokens} tokens"


def _lines(report: SessionReport, room: _Room) -> list[str]:
    cost = ("~" if report.usage_estimated else "") + cost_in_words(report.cost_usd, report.usage)
    if report.budget_usd:
        cost += f" of ${report.budget_usd:g}"
    elif report.budget_tokens:
        cost += f", with a budget of {count(report.budget_tokens, 'token')}"
    facts = (count(len(report.tasks), "task"), duration(report.seconds), cost)
    lines = [f"Session {report.session} · {' · '.join(facts)}", *_tasks(report.tasks, room), ""]
    for label, section in _SECTIONS:
        for number, line in enumerate(section(report, room._replace(width=room.width - _LABEL))):
            lines.append(f"{'' if number else label:<{_LABEL}}{line}")
    return [fitted(line, room.width) for line in lines]


def _outcome(task: ReportedTask) -> str:
    if task.undone:
        return "undone"
    return outcome_in_words(task.status, task.handed_over, task.goal.state if task.goal else None)


def _mark(task: ReportedTask) -> str:
    """A task that the model calls done may still want a look."""
    mark = _MARKS.get(_outcome(task), "✗")
    waits = any(refusal.deferred for refusal in task.refusals)
    has_failed = task.tests is not None and task.tests.result == "failed"
    return "!" if mark == "✓" and (waits or has_failed) else mark


def _tasks(tasks: Sequence[ReportedTask], room: _Room) -> Iterator[str]:
    """If not all have room, the last is shown, then those that went wrong, then the latest."""

    def urgency(task: ReportedTask) -> tuple[bool, bool, bool, int]:
        went_wrong = _MARKS.get(_outcome(task)) not in ("✓", "↶")
        return task is tasks[-1], went_wrong, _mark(task) == "!", task.number

    ranked = sorted(tasks, key=urgency, reverse=True)
    digits = len(str(len(tasks)))
    if tasks:
        yield ""
    for task in sorted(ranked[: room.tasks], key=lambda task: task.number):
        outcome, cost = _outcome(task), cost_in_words(task.cost_usd, task.usage)
        start = f"{_mark(task)} {task.number:>{digits}} "
        end = f" {outcome:<12} {_briefly(task.seconds):>6} {cost:>{7 if '$' in cost else 11}}"
        earlier = task.goes_on_with
        prompt = f"(task {earlier} goes on, since its job ended)" if earlier else _flat(task.prompt)
        yield start + padded(prompt, max(10, room.width - len(start + end))) + end
        facts, why = _facts(task), (task.goal.reason if task.goal else "") or task.error or ""
        details = [facts] if facts else []
        if len(details) < room.details:
            details += _wrapped(why, room.width - len(start), room.details - len(details))
        elif why:
            details = [f"{facts} · {_flat(why)}"]
        yield from (" " * len(start) + line for line in details)
    if rest := Counter(map(_outcome, ranked[room.tasks :])):
        kinds = ", ".join(f"{number} {outcome}" for outcome, number in rest.most_common())
        yield f"  {count(rest.total(), 'more task')} (see --full): {kinds}"


def _facts(task: ReportedTask) -> str:
    facts = []
    if task.files:
        facts.append(count(len(task.files), "file"))
    if task.commits:
        facts.append(count(len(task.commits), "commit"))
    if task.goal:
        facts.append(count(task.goal.rounds, "round"))
    elif task.tests:
        later = ", then files changed" if task.tests.changed_in_task else ""
        facts.append(f"tests {_RESULTS.get(task.tests.result, task.tests.result)}{later}")
    if task.assumptions:
        facts.append(count(len(task.assumptions), "assumption"))
    if task.refusals:
        facts.append(count(len(task.refusals), "refusal"))
    return " · ".join(facts)


def _tests(report: SessionReport, room: _Room) -> Iterator[str]:
    if not (tests := report.tests):
        if report.tasks:
            yield f"{'! ' if report.files else ''}No test run was seen."
        return
    changed = report.changed_after_tests
    mark = _MARKS.get(tests.result, "✗")
    if mark == "✓" and changed != []:
        mark = "!"
    result = _RESULTS.get(tests.result, tests.result)
    heading = f"{mark} {result} in task {tests.task}{_how(tests)}: {tests.command}"
    yield from _wrapped(heading, room.width, room.quote)
    remarks = [tests.summary and f"output: {tests.summary}", tests.reason]
    yield from _wrapped("; ".join(filter(None, remarks)), room.width, room.quote + 1)
    if tests.on_copy:
        yield "The copy was merged afterwards, so these files were not tested."
    elif changed is None:
        yield "No checkpoint tells whether files changed after that."
    elif changed:
        yield from _names(
            f"{count(len(changed), 'file')} changed after that:", changed, room, room.quote
        )
    else:
        yield "No file changed after that."


def _how(tests: ReportedTests) -> str:
    ways = {
        "goal's check": tests.by == "goal",
        "subagent": tests.by == "subagent",
        "on a copy": tests.on_copy,
        "job": tests.as_job,
    }
    named = ", ".join(way for way, applies in ways.items() if applies)
    return f" ({named})" if named else ""


def _files(report: SessionReport, room: _Room) -> Iterator[str]:
    kinds = Counter(report.files.values())
    words = {"M": "changed", "A": "added", "D": "deleted"}
    if tally := ", ".join(f"{kinds[kind]:,} {word}" for kind, word in words.items() if kinds[kind]):
        paths = sorted(report.files, key=lambda path: "DMA".index(report.files[path]))
        marked = [f"{path} (deleted)" if report.files[path] == "D" else path for path in paths]
        yield from _names(f"{tally}:", marked, room, room.quote + 1)
    if report.flagged:
        yield from _names("Your machine may run these:", list(report.flagged), room, 1)
    if unknown := [str(task.number) for task in report.tasks if task.files is None]:
        yield from _names("No checkpoint tells of task", unknown, room, 1)
    elif report.tasks and not tally:
        yield "None changed."


def _commits(report: SessionReport, room: _Room) -> Iterator[str]:
    commits = [commit for task in report.tasks for commit in task.commits if not commit.dropped]
    entries = [
        [f"{commit.id[:7]} {'(pushed) ' if commit.pushed else ''}{_flat(commit.subject)}"]
        for commit in commits
    ]
    return _some(entries, room)


def _assumptions(report: SessionReport, room: _Room) -> Iterator[str]:
    entries = []
    for task in _kept(report):
        for one in task.assumptions:
            lines = _quoted(f"task {task.number}, it asked:", one.model_question, room)
            if one.model_said:
                lines += _quoted("the model's word:", one.model_said, room)
            entries.append(lines)
    return _some(entries, room)


def _refusals(report: SessionReport, room: _Room) -> Iterator[str]:
    """Those that wait for the user come last, where they are the last to be left out."""
    refusals = [(task.number, one) for task in _kept(report) for one in task.refusals]
    entries = [
        _wrapped(
            f"task {number}{', as you were away' if one.deferred else ''}: {one.subject}",
            room.width,
            room.quote,
        )
        for number, one in sorted(refusals, key=lambda pair: pair[1].deferred)
    ]
    return _some(entries, room)


def _jobs(report: SessionReport, room: _Room) -> Iterator[str]:
    """Those that did not end well come last, where they are the last to be left out."""
    jobs = [(task.number, job) for task in _kept(report) for job in task.jobs]
    entries = []
    for number, job in sorted(jobs, key=lambda pair: pair[1].exit_code != 0):
        exited = f"exit code {job.exit_code} after {_briefly(job.seconds)}"
        ending = _JOB_ENDINGS.get(job.ending, exited)
        entries.append([f"task {number}, {ending}: {_flat(job.command)}"])
    return _some(entries, room)


def _queued(report: SessionReport, room: _Room) -> Iterator[str]:
    shown = report.queued[: room.items + (len(report.queued) == room.items + 1)]
    yield from map(_flat, shown)
    if rest := len(report.queued) - len(shown):
        yield f"and {rest:,} more (see --full)"


def _hand_over(report: SessionReport, room: _Room) -> Iterator[str]:
    handed = [task for task in _kept(report) if task.model_hand_over]
    for task in handed if room.text == _ALL else handed[-1:]:
        yield f"task {task.number}, in the model's words:"
        lines = _wrapped(task.model_hand_over or "", room.width - 2, room.text)
        yield from (f"│ {line}" for line in lines)


def _problems(report: SessionReport, room: _Room) -> Iterator[str]:
    return _some([_wrapped(problem, room.width, 2) for problem in report.problems], room)


_SECTIONS: tuple[tuple[str, Callable[[SessionReport, _Room], Iterator[str]]], ...] = (
    ("Tests", _tests),
    ("Files", _files),
    ("Commits", _commits),
    ("Jobs", _jobs),
    ("Assumed", _assumptions),
    ("Refused", _refusals),
    ("Hand-over", _hand_over),
    ("Queued", _queued),
    ("Unread", _problems),
)
"""Each label, with what gives its lines. A section with no lines is left out."""


def _kept(report: SessionReport) -> list[ReportedTask]:
    return [task for task in report.tasks if not task.undone]


def _some(entries: list[list[str]], room: _Room) -> Iterator[str]:
    """Gives the last entries. A count of the others is worth a line only if it saves one."""
    earlier = entries[: -room.items]
    if sum(map(len, earlier)) > 1:
        yield f"{len(earlier):,} more (see --full), and:"
        entries = entries[-room.items :]
    for entry in entries:
        yield from entry


def _names(start: str, names: Sequence[str], room: _Room, most_lines: int) -> Iterator[str]:
    line, lines_left = start, _ALL if room.text == _ALL else most_lines
    for done, name in enumerate(map(_flat, names)):
        rest = len(names) - done - 1
        tail = f" and {rest:,} more" if rest and lines_left == 1 else ","
        if width_of(f"{line} {name}{tail}") > room.width:
            if lines_left == 1 and done:
                yield f"{line.removesuffix(',')} and {rest + 1:,} more"
                return
            if lines_left > 1:
                yield line
                line, lines_left = "", lines_left - 1
            spare = len(f" and {rest:,} more") if lines_left == 1 else 1
            name = fitted(name, max(12, room.width - width_of(line) - spare - 1))
        line = f"{line} {name},".lstrip()
    yield line.removesuffix(",")


def _quoted(start: str, words: str, room: _Room) -> list[str]:
    first, *rest = _wrapped(f'{start} "{words.strip()}', room.width - 3, room.quote)
    lines = [first, *(f"  {line}" for line in rest)]
    return [*lines[:-1], f'{lines[-1]}"']


def _wrapped(text: str, width: int, most: int) -> list[str]:
    text = _flat(text)
    if width_of(text) > len(text) * 1.1:  # Wide letters take two columns.
        width //= 2
    lines = textwrap.wrap(text[: (most + 1) * width], width, break_on_hyphens=False)
    if len(lines) > most:  # The last line is cut within a word, so that a long path shows.
        lines[most - 1 :] = [fitted(" ".join(lines[most - 1 :]), width)]
    return lines


def _flat(text: str) -> str:
    return fitted(" ".join(text.split()), _ALL)


def _briefly(seconds: int) -> str:
    if seconds < 100:
        return f"{seconds} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
