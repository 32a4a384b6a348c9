"""Combining the sources of settings."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent.config.files import PROJECT_FILE, SettingEntry, read_project_file, read_user_file
from agent.config.named_models import ENDPOINT_SETTINGS, values_of
from agent.config.settings import BUDGETS, LISTS, NAMES, Settings, check_value
from agent.config.trust import load_decisions, trust_digest
from agent.errors import UsageError
from agent.storage.paths import Home
from agent.workspace.files import folders_above
from agent.workspace.ignore.patterns import as_whole_path, from_root, seen_from
from agent.workspace.project.image_source import (
    ImageBuild,
    ImageSource,
    describing_file,
    read_image_source,
)
from agent.workspace.project.mcp_files import read_mcp_files
from agent.workspace.worktrees.location import Worktree, project_of, worktree_at

logger = logging.getLogger(__name__)


_LIMITS = (
    *("max_steps", "max_cost", "timeout", "memory_mb", "max_processes"),
    *(*BUDGETS, "daily_budget"),
)
_RESTRICTIONS = (*_LIMITS, "mode", "deny", "secrets")
_APPROVALS = "approvals"
NAMED = "named"
MODEL_SETTINGS = ("model", "base_url", "transport", "effort", "context_window")
"""A session keeps this beside its settings if its model is a [models.NAME] table."""


@dataclass(frozen=True)
class LoadedSettings:
    settings: Settings
    origins: dict[str, str]
    """Where each value that is not a default came from."""
    notices: list[str]
    image: str | ImageBuild | None
    mcp_files: tuple[tuple[str, bytes], ...] = ()
    """The project's MCP files by name, with the exact bytes that were trusted."""
    configured_setup: str | None = None
    """The `setup` of the files and options, which the user's answer may have replaced."""
    untrusted: bool = False
    """Some of the project's settings or files are ignored for lack of trust."""


@dataclass(frozen=True)
class ProjectRequest:
    """All that a folder asks for, as if it were trusted."""

    entries: dict[str, SettingEntry]
    source: ImageSource
    mcp_files: tuple[tuple[str, bytes], ...]
    digest: str | None
    """The hash of those files, or None if the folder asks for nothing."""


def _read_request(
    workspace: Path, own: dict[str, SettingEntry], explicit: dict[str, SettingEntry]
) -> ProjectRequest:
    entries, content = read_project_file(workspace)
    source = read_image_source(workspace, _build(own | entries | explicit).dockerfile)
    mcp_files = read_mcp_files(workspace)
    files = [*source.files, *mcp_files]
    if content:
        files.append((str(PROJECT_FILE), content))
    return ProjectRequest(entries, source, mcp_files, trust_digest(files) if files else None)


def own_settings(home: Home) -> Settings:
    """Loads the user's settings without any project's.

    If they are broken, it gives the defaults.
    """
    try:
        return _build(_merge(read_user_file(home.settings_file), _from_environment()))
    except UsageError as error:
        logger.warning("Using the default settings: %s", error)
        return Settings()


def project_request(home: Home, workspace: Path) -> ProjectRequest:
    own = read_user_file(home.settings_file)
    return _read_request(project_of(workspace), own, _from_environment())


def restrictions_in(folder: Path) -> Settings:
    """Loads the restrictions that a folder and those above it set. They need no trust."""
    return _build(_restrictions_in(folder))


def _restrictions_in(folder: Path) -> dict[str, SettingEntry]:
    project = project_of(folder)
    own = {n: entry for n, entry in read_project_file(project)[0].items() if n in _RESTRICTIONS}
    entries = _with_inherited(project, own)[0]
    return entries if project == folder else _with_inherited(folder, entries, its_own_too=True)[0]


