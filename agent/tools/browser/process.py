"""Runs one long-lived browser in the sandbox."""

import json
import logging
import pkgutil
from typing import Any

import msgspec

from agent.sandbox.programs import HostProgram, ProgramSet
from agent.sandbox.service import SandboxService, ask_or_restart
from agent.tools.base import ToolContext, ToolError
from agent.tools.profiles import ImageProfile, find_profile
from agent.tools.shell.output import printed_text

logger = logging.getLogger(__name__)

LOAD_SECONDS = 20
ACTION_SECONDS = 10
MOST_ELEMENTS = 20_000
MOST_MESSAGES = 200
_START_SECONDS = 60
_DRIVER = (pkgutil.get_data(__name__, "driver.py") or b"").decode()
# The source comes as the first question, so that it stays out of the list of processes.
_BOOTSTRAP = (
    "import sys; del sys.path[0]; import json; start = json.loads(sys.stdin.buffer.raw.readline());"
    "exec(compile(start.pop('source'), 'browser', 'exec')); main(start)"
)
BROWSER = ImageProfile(
    name="browser",
    tool="browser",
    programs=ProgramSet("the browser", None, (HostProgram("", python_package="playwright"),)),
    contents="Chromium and Playwright",
    finder="python_with playwright /opt/playwright/bin/python && type -P chromium-headless-shell",
    without_images=(
        "put `chromium-headless-shell` on PATH, and a `python3` that has Playwright 1.59 or later, "
        "or to use --sandbox docker"
    ),
)


class BrowserReply(msgspec.Struct):
    """The driver's answer. All its text may come from a page."""

    error: str = ""
    url: str = ""
    title: str = ""
    snapshot: str | None = None
    text: str | None = None
    picture: bytes = b""
    notes: list[str] = []
    problems: list[str] = []
    """The errors and failed requests that are new."""


async def ask_browser(context: ToolContext, question: dict[str, Any]) -> BrowserReply:
    """Puts one question. The browser starts with the first, and again once it has ended."""
    state, line = context.browser, msgspec.json.encode(question)
    patience = LOAD_SECONDS + 3 * ACTION_SECONDS  # The driver keeps to shorter limits by itself.
    service, state.service = state.service or await _start(context), None
    service, answer = await ask_or_restart(
        service, lambda: _start(context), line, patience, "The browser"
    )
    if answer.line is None:
        logger.warning("The browser ended with exit code %s", answer.output.exit_code)
        how = "stopped answering" if answer.output.stopped else "ended, perhaps for lack of memory"
        raise ToolError(f"The browser {how}. `open` starts a new one, with no cookies.")
    state.service = service
    return msgspec.json.decode(answer.line, type=BrowserReply)


async def _start(context: ToolContext) -> SandboxService:
    python, chromium, *_ = await find_profile(BROWSER, context)
    start = {
        "source": _DRIVER,
        "chromium": chromium,
        "isolated": context.sandbox.backend.isolated,
        "load_seconds": LOAD_SECONDS,
        "action_seconds": ACTION_SECONDS,
        "most_elements": MOST_ELEMENTS,
        "most_messages": MOST_MESSAGES,
    }
    service = SandboxService(context.sandbox, [python, "-E", "-c", _BOOTSTRAP], 4000)
    line, output = await service.ask(json.dumps(start).encode(), _START_SECONDS)
    if line is None:
        said = printed_text(output).strip()[-1500:] or f"exit code {output.exit_code}"
        raise ToolError(f"The browser did not start: {said}")
    return service
