"""Reads a reviewer's report, and checks each finding against the user's files. It blocks."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

import msgspec

from agent.protocol.events import ReviewFinding, Severity
from agent.sandbox.spec import SandboxSpec
from agent.session.review.changes import ReviewedChanges
from agent.text.escaping import well_formed
from agent.text.wording import count, in_one_line, shorten
from agent.workspace.files import is_real, read_within
from agent.workspace.ignore.folders import GIT
from agent.workspace.ignore.secrets import is_secret
from agent.workspace.keys.masker import Masker
from agent.workspace.patch import MAX_FILE_BYTES

_REPORT_START = re.compile(r'\{\s*"(?:summary|findings)"\s*:')


class _Claim(msgspec.Struct):
    file: str
    line: int
    title: str
    body: str = ""
    severity: Severity = "medium"
    code: str = ""


class _RawReport(msgspec.Struct):
    findings: list[object]
    summary: str = ""


class _WrongPlace(ValueError):
    pass


@dataclass
class CheckedReport:
    is_readable: bool = False
    summary: str = ""
    findings: list[ReviewFinding] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """What is wrong with the report, or with each finding that is not among `findings`."""


def check_report(
    text: str, spec: SandboxSpec, changes: ReviewedChanges, masker: Masker
) -> CheckedReport:
    try:
        answer = _parse(text)
    except (ValueError, RecursionError) as error:
        return CheckedReport(problems=[f"The report cannot be read: {shorten(str(error), 200)}."])
    report = CheckedReport(is_readable=True, summary=well_formed(answer.summary.strip()))
    for number, entry in enumerate(answer.findings, 1):
        name = f"Finding {number}"
        try:
            claim = msgspec.convert(entry, _Claim, strict=False)
            name += f" ({in_one_line(claim.title, 100)})"
            finding = _checked(claim, spec, changes, masker)
        except ValueError as error:
            report.problems.append(well_formed(f"{name}: {error}."))
        else:
            report.findings.append(finding)
    order = get_args(Severity)
    report.findings = sorted(
        dict.fromkeys(report.findings), key=lambda f: (order.index(f.severity), f.file, f.line)
    )
    return report


def _parse(text: str) -> _RawReport:
    """Takes the report from among any prose and fences. Of several, the last counts."""
    starts = [found.start() for found in _REPORT_START.finditer(text)]
    if not starts:
        raise ValueError('it has no JSON object with "summary" and "findings"')
    value, _ = json.JSONDecoder(strict=False).raw_decode(text, starts[-1])
    return msgspec.convert(value, _RawReport)


def _checked(
    claim: _Claim, spec: SandboxSpec, changes: ReviewedChanges, masker: Masker
) -> ReviewFinding:
    path, lines = _read(claim.file, spec.workspace, spec.secrets)
    quoted = _squeezed(claim.code.strip().partition("\n")[0])
    is_in_file = 1 <= claim.line <= len(lines)
    code = masker(lines[claim.line - 1]) if is_in_file else ""  # As the reviewer saw it.
    if not (is_in_file and quoted in _squeezed(code)):
        problem = f"{path} has {count(len(lines), 'line')}, so no line {claim.line}"
        if is_in_file:
            problem = f"line {claim.line} of {path} is {in_one_line(code, 200)!r}"
        places = [n for n, line in enumerate(lines, 1) if quoted and quoted in _squeezed(line)]
        if places:
            nearest = min(places, key=lambda place: abs(place - claim.line))
            problem += f", and the code that you quote is at line {nearest}"
        raise _WrongPlace(problem)
    if not claim.title.strip():
        raise ValueError("it has no title")
    return ReviewFinding(
        file=path,
        line=claim.line,
        severity=claim.severity,
        title=well_formed(in_one_line(claim.title, 200)),
        body=well_formed(claim.body.strip()),
        code=shorten(code.strip(), 200),
        in_diff=any(claim.line in hunk for hunk in changes.hunks(path)),
    )


def _read(name: str, workspace: Path, secrets: tuple[str, ...]) -> tuple[str, list[str]]:
    """Returns a file's path from the workspace, and its lines as git counts them."""
    whole, data = Path(os.path.normpath(workspace / name)), None
    is_inside = "\0" not in name and whole.is_relative_to(workspace) and is_real(whole)
    if is_inside and GIT not in whole.relative_to(workspace).parts:
        is_hidden = is_secret(whole, workspace, secrets)
        data = None if is_hidden else read_within(whole, workspace, MAX_FILE_BYTES)
    if data is None:
        raise _WrongPlace(f"there is no file {shorten(name, 200)!r} in the user's folder")
    lines = data.decode(errors="replace").removesuffix("\n").split("\n") if data else []
    return well_formed(str(whole.relative_to(workspace))), lines


def _squeezed(text: str) -> str:
    return "".join(text.split())
