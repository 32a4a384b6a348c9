"""A stored session of any length."""

from pathlib import Path

from agent.context.small_models.policy import ModelPolicy
from agent.storage import records
from agent.storage.last_seen import mark_seen
from agent.storage.log import SessionLog
from agent.storage.paths import Home
from agent.storage.sessions import SessionStore

_REPLY = "Reply {n} has **bold** text.\n\n- one\n- two\n\n```python\nprint({n})\n```"


def store_long_session(home: Home, workspace: Path, messages: int) -> str:
    """Each turn is four messages: a prompt, a call, its result and a reply."""
    path = SessionStore(home.sessions, workspace).new_path()
    now = "2026-01-01T00:00:00+00:00"
    header = records.Header(
        1,
        path.stem,
        now,
        str(workspace),
        ModelPolicy().system_prompt(),
        ModelPolicy().declare_tools(),
    )
    log = SessionLog.create(path, header)
    for n in range(messages // 4):
        call = records.ToolCall("shell:0", "shell", f'{{"command": "echo {n}"}}')
        for record in (
            records.TurnStarted(f"turn{n}", now, {}),
            records.UserMessage(f"Message {n}"),
            records.AssistantMessage(2 * n + 1, reasoning="Let me think.", calls=(call,)),
            records.CallResult(2 * n + 1, 0, str(n)),
            records.AssistantMessage(2 * n + 2, _REPLY.format(n=n), "Let me think."),
            records.TurnEnded("done"),
        ):
            log.append(record)
    log.close()
    mark_seen(home, path.stem)  # So the UI opens at the last reply, and not with a report.
    return path.stem
