"""A session's report, as `sessions report --json` prints it. Fields are added, never changed.

A field whose name begins with `model_` holds the model's own words, which nothing has checked.
"""

from msgspec import Struct

from agent.storage.usage import Usage

REPORT_VERSION = 1


class ReportedCommit(Struct):
    id: str
    subject: str
    pushed: bool
    dropped: bool
    """No branch or tag has it now, as after an amend."""


class ReportedTests(Struct, kw_only=True):
    task: int
    command: str
    result: str
    """One of `passed`, `failed`, `unknown` and `unfinished`."""
    reason: str = ""
    summary: str = ""
    """The line of the output that counts the tests."""
    by: str = "agent"
    """Or `subagent`, or `goal` for a goal's check."""
    as_job: bool = False
    on_copy: bool = False
    changed_in_task: int | None = None
    """How many files its own task changed afterwards."""


class ReportedGoal(Struct):
    command: str
    state: str
    rounds: int
    reason: str


class Assumption(Struct):
    """A question that the model had to answer itself."""

    model_question: str
    model_said: str = ""


class RefusedRequest(Struct):
    subject: str
    deferred: bool
    """It was refused only because the user was away."""
    reason: str = ""


class ReportedJob(Struct):
    id: int
    command: str
    ending: str = "running"
    """Or `exited`, `stopped`, `closed` or `lost`, as in the event `job_ended`."""
    exit_code: int | None = None
    seconds: int = 0


class ReportedTask(Struct, kw_only=True):
    """One turn, or all the rounds of a goal."""

    number: int
    turns: list[str]
    prompt: str = ""
    goes_on_with: int | None = None
    """The task whose job's end began this one, after other tasks had run."""
    status: str = "crashed"
    """A turn's status, or `running` or `crashed` if it has no end."""
    error: str | None = None
    handed_over: bool = False
    model_hand_over: str | None = None
    undone: bool = False
    began: str
    seconds: int = 0
    steps: int = 0
    cost_usd: float | None = 0.0
    usage: Usage = Usage()
    files: dict[str, str] | None = None
    """Each changed path, with A, M or D. It is None if no checkpoint tells."""
    commits: list[ReportedCommit] = []
    tests: ReportedTests | None = None
    """The task's last run."""
    goal: ReportedGoal | None = None
    assumptions: list[Assumption] = []
    refusals: list[RefusedRequest] = []
    jobs: list[ReportedJob] = []


class SessionReport(Struct, kw_only=True):
    version: int = REPORT_VERSION
    session: str
    workspace: str
    status: str | None = None
    """The last task's."""
    seconds: int = 0
    cost_usd: float | None = 0.0
    """It includes what was spent between tasks, as on a review."""
    usage: Usage = Usage()
    usage_estimated: bool = False
    budget_usd: float | None = None
    budget_tokens: int | None = None
    tasks: list[ReportedTask] = []
    queued: list[str] = []
    """The tasks that have not begun."""
    files: dict[str, str] = {}
    """What the tasks that are not undone add up to."""
    flagged: dict[str, str] = {}
    """Those of the files that the host may run, with the reason."""
    tests: ReportedTests | None = None
    """The last run in a task that is not undone."""
    changed_after_tests: list[str] | None = None
    """It is None if no checkpoint tells."""
    problems: list[str] = []
    """What could not be read."""