def load_settings(
    home: Home,
    workspace: Path,
    flags: Mapping[str, Any] | None = None,
    *,
    trust: bool = False,
    session: Mapping[str, Any] | None = None,
    session_has_replies: bool = True,
) -> LoadedSettings:
    """Combines all the sources of settings for a workspace.

    `flags` holds None for options that were not given. `session` holds the settings that a resumed
    session ran with. A worktree has the settings of its checkout.
    """
    if worktree := worktree_at(workspace):
        workspace = worktree.project
    own = read_user_file(home.settings_file)
    explicit = _merge(_from_environment(), _from_flags(flags or {}))
    decisions = load_decisions(home, workspace)
    request = _trusted_request(workspace, own, explicit, trust, decisions.trusted)
    ignored: list[str] = []
    if request:
        project = _within_the_days_budget(request.entries, own)
    else:
        project, ignored = _without_trust(workspace, own, explicit)
    source = request.source if request else ImageSource()
    entries, inherited_notices = _with_inherited(workspace, _merge(own, project))
    if worktree:
        entries = _with_inherited(worktree.workspace, entries, its_own_too=True)[0]
    kept = _from_session(session or {}, explicit)
    if not session_has_replies:  # Its endpoint never worked, so a corrected file should win.
        kept = {
            name: entry
            for name, entry in kept.items()
            if name in ("mode", *BUDGETS) or name not in entries
        }
    approved = decisions.approved()
    remembered = {
        name: SettingEntry(tuple(items), _APPROVALS) for name, items in approved.items() if items
    }
    for name in _build(_merge(entries, remembered, explicit)).add_dir:
        entries = _with_limits_of(workspace / os.path.expanduser(name), entries)
    entries = _with_named_model(_merge(entries, kept, remembered, explicit), explicit, session)
    configured, answer = _build(entries), decisions.setup
    # The user agreed to run it in a sandbox, not on their machine.
    answered = answer and answer.instead_of == configured.setup and configured.sandbox != "none"
    if answer and answer.command and answered:
        entries["setup"] = SettingEntry(answer.command, _APPROVALS)
    if worktree:
        entries = _for_worktree(entries, worktree)
    settings = _build(entries)
    named = "image" in explicit or "image" in project
    notices = [source.notice] if source.notice and not named else []
    notices += inherited_notices
    if configured.setup and configured.setup != settings.setup:
        notices.append(
            f"The set-up that you agreed to here takes the place of `{configured.setup}`. "
            "`kimi-agent trust --revoke` forgets it."
        )
    if ignored:
        state = "have changed since you trusted them" if decisions.trusted else "are not trusted"
        notices.append(
            f"This folder's settings {state}, so these are ignored: {', '.join(ignored)}. "
            "Read them, then run `kimi-agent trust` (/trust in the UI), or pass --trust."
        )
    origins = {name: entry.origin for name, entry in entries.items()}
    image = settings.image if named else source.image or settings.image
    mcp_files = request.mcp_files if request else ()
    return LoadedSettings(
        settings=settings,
        origins=origins,
        notices=notices,
        image=image,
        mcp_files=mcp_files,
        configured_setup=configured.setup,
        untrusted=bool(ignored),
    )


def _within_the_days_budget(
    project: dict[str, SettingEntry], own: dict[str, SettingEntry]
) -> dict[str, SettingEntry]:
    """The day's budget is for all of the user's projects, so not even a trusted one raises it."""
    name = "daily_budget"
    if name in project and not cannot_widen(name, project[name].value, _build(own).daily_budget):
        return project | {name: own[name]}
    return project


def _with_named_model(
    entries: dict[str, SettingEntry],
    explicit: dict[str, SettingEntry],
    session: Mapping[str, Any] | None,
) -> dict[str, SettingEntry]:
    """Puts a named model's settings in place. Options may change them, but not its endpoint."""
    settings = _build(entries)
    name, origin = settings.model, f"[models.{settings.model}]"
    if not settings.named:
        if session and session.get(NAMED) and session.get("model") == name:
            raise UsageError(
                f"This session ran on {origin}, which the settings no longer have. Put it back, "
                "or choose a model with --model."
            )
        return _off_the_subscription(entries, explicit)
    given = explicit.get("base_url")
    is_overruled = given and settings.named.has_endpoint and given.value != settings.named.base_url
    if given and is_overruled and given.origin[0] == "-":
        raise UsageError(
            f"{origin} has its own endpoint. Leave out --base-url, or give --model a name that "
            "has no table."
        )
    entries = dict(entries)
    for setting, value in values_of(settings.named).items():
        if setting in ENDPOINT_SETTINGS or setting not in explicit:
            entries.pop(setting, None)
            entries |= {} if value is None else {setting: SettingEntry(value, origin)}
    return entries


