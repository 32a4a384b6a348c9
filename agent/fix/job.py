"""What `fix` is asked to do."""

from dataclasses import dataclass
from pathlib import Path

from agent.session.options import SessionOptions

OUTPUT_FILES = ("fix.patch", "result.json", "report.md", "earlier-fixes")
PATCH, RESULT, REPORT, EARLIER = OUTPUT_FILES


@dataclass(frozen=True)
class FixJob:
    options: SessionOptions
    test: str
    """Empty for the one that detection finds."""
    issue: str | None = None
    attempts: int = 1
    jobs: int | None = None
    smallest: bool = False
    allow_test_changes: bool = False
    protect: tuple[str, ...] = ()
    test_timeout: float = 900
    reruns: int | None = None
    out: Path | None = None
    apply: bool = False
    branch: str | None = None
    unprotect: tuple[str, ...] = ()
    cross_check: bool = False
