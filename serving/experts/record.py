"""Recording a live server's routing."""

import contextlib
import time
from pathlib import Path

from serving.client import Client, Refused
from serving.errors import ServerError, ServingError

_DUMP_SECONDS = 60


def record(admin: Client, seconds: float, dumps: Path) -> Path:
    """`dumps` is the server's SGLANG_EXPERT_DISTRIBUTION_RECORDER_DIR, as this machine sees it."""
    earlier = set(dumps.glob("*.pt"))
    try:
        admin.text("POST", "/start_expert_distribution_record")
    except Refused as error:
        remedy = " Set SGLANG_ADMIN_API_KEY to the server's." if error.status in (401, 403) else ""
        raise ServerError(f"{error}{remedy}") from None
    try:
        with contextlib.suppress(KeyboardInterrupt):  # Ctrl-C ends the recording early.
            time.sleep(seconds)
    finally:
        admin.text("POST", "/stop_expert_distribution_record")
    admin.text("POST", "/dump_expert_distribution_record")
    deadline = time.monotonic() + _DUMP_SECONDS
    while not (new := set(dumps.glob("*.pt")) - earlier):
        if time.monotonic() > deadline:
            raise ServingError(
                f"No recording appeared in {dumps}. Fetch it from the first node, and use --from."
            )
        time.sleep(0.2)
    return new.pop()