def _off_the_subscription(
    entries: dict[str, SettingEntry], explicit: dict[str, SettingEntry]
) -> dict[str, SettingEntry]:
    """`login` made it the default endpoint, but it has no other provider's models."""
    names_a_provider = "model" in explicit and "/" in explicit["model"].value
    url = entries["base_url"].value if "base_url" in entries else None
    if names_a_provider and "base_url" not in explicit and str(url).endswith("/coding/v1"):
        return {name: entry for name, entry in entries.items() if name != "base_url"}
    return entries


def _trusted_request(
    workspace: Path,
    own: dict[str, SettingEntry],
    explicit: dict[str, SettingEntry],
    flag: bool,
    digest: str | None,
) -> ProjectRequest | None:
    if flag and "image" in explicit:  # A broken dev container need not stand in the way.
        entries = read_project_file(workspace)[0]
        return ProjectRequest(entries, ImageSource(), read_mcp_files(workspace), None)
    if flag:
        return _read_request(workspace, own, explicit)
    if not digest:
        return None
    try:
        request = _read_request(workspace, own, explicit)
    except UsageError as error:  # Files that cannot be read are not the ones that were trusted.
        logger.warning("%s is no longer trusted: %s", workspace, error)
        return None
    return request if request.digest == digest else None


def _without_trust(
    workspace: Path, own: dict[str, SettingEntry], explicit: dict[str, SettingEntry]
) -> tuple[dict[str, SettingEntry], list[str]]:
    """Returns the project's settings that hold without trust, and the names of the others."""
    asked, current = read_project_file(workspace)[0], _build(own)
    safe = {n: e for n, e in asked.items() if cannot_widen(n, e.value, getattr(current, n))}
    ignored = [name for name in asked if name not in safe]
    ignored += [name for name, _ in read_mcp_files(workspace)]
    described = describing_file(workspace, _build(own | explicit).dockerfile)
    if described and "image" not in explicit:
        ignored.append(described)
    return safe, ignored


def _with_inherited(
    workspace: Path, entries: dict[str, SettingEntry], its_own_too: bool = False
) -> tuple[dict[str, SettingEntry], list[str]]:
    """Adds the restrictions of the folders above, which need no trust, and returns notices too."""
    notices, folders = [], folders_above(workspace)
    if its_own_too:
        folders.append(workspace)
    for folder in folders:
        asked, current = read_project_file(folder)[0], _build(entries)
        stricter = {
            name: SettingEntry(_moved(name, value, folder, workspace), origin)
            for name, (value, origin) in asked.items()
            if name in _RESTRICTIONS and cannot_widen(name, value, getattr(current, name))
        }
        entries = _merge(entries, stricter)
        if ignored := [name for name in asked if name not in _RESTRICTIONS]:
            notices.append(
                f"Only the restrictions of {folder / PROJECT_FILE} hold in a subfolder, so these "
                f"are ignored: {', '.join(ignored)}. To use them, start in {folder}."
            )
    return entries, notices


def _with_limits_of(added: Path, entries: dict[str, SettingEntry]) -> dict[str, SettingEntry]:
    """Takes an added folder's limits and mode, where they are stricter."""
    asked, current = _restrictions_in(Path(os.path.realpath(added))), _build(entries)
    return entries | {
        name: entry
        for name, entry in asked.items()
        if name not in LISTS and cannot_widen(name, entry.value, getattr(current, name))
    }


def _for_worktree(entries: dict[str, SettingEntry], worktree: Worktree) -> dict[str, SettingEntry]:
    """Rewrites the paths in a checkout's settings, so that they keep their sense in a worktree."""
    project = worktree.project

    def folder(setting: str, name: str) -> str:
        path = Path(os.path.normpath(project / os.path.expanduser(name)))
        # A mount's whole path may mean data that only the checkout has. A link may be a model's.
        is_whole = name.startswith(("/", "~")) and os.path.realpath(path) == str(path)
        if (setting == "mounts" and is_whole) or not path.is_relative_to(worktree.checkout):
            return str(path)
        return os.path.relpath(path, project)

    def patterns(pattern: str, hides: bool) -> list[str]:
        whole, inside = as_whole_path(pattern, project), f"{worktree.checkout}/"
        if whole.startswith(inside):
            whole = f"{worktree.root}/{whole.removeprefix(inside)}"
        # A mount may show the checkout's own files.
        return [whole, *(from_root(project, pattern) if hides else [])]

    moved = dict(entries)
    for name, (value, origin) in entries.items():
        if name in ("mounts", "add_dir"):
            moved[name] = SettingEntry(tuple(folder(name, item) for item in value), origin)
        elif name in ("secrets", "deny", "allow"):
            both = dict.fromkeys([*value, *_rewritten(name, value, patterns)])
            moved[name] = SettingEntry(tuple(both), origin)
    return moved


