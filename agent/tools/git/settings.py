"""Chooses the user's git settings that a command in the sandbox gets. None holds a credential."""

import os
import shlex

from agent.workspace.git.config import GitConfig

_CARRIED = (
    r"(user|author|committer)\.(name|email)|core\.(autocrlf|eol|safecrlf)"
    r"|merge\.(conflictstyle|ff|renormalize|.+\.driver)|rebase\.(autosquash|autostash)"
    r"|(commit|tag)\.gpgsign|tag\.forcesignannotated"
)
_OVERRIDES = {
    "core.bare": "false",
    "core.logAllRefUpdates": "true",
    "core.splitIndex": "false",
    "core.fsmonitor": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "user.useConfigOnly": "true",
    "rebase.backend": "merge",
    "submodule.recurse": "false",
    # Whatever the user's format, git hands the text to our program, and takes what that gives.
    "gpg.format": "openpgp",
    "lfs.storage": "lfs",
}
_LFS = {"filter.lfs.process": "git-lfs filter-process"}


def private_settings(config: GitConfig, private: str, has_copied_hooks: bool) -> str:
    """Returns settings in git's format, for the private git folder at `private`."""
    settings = config.matching(_CARRIED) | _OVERRIDES
    filters = config.matching(r"filter\..+\.(clean|smudge|process)")
    if not any(key.startswith("filter.lfs.") for key in filters):
        filters |= _LFS
    settings |= {key: _noting_failure(key, command, private) for key, command in filters.items()}
    settings |= config.matching(r"filter\..+\.required")
    # Without git-lfs, fail rather than commit a large file's content in place of its pointer.
    settings["filter.lfs.required"] = "true"
    settings["core.excludesFile"] = f"{private}/ignore"
    settings["core.attributesFile"] = f"{private}/attributes"
    settings["gpg.program"] = settings["gpg.openpgp.program"] = f"{private}/sign"
    if has_copied_hooks:
        settings["core.hooksPath"] = f"{private}/users-hooks"
    elif hooks := config.get("core.hookspath"):
        settings["core.hooksPath"] = os.path.expanduser(hooks)
    return "\n".join(config_entry(key, value) for key, value in settings.items())


def _noting_failure(key: str, command: str, private: str) -> str:
    """Makes a filter note its failures, after which git would go on with unfiltered content."""
    if not command:
        return ""
    name, _, kind = key.removeprefix("filter.").rpartition(".")
    note = f"printf '%s\\0' {shlex.quote(name)} $status PATH >> {shlex.quote(private)}/failed"
    if kind == "process":
        note = note.replace(" PATH >> ", " '' >> ")
    else:  # Git puts the file's name in place of %f.
        note = note.replace("%", "%%").replace(" PATH >> ", " %f >> ")
    return f"(\n{command}\n) || {{ status=$?; {note}; exit $status; }}"


def config_entry(key: str, value: str) -> str:
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    heading = f'{section} "{_escaped(subsection)}"' if subsection else section
    return f'[{heading}]\n{name} = "{_escaped(value)}"'


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
