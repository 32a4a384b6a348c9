"""Listing, forking and deleting stored sessions."""

import itertools
import logging
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from agent.errors import UsageError
from agent.storage.log import SessionLog, parse_header, parse_record, read_log
from agent.storage.overview import last_used
from agent.storage.paths import folder_key, is_locked, unwritable, write_private
from agent.storage.records import Note, UserCommand, UserMessage
from agent.storage.renames import follow_rename
from agent.storage.sessions import new_id
from agent.storage.unfinished import write_unfinished
from agent.text.escaping import well_formed
from agent.text.wording import in_one_line

logger = logging.getLogger(__name__)

_LONGEST_TITLE = 100


class Summary(msgspec.Struct):
    session: str
    workspace: str
    updated: str
    title: str
    state: str
    """One of `stored`, `open` (in some process) and `damaged`."""


def summaries(root: Path, workspace: Path | None) -> list[Summary]:
    """Lists a workspace's sessions, the latest first.

    With no workspace, it lists every folder's.
    """
    return [summary for _, summary in logs_and_summaries(root, workspace)]


def logs_and_summaries(root: Path, workspace: Path | None) -> list[tuple[Path, Summary]]:
    found = []
    if workspace:
        follow_rename(root.parent, workspace)
    for path in root.glob(f"{folder_key(workspace) if workspace else '*'}/*.jsonl"):
        try:
            found.append((last_used(path), path.stem, path, _summarise(path, workspace)))
        except OSError as error:
            logger.warning("A session is left out of the list: %s", error)
    return [(path, summary) for *_, path, summary in sorted(found, reverse=True)]


def fork(path: Path) -> str:
    """Copy the conversation so far to a new session, and return its id."""
    contents, id = read_log(path), new_id()
    origin = contents.header
    header = msgspec.structs.replace(
        origin, id=id, created=_time(), cache_key=origin.cache_key or origin.id
    )
    lines = msgspec.json.Encoder().encode_lines([header, *contents.records])
    write_private(path.with_stem(id), lines)
    if title := given_title(path):
        rename(path.with_stem(id), f"fork: {title}")
    return id


def title_of(path: Path) -> str:
    try:
        return _summarise(path, None).title
    except OSError as error:
        logger.warning("Cannot read a session's title: %s", error)
        return ""


def given_title(path: Path) -> str:
    """Returns the user's own title. It lies beside the log, so that a list reads no whole log."""
    try:
        return tidy_title(path.with_suffix(".title").read_text("utf-8", "replace"))
    except OSError:
        return ""


def rename(path: Path, title: str) -> None:
    """Gives a session a title. With an empty one, its first message is the title again."""
    write_private(path.with_suffix(".title"), tidy_title(title).encode())


def tidy_title(text: str) -> str:
    return in_one_line(text[:1000], _LONGEST_TITLE)


def typed_in(path: Path) -> set[str]:
    """Returns the user's prompts and commands, as far as the log can be read."""
    try:
        with open(path, "rb") as file:
            records = list(map(parse_record, file))
    except OSError as error:
        logger.warning("Cannot read a session's prompts: %s", error)
        return set()
    prompts = {record.text for record in records if isinstance(record, UserMessage)}
    return prompts | {f"!{r.command}" for r in records if isinstance(r, UserCommand)}


def delete(path: Path) -> None:
    if is_locked(path):
        SessionLog.open(path).close()  # Waits a moment, then says that it is in use.
    try:
        path.unlink()
        for suffix in (".title", ".tally", ".seen"):
            path.with_suffix(suffix).unlink(missing_ok=True)
        write_unfinished(path, None)
    except OSError as error:
        raise unwritable(path, error) from None


def _summarise(path: Path, workspace: Path | None) -> Summary:
    updated = _time(last_used(path))
    with open(path, "rb") as file:
        try:
            header = parse_header(path, file.readline())
        except UsageError:
            return Summary(path.stem, "", updated, "", "damaged")
        title = ""
        for record in map(parse_record, itertools.islice(file, 50)):
            if isinstance(record, UserMessage):
                title = record.text
                break
            if isinstance(record, UserCommand) and not title:
                title = f"! {record.command}"
            if isinstance(record, Note) and record.event and not title:
                title = f"/{record.event.get('type')}"
    if header.cache_key:
        is_attempt = path.parent.name == folder_key(Path(header.workspace, ".kimi-agent/fix"))
        title = ("fix: " if is_attempt else "fork: ") + title
    title = given_title(path) or tidy_title(title)
    place = well_formed(str(workspace)) if workspace else header.workspace
    return Summary(path.stem, place, updated, title, "open" if is_locked(path) else "stored")


def _time(moment: float | None = None) -> str:
    when = datetime.now(UTC) if moment is None else datetime.fromtimestamp(moment, UTC)
    return when.isoformat(timespec="seconds")