def _moved(name: str, value: Any, folder: Path, workspace: Path) -> Any:
    """Rewrites the patterns in a setting of `folder` so that they apply in the workspace."""

    def patterns(pattern: str, hides: bool) -> list[str]:
        outside = from_root(folder, pattern) if hides else []
        return [*seen_from(workspace, folder, pattern), *outside]

    return _rewritten(name, value, patterns)


def _rewritten(name: str, value: Any, patterns: Callable[[str, bool], list[str]]) -> Any:
    """Rewrites a setting's patterns for paths. `patterns` is told whether one hides files."""

    def rules(rule: str) -> list[str]:
        tool, _, rest = rule.partition("(")
        if not (rest and tool in ("read", "write", "edit", "search")):
            return [rule]
        return [f"{tool}({pattern})" for pattern in patterns(rest[:-1], tool == "read")]

    if name == "secrets":
        return tuple(moved for pattern in value for moved in patterns(pattern, True))
    if name in ("deny", "allow"):
        return tuple(moved for rule in value for moved in rules(rule))
    return value


def _merge(*layers: dict[str, SettingEntry]) -> dict[str, SettingEntry]:
    merged: dict[str, SettingEntry] = {}
    for layer in layers:
        for name, (value, origin) in layer.items():
            if name in LISTS and name in merged:
                value = tuple(dict.fromkeys([*merged[name].value, *value]))
                origin = f"{merged[name].origin} and {origin}"
            elif name == "models" and name in merged:
                value, origin = merged[name].value | value, f"{merged[name].origin} and {origin}"
            merged[name] = SettingEntry(value, origin)
    return merged


def _build(entries: dict[str, SettingEntry]) -> Settings:
    return Settings(**{name: entry.value for name, entry in entries.items()})


def cannot_widen(name: str, value: Any, current: Any) -> bool:
    if name in _LIMITS:
        return current is None or bool(value <= current)
    if name == "mode":
        return bool(
            value in ("plan", current) or (value, current) in (("ask", None), ("ask", "auto"))
        )
    return name in ("effort", "deny", "secrets") or bool(value == current)


def _from_environment() -> dict[str, SettingEntry]:
    entries = {}
    for name in NAMES:
        variable = f"KIMI_AGENT_{name.upper()}"
        if value := os.environ.get(variable, "").strip():
            entries[name] = SettingEntry(check_value(name, value, variable), variable)
    return entries


def _from_flags(flags: Mapping[str, Any]) -> dict[str, SettingEntry]:
    entries = {}
    for name, value in flags.items():
        if value is not None:
            flag = "--" + name.replace("_", "-")
            if name in LISTS:  # The option takes one item at a time.
                flag = flag.removesuffix("s")
            entries[name] = SettingEntry(check_value(name, value, flag), flag)
    return entries


def _from_session(
    session: Mapping[str, Any], explicit: dict[str, SettingEntry]
) -> dict[str, SettingEntry]:
    """Returns the settings that a resumed session keeps.

    They include its endpoint, so that its history never goes to another one unasked.
    """
    kept = dict(session)
    if "model" in explicit and explicit["model"].value != session.get("model"):
        kept.pop("context_window", None)
        if session.get(NAMED) or "/" in explicit["model"].value or "/" in session.get("model", ""):
            kept.pop("base_url", None)
            kept.pop("transport", None)
    names = (*MODEL_SETTINGS, *BUDGETS, "mode")  # A log gives no hook, and opens no door.
    return {name: SettingEntry(kept[name], "the session") for name in names if name in kept}
