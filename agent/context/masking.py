"""Masks the project's keys in all that a session records, sends and shows."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec

from agent.config.credentials import all_saved_keys
from agent.config.logs import mask_in_logs
from agent.config.settings import Settings
from agent.errors import AgentError
from agent.protocol.events import Approver, Emit
from agent.storage.paths import Home
from agent.storage.records import CallResult, Note, Record, ToolsAdded, UserCommand, UserMessage
from agent.text.harness_tags import defused, defused_below_heading
from agent.workspace.keys.masker import Masker
from agent.workspace.keys.project import ProjectMasker

T = TypeVar("T")
R = TypeVar("R", bound=Record)
# These hold no prose, and would not work once changed.
_OPAQUE = frozenset(
    {"images", "clips", "extra", "settings", "seen", "id", "turn", "session", "about"}
)
_TEXTLESS = frozenset({int, float, bool, type(None), msgspec.UnsetType})


def masker_for(workspace: Path, home: Home, settings: Settings | None = None) -> ProjectMasker:
    masker = ProjectMasker(workspace)
    add_settings(masker, home, settings)
    mask_in_logs(masker)
    return masker


def add_settings(masker: ProjectMasker, home: Home, settings: Settings | None) -> None:
    passed = (*settings.env, *settings.setup_env) if settings else ()
    variables = (named.key_env for named in settings.models.values()) if settings else ()
    named_keys = [os.environ.get(name, "").strip() for name in variables if name]
    masker.add_environment([*all_saved_keys(home), *named_keys], passed)
    if settings and settings.sandbox == "none":
        masker.follow_links()


def screened(record: R, masker: Masker) -> R:
    """Masks keys and defuses harness tags. It runs once, so that the cached prefix holds."""
    if isinstance(record, CallResult | UserMessage | UserCommand | ToolsAdded):
        record = _changed(record, defused, _OPAQUE | {"diff"})
    elif isinstance(record, Note):
        record = msgspec.structs.replace(record, text=defused_below_heading(record.text))
    return masked(record, masker)


def masked(value: T, masker: Masker) -> T:
    """Masks every text in a record, an event or a result."""
    return cast(T, _changed(value, masker, _OPAQUE)) if masker.has_keys else value


def masking(emit: Emit, masker: Masker) -> Emit:
    return lambda event: emit(masked(event, masker))


def masking_requests(approver: Approver, masker: Masker) -> Approver:
    return lambda request: approver(masked(request, masker))


def mask_error(error: AgentError, masker: Masker) -> None:
    error.args = masked(error.args, masker)


@contextlib.contextmanager
def masking_errors(masker: Masker) -> Iterator[None]:
    try:
        yield
    except AgentError as error:
        mask_error(error, masker)
        raise


def _changed(value: Any, change: Callable[[str], str], opaque: frozenset[str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, msgspec.Struct):
        fields = {
            name: _changed(part, change, opaque)
            for name in value.__struct_fields__
            if name not in opaque and type(part := getattr(value, name)) not in _TEXTLESS
        }
        return msgspec.structs.replace(value, **fields)
    if isinstance(value, dict):
        return {_changed(k, change, opaque): _changed(v, change, opaque) for k, v in value.items()}
    if type(value) in (list, tuple):
        return type(value)([_changed(part, change, opaque) for part in value])
    return value
