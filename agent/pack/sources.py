"""The files of a workspace that may go into a prompt. Links are not followed."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from agent.errors import UsageError
from agent.text import decode, well_formed
from agent.workspace.files import read_within
from agent.workspace.ignore import IgnoreRules
from agent.workspace.instructions import FILE_NAME
from agent.workspace.kinds import can_be_rebuilt
from agent.workspace.repository import find_repository, inherited_files

_MOST_FILES, _MOST_BYTES, _LARGEST_FILE = 100_000, 2**29, 2**20
_SECRET_NAME = re.compile(
    r"\.env(rc|\.(?!example|sample|template).*)?|.*\.(env|pem|key|p8|ppk|tfvars|tfstate(\..*)?)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|\.(npmrc|netrc|pypirc|pgpass|htpasswd|git-credentials|mcp\.json)"
    r"|mcp\.json|kubeconfig|\.?(credential|secret)s?(\.(json|ya?ml|toml|ini|txt|properties))?",
    re.IGNORECASE,
)
# Each begins with fixed letters, which lets the search skip ahead. As one pattern it is far slower.
_SECRET_TEXTS = [
    re.compile(pattern)
    for pattern in (
        r"PRIVATE KEY( BLOCK)?-----(\s|\\n)+[A-Za-z0-9+/:, -]{20}",
        r"AKIA(?!IOSFODNN7EXAMPLE)[A-Z0-9]{16}\b",
        r"AIza[\w-]{35}",
        r"gh[pousr]_[A-Za-z0-9]{36}",
        r"github_pat_\w{50}",
        r"sk[-_](ant-|proj-|live_)?[A-Za-z0-9_-]{0,8}[A-Za-z0-9]{32}",
        r"sk-(ant-[a-z]+\d\d|proj|svcacct|admin|or-v1)-[\w-]{60}",
        r"glpat-[\w-]{20}",
        r"hf_[A-Za-z]{34}\b",
        r"npm_[A-Za-z0-9]{36}\b",
        r"pypi-AgE[\w-]{50}",
        r"xox[abps]-\d[\w-]{20}",
    )
]
_GENERATED_NAME = re.compile(
    r".*([.-]lock(\.json|\.yaml)?|\.min\.(js|css)|\.(js|css)\.map|_pb2(_grpc)?\.pyi?|\.pb\.(go|cc|h))"
    r"|go\.sum|npm-shrinkwrap\.json"
)
_GENERATED_TEXT = re.compile(
    r"(?im)^\W{1,8}(@generated\b|auto-?generated\b|.{0,120}generated.{0,120}do not (edit|modify)"
    r"|do not (edit|modify).{0,120}generated)"
)
_MARKED_GENERATED = re.compile(rb"(?m)^(\S+).*\slinguist-generated(=true)?(?!\S)")
_MINIFIED_LINE = 1000


@dataclass
class Sources:
    texts: dict[str, str] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)


def read_sources(workspace: Path, secrets: tuple[str, ...], private: tuple[Path, ...]) -> Sources:
    hidden = IgnoreRules().extended("\n".join(secrets).encode())
    marks = _MARKED_GENERATED.findall(_read(workspace / ".gitattributes"))
    generated = IgnoreRules().extended(b"\n".join(pattern for pattern, _ in marks))
    sources, size = Sources(), 0
    for number, path in enumerate(_walk(workspace, set(map(str, private)))):
        if number > _MOST_FILES or size > _MOST_BYTES:
            raise UsageError(
                f"{workspace} has more than {_MOST_FILES:,} files or {_MOST_BYTES // 2**20} MiB of "
                "text. Pack a subfolder, or ignore some."
            )
        name = path.rpartition("/")[2]
        if hidden.ignores(path) or _SECRET_NAME.fullmatch(name):
            text, reason = "", "secret"
        elif generated.ignores(path) or _GENERATED_NAME.fullmatch(name):
            text, reason = "", "generated"
        else:
            text, reason = _text_of(_read(workspace / path))
        if reason:
            sources.withheld[well_formed(path)] = reason
        elif path != FILE_NAME and path.isprintable():  # That one follows as instructions.
            sources.texts[path], size = text, size + len(text)
    return sources


def _text_of(data: bytes) -> tuple[str, str]:
    """Or else the reason to leave it out."""
    if len(data) > _LARGEST_FILE:
        return "", "large"
    if (decoded := decode(data)) is None:
        return "", "binary"
    text = well_formed(decoded.text).replace("\r\n", "\n")
    if text.count("\ufffd") > max(8, len(text) // 20):
        return "", "binary"
    if any(pattern.search(text) for pattern in _SECRET_TEXTS):
        return "", "secret"
    minified = len(text) > 5 * _MINIFIED_LINE and len(text) > _MINIFIED_LINE * (
        text.count("\n") + 1
    )
    return ("", "generated") if minified or _GENERATED_TEXT.search(text[:600]) else (text, "")


def _walk(workspace: Path, private: set[str]) -> Iterator[str]:
    pending = [("", _inherited_rules(workspace))]
    while pending:
        prefix, rules = pending.pop()
        folder = workspace / prefix
        try:
            with os.scandir(folder) as scan:
                entries = {entry.name: entry for entry in scan}
        except OSError:
            continue
        if prefix and (can_be_rebuilt(folder.name, entries) or str(folder) in private):
            continue
        if ".gitignore" in entries:
            rules = rules.extended(_read(folder / ".gitignore"), below=prefix)
        entries.pop(".git", None)
        for name, entry in entries.items():
            if entry.is_dir(follow_symlinks=False) and not rules.ignores(f"{prefix}{name}/"):
                pending.append((f"{prefix}{name}/", rules))
            elif entry.is_file(follow_symlinks=False) and not rules.ignores(prefix + name):
                yield prefix + name


def _inherited_rules(workspace: Path) -> IgnoreRules:
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    rules = IgnoreRules().extended(_read((config / "git/ignore").resolve()))
    if repository := find_repository(workspace):
        above = "".join(f"{part}/" for part in workspace.relative_to(repository.root).parts)
        rules = _with_outer(rules, repository.common_folder / "info/exclude", above)
    for path in inherited_files(workspace, ".gitignore"):
        rules = _with_outer(rules, path, f"{workspace.relative_to(path.parent)}/")
    return rules


def _with_outer(rules: IgnoreRules, path: Path, above: str) -> IgnoreRules:
    """Less the lines that ignore the workspace itself, which the user has chosen all the same."""
    decoded = decode(_read(path))
    lines = [line.encode(errors="replace") for line in decoded.text.splitlines()] if decoded else []
    if above:
        lines = [line for line in lines if not IgnoreRules().extended(line).ignores(above)]
    return rules.extended(b"\n".join(lines), above=above)


def _read(path: Path) -> bytes:
    return read_within(path, path.parent, _LARGEST_FILE + 1) or b""
