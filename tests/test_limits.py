"""The manual's table of limits, against the code."""

import re
from pathlib import Path
from pkgutil import resolve_name

from agent.config.settings import Settings
from agent.fix.job import FixJob
from agent.mcp.entry import ServerEntry
from agent.tools.base import ToolContext
from bench.limits.table import TRIALS

PAGE = (Path(__file__).parents[1] / "docs/limits.md").read_text()
ROWS = {
    re.split(r" [(\[]", what)[0]: limit
    for what, limit in re.findall(r"(?m)^\| (.+?) \| (\d.*?) \|", PAGE)
}
UNITS = {"": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
MIB, SETTINGS = 2**20, Settings()
# A module below `agent`, and its constants in the order of the row's figures. Or the figure.
CODE = {
    "One reply": "model.stream.assembler MOST_CHARACTERS MOST_CHUNKS",
    "One event of a reply's stream": "model.transports.bodies MOST_EVENT_BYTES MOST_EVENT_LINES",
    "A body that is no event stream": "model.transports.bodies MOST_BODY_BYTES",
    "The body of an HTTP error": "model.transports.bodies MOST_ERROR_BYTES",
    "Calls in one reply": "model.stream.calls MOST_CALLS",
    "The same call, or cycle of up to 8 calls, in one reply": "model.stream.calls MOST_ROUNDS",
    "The same step with the same results": resolve_name("agent.core.limits:STOP_AFTER_ROUNDS") - 1,
    "Replies that reach the model's output limit": "core.policy _MAX_CUT_REPLIES",
    "Steps in a turn": SETTINGS.max_steps,
    "The room for a hand-over": "core.handover.watch LAST_REPLY_TOKENS MOST_SECONDS_KEPT",
    "Steps of a subagent": "core.subagents _MOST_STEPS",
    "Read-only calls, or parallel subagents, at once": "core.calls _MAX_CONCURRENT",
    "The wait for a first token": SETTINGS.first_token_timeout,
    "Silence in a reply": "model.client IDLE_SECONDS KIMI_IDLE_SECONDS",
    "Retries of a request": "model.retries RETRIES",
    "Waiting out a rate limit, or a server that is busy or restarting": SETTINGS.retry_timeout,
    "The same wait while you are away": "model.retries UNATTENDED_SECONDS",
    "Compactions in a row after a single step": "context.compaction MOST_FUTILE_COMPACTIONS",
    "A server's `Retry-After`": "model.retries LONGEST_RETRY_AFTER_SECONDS",
    "Images in a request": "context.compaction MOST_IMAGE_BYTES",
    "Images from the calls of one step": "core.calls MOST_IMAGE_BYTES",
    "A prompt on stdin": "cli.headless.run _MAX_PROMPT_BYTES",
    "A settings file, `mcp.json` or an issue": "workspace.project.mcp_files MAX_BYTES",
    "Nesting in settings, `mcp.json` or a task": "text.user_files MOST_LEVELS",
    "A skill, command or subagent": "workspace.project.documents _MAX_BYTES",
    "Skills, commands and subagents": "workspace.project.documents _MOST _DEEPEST",
    "An image attached in the UI": "tui.input.attachments _MAX_IMAGE_BYTES",
    "Attached files": "session.attachments _MOST_FILES _MOST_MEDIA_BYTES",
    "Their text": "session.attachments _MOST_CHARACTERS",
    "An ignore file": "workspace.ignore.excludes MOST_BYTES",
    "A file for `write` or `edit`, an image or a notebook": "sandbox.sandbox MAX_FILE_BYTES",
    "An image": "tools.images _MAX_PIXELS _LONGEST_SIDE",
    "A WebP image": "tools.images _MAX_WEBP_PIXELS",
    "An image as the model gets it": "tools.images _MAX_SIDE _MAX_BYTES",
    "A command's time": "tools.shell.shell TIMEOUT_SECONDS",
    "A command's output as the model gets it": ToolContext.output_limit,
    "A command's output that is kept": "sandbox.guest.capture SPILL_BYTES",
    "The wait for a program on a": "sandbox.terminal.program WAIT_SECONDS",
    "What is typed at a time": "sandbox.terminal.program MOST_TYPED_BYTES",
    "What scrolls off a terminal between two calls": (
        "sandbox.terminal screen.MOST_SCROLLED_ROWS program.KEPT_BYTES"
    ),
    "What a program prints on its terminal": (
        "sandbox terminal.program.FLOOD_BYTES guest.terminal.BYTES_PER_SECOND"
    ),
    "A search": "tools.files.finder _TIMEOUT_SECONDS _CAPTURE_BYTES",
    "Matching lines shown": "tools.files.search _MAX_LINES",
    "Files listed in a sandbox without ripgrep": "tools.files.walk _MAX_FILES",
    "A search's glob": "tools.files.search _LONGEST_GLOB _MOST_GLOBS",
    "A page for `fetch`": "sandbox.network.download _MOST_BYTES",
    "A `fetch`": "sandbox.network.download _SECONDS _MOST_REDIRECTS",
    "A `web_search`": "model.web_search _SECONDS _MOST_RESULTS",
    "A file whose syntax is checked after an edit": "text.syntax.errors _MOST_CHARACTERS",
    "Steps in a plan": "tools.session.plan _MOST_STEPS",
    "Options of a question": "tools.session.ask _MOST_OPTIONS",
    "A hook's output": "core.hooks _OUTPUT_LIMIT",
    "How far into a text file `read` looks": "tools.files.large _FURTHEST_BYTES",
    "A document or video": "tools.documents.reading MOST_DOCUMENT_BYTES",
    "A document for `fetch`": "sandbox.network.download _MOST_DOCUMENT_BYTES",
    "An Office file, unpacked": "tools.documents.parsers.archive MOST_UNPACKED_BYTES",
    "Parsing a document": "tools.documents.reading _MOST_SECONDS _MOST_MEMORY_BYTES",
    "Documents that are parsed at once": "sandbox.confined.launch _AT_ONCE",
    "Pictures from one document in a result": "tools.documents.messages MOST_PICTURES",
    "A video that is sent as video": (
        "tools.documents.reading _LARGEST_CLIP_BYTES _LONGEST_CLIP_SECONDS"
    ),
    "The wait for a page's first byte": "tools.browser.process LOAD_SECONDS",
    "An action in the browser, or a snapshot": "tools.browser.process ACTION_SECONDS",
    "Elements in a snapshot": "tools.browser.process MOST_ELEMENTS",
    "Different messages in the browser's console": "tools.browser.process MOST_MESSAGES",
    "A conversion by LibreOffice": "tools.office.skill CONVERSION_SECONDS",
    "Each step of a `git` call": "tools.git.private _TIMEOUT_SECONDS",
    "One signature": "workspace.git.signing _TIMEOUT_SECONDS",
    "Reading git's settings": "workspace.git.config _TIMEOUT_SECONDS",
    "What one `git` call carries into or out of the sandbox, apart from Git LFS files": (
        "tools.git.private _MAX_TRANSFER_BYTES"
    ),
    "Hooks and their scripts that are copied from outside the repository": (
        "workspace.git.hooks _MOST_ENTRIES _LARGEST_SCRIPT_BYTES"
    ),
    "Your global ignore file, or attributes file, in a `git` call": (
        "workspace.git.config _LARGEST_RULES_BYTES"
    ),
    "What a fetch or a push prints": "tools.git.fetch MOST_OUTPUT",
    "A worktree's name": "workspace.worktrees.lifecycle _LONGEST_NAME",
    "An ignored file that is copied to a worktree": (
        "workspace.worktrees.lifecycle _MAX_IGNORED_BYTES"
    ),
    "A file in a parallel subagent's copy": "core.runtime.own_copy MAX_FILE_BYTES",
    "Memory in a container": SETTINGS.memory_mb * MIB,
    "Processes in a container": SETTINGS.max_processes,
    "Mounts for secrets, repositories and dependencies": "sandbox.mounts _MAX_MOUNTS",
    "Network connections at once": "sandbox.network.proxy _MAX_CONNECTIONS",
    "Connections at once through a port or a service": "sandbox.network.ports _MAX_CONNECTIONS",
    "A command on your machine": "core.access _HOST_COMMAND_SECONDS _LONGEST_HOST_COMMAND",
    "Set-up": "sandbox.setup.script _TIMEOUT_SECONDS",
    "A file that is searched for keys to": (
        "workspace.keys project._MOST_BYTES values._MOST_ASSIGNMENTS"
    ),
    "A file": SETTINGS.checkpoint_file_mb * MIB,
    "Files and folders in a workspace": "workspace.checkpoints.coverage MAX_ENTRIES MAX_DEPTH",
    "Paths that are read-only for those reasons": "core.runtime.safeguards MAX_PROTECTED",
    "Turns": "workspace.checkpoints.store MAX_TURNS",
    "All checkpoints of a folder": SETTINGS.checkpoint_total_mb * MIB,
    "A packed file": "context.pack.sources _LARGEST_FILE",
    "Files that are read for a pack": "context.pack.sources _MOST_FILES _MOST_BYTES",
    "Frozen packs": "context.pack.frozen _MOST_KEPT",
    "A server's message": "mcp.link MAX_MESSAGE_BYTES",
    "A server's start": ServerEntry().startup_timeout_sec,
    "A call to a server": ServerEntry().tool_timeout_sec,
    "Servers in one file": "mcp.config _MOST_SERVERS",
    "Pages in a list of tools": "mcp.connection.client _MOST_PAGES",
    "A tool's schema": "mcp.schemas _DEEPEST _MOST_STEPS _LARGEST",
    "Images in a result": "mcp.results _MOST_IMAGES",
    "A test run": FixJob.test_timeout,
    "A test run's output": "verify.workspace_copies _MAX_OUTPUT_BYTES",
    "A runner's report": "verify runners.reporting.MAX_REPORT_BYTES junit.MOST_LEVELS",
    "A file in a patch": "workspace.patch MAX_FILE_BYTES",
    "Scripts that a test command leads to": "verify.definition _MAX_DEPTH",
    "What the model gets of a CI log": (
        "fix.ci_log steps.MOST_STEPS steps.MOST_CHARACTERS lines.LONGEST_LINE"
    ),
    "Waiting for GitHub in one step": resolve_name("kimi_action.api:LONGEST_WAIT_SECONDS"),
    "Logs of a failed run": resolve_name("kimi_action.prepare:MOST_LOGS"),
    "An issue's discussion": resolve_name("kimi_action.wording:MOST_THREAD_CHARACTERS"),
    "A report in a comment or a pull request": resolve_name("kimi_action.markdown:MOST_CHARACTERS"),
    "Findings that are posted": resolve_name("kimi_action.findings:MOST_FINDINGS"),
    "A patch that is published": resolve_name("kimi_action.publish:MOST_FILE_BYTES"),
    "The search for suspicions": "verify.suspicions.search MOST_SOURCE_BYTES MOST_TEST_BYTES",
    "A file of tasks": "fix.batch.tasks _MAX_BYTES _MOST_LINES",
    "One task": "fix.batch.tasks _LONGEST_LINE _LONGEST_FIELD",
    "A goal": "session.goal MAX_COST_USD MINUTES ROUNDS",
    "Rounds of a goal that change nothing": "session.goal MOST_IDLE_ROUNDS",
    "The diff that a reviewer is given": "session.review.changes MOST_DIFF_CHARACTERS",
    "Corrections of a review's report": "session.review.running MOST_CORRECTIONS",
    "The wait for `waiting` and `stopped` hooks when a session closes": (
        "session.away.notifier CLOSING_SECONDS"
    ),
    "A request to the daemon": "protocol.wire MAX_REQUEST_BYTES",
    "Requests at once on a connection": "protocol.wire _MAX_IN_FLIGHT",
    "The age of work that was cut short": "daemon.restart MOST_HOURS",
    "Restarts after crashes in one task": "daemon.restart MOST_RESTARTS",
    "A diff that is sent to the UI": "daemon.worker.inspection _MAX_DIFF_BYTES",
    "Colours in a diff": "tui.widgets.diff colours._MOST_COLOURED syntax._LONGEST_LINE",
    "A job's output in `/jobs`": "sandbox.guest.capture _RECENT_BYTES",
    "Jobs with no client and no turn": SETTINGS.job_keep_alive,
    "Turns in a row that a job's end begins": "core.jobs.tracker MOST_WAKES",
    "A session's title": "storage.catalogue _LONGEST_TITLE",
    "A message from an editor": "acp.stdio MAX_REQUEST_BYTES",
    "Developers in a load test": "cli.serve.load _MOST_DEVELOPERS",
}
WITHOUT_A_CONSTANT = {
    "A folder's instructions, with their imports",
    "Nesting in a server's message",
}


def in_the_code(entry):
    if not isinstance(entry, str):
        return [entry]
    module, *names = entry.split()
    return [resolve_name(f"agent.{module}.{name}") for name in names]


def test_the_table_gives_the_figures_that_the_code_has():
    stated = {
        what: [
            int(digits.replace(",", "")) * UNITS[unit]
            for digits, unit in re.findall(r"(\d[\d,]*) ?([KMG]iB)?", limit)
        ]
        for what, limit in ROWS.items()
        if what not in WITHOUT_A_CONSTANT
    }
    assert stated == {what: in_the_code(entry) for what, entry in CODE.items()}


def test_every_row_has_a_trial():
    assert [row for row, trials in TRIALS.items() if trials] == list(ROWS)
