"""What `fix` is asked to do."""

from dataclasses import dataclass
from pathlib import Path

from agent.fix.ci_log.steps import CiLog
from agent.session.options import SessionOptions

OUTPUT_FILES = ("fix.patch", "unverified.patch", "result.json", "report.md", "earlier-fixes")
PATCH, UNVERIFIED, RESULT, REPORT, EARLIER = OUTPUT_FILES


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
    log: CiLog | None = None
    reruns: int | None = None
    targets: tuple[str, ...] = ()
    guard: str | None = None
    out: Path | None = None
    apply: bool = False
    branch: str | None = None
    unprotect: tuple[str, ...] = ()
    cross_check: bool = False
