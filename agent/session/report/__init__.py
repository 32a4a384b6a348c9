"""A session's report. Its facts come from the log and the checkpoints, not from the model."""

from pathlib import Path

from agent.context.masking import masked, masker_for
from agent.errors import UsageError
from agent.protocol.report import SessionReport
from agent.session.report.from_checkpoints import add_changes
from agent.session.report.from_log import LogReader
from agent.storage.log import read_log
from agent.storage.paths import Home, folder_key, is_locked
from agent.storage.unfinished import queued_texts
from agent.text.escaping import well_formed
from agent.text.wording import count


def session_report(
    log: Path, home: Home, workspace: Path, is_running: bool | None = None
) -> SessionReport:
    """`workspace` is the caller's, which the session's may have been renamed to.

    Unless `is_running` says otherwise, a last turn with no end runs if the log is in use.
    """
    was_locked = is_locked(log)  # The turn may end, and the lock go, while the log is read.
    contents = read_log(log)
    if folder_key(workspace) != log.parent.name:
        workspace = Path(contents.header.workspace)
    reader = LogReader(log.stem, contents.header.workspace)
    is_running = was_locked if is_running is None else is_running
    report = reader.read(contents.records, is_running, is_open=was_locked)
    try:
        report.queued = queued_texts(log, contents.records)
    except UsageError as error:
        report.problems.append(well_formed(str(error)))
    damaged = len(contents.unreadable_lines) - (contents.ends_mid_line and was_locked)
    if damaged > 0:
        report.problems.append(f"The log has {count(damaged, 'damaged line')}.")
    add_changes(report, reader.facts, home, workspace)
    masker = masker_for(workspace, home)
    masker.survey()
    return masked(report, masker)
