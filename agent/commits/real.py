"""The user's repository, through plumbing that runs no hook, filter or monitor. It blocks."""

import contextlib
import os
import re
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from agent.commits.state import REF_FORMAT, STASH_LISTING, Index, Rejected, State, parse_index
from agent.hostgit import HostGit
from agent.workspace.files import read_within
from agent.workspace.repository import Repository

_CARRIED_SETTINGS = (
    r"^((user|author|committer)\.(name|email)|core\.(autocrlf|eol)|merge\.(conflictstyle|ff))$"
)
_PATIENT = ("-c", "core.filesRefLockTimeout=2000")
_OWN_OPERATIONS = ("MERGE_HEAD", "rebase-merge", "rebase-apply", "CHERRY_PICK_HEAD", "REVERT_HEAD")


class RealRepository:
    def __init__(self, repository: Repository) -> None:
        self.paths = repository
        self.git = HostGit(repository.git_folder, as_owner=True)

    def state(self) -> State:
        status, head, _ = self.git.attempt("symbolic-ref", "--quiet", "HEAD")
        head = self.git.run("rev-parse", "HEAD") if status else head
        refs = self.git.run("for-each-ref", REF_FORMAT)
        stash = self.git.run(*STASH_LISTING) if b" refs/stash\n" in refs else b""
        return State.parse(head, refs, stash)

    def index(self) -> Index:
        return parse_index(self.git.run("ls-files", "--stage", "-z", "--full-name", "--", ":/"))

    def object_format(self) -> str:
        return self.git.text("rev-parse", "--show-object-format")

    def users_settings(self) -> tuple[dict[str, str], str]:
        """Identity and line-ending settings, and the user's own ignore rules."""
        git = replace(self.git, as_owner=False)
        listing = os.fsdecode(git.attempt("config", "-z", "--get-regexp", _CARRIED_SETTINGS)[1])
        settings = dict(entry.partition("\n")[::2] for entry in listing.split("\0") if entry)
        named = os.fsdecode(git.attempt("config", "--global", "--path", "core.excludesFile")[1])
        default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
        ignores = read_within(Path(named.strip() or default), Path("/"), 2**16) or b""
        return settings, os.fsdecode(ignores.replace(b"\0", b""))

    def is_sparse(self) -> bool:
        return self.git.attempt("config", "--bool", "core.sparseCheckout")[1].strip() == b"true"

    def is_mid_operation(self) -> bool:
        return any((self.paths.git_folder / name).exists() for name in _OWN_OPERATIONS)

    def branches_in_other_worktrees(self) -> set[str]:
        common = self.paths.common_folder
        heads = {common / "HEAD", *common.glob("worktrees/*/HEAD")} - {
            self.paths.git_folder / "HEAD"
        }
        if self.git.attempt("config", "--bool", "core.bare")[1].strip() == b"true":
            heads.discard(common / "HEAD")
        texts = [os.fsdecode(read_within(head, common, 4096) or b"") for head in heads]
        return {found[1] for text in texts if (found := re.match(r"ref: (\S+)", text))}

    def contains(self, commit: str, ancestor: str) -> bool:
        return self.git.attempt("merge-base", "--is-ancestor", ancestor, commit)[0] == 0

    def add_objects(self, pack: bytes, needed: set[str]) -> None:
        self.git.run("unpack-objects", "-q", "--strict", stdin=pack)
        names = "".join(f"{id}\n" for id in needed).encode()
        if b" missing" in self.git.run("cat-file", "--batch-check", stdin=names):
            raise Rejected("an object that it refers to is missing")

    def update_index(self, changed: Index, id_length: int) -> None:
        """A path with no rows is removed."""
        removal = b"0 " + b"0" * id_length
        rows = [b"%s\t%s\0" % (removal, path) for path in changed]
        rows += [b"%s\t%s\0" % (row, path) for path in changed for row in changed[path]]
        index = self.paths.git_folder / "index"
        self._wait_for(index.with_name("index.lock"))
        before = index.stat() if index.exists() else None
        # With an empty working tree, git has no file to put through a filter.
        with tempfile.TemporaryDirectory() as empty:
            os.chmod(empty, 0o755)
            git = replace(self.git, env={"GIT_WORK_TREE": empty})
            git.run("update-index", "-z", "--add", "--index-info", stdin=b"".join(rows))
        # Git rereads files that are as new as the index. It could not just now, so it must later.
        with contextlib.suppress(OSError):
            if before:
                os.utime(index, ns=(before.st_atime_ns, before.st_mtime_ns))

    def update_refs(self, old: State, new: State, names: list[str], message: str) -> None:
        """All or none, and only from the values in `old`."""
        commands = []
        for name in names:
            was, now = old.refs.get(name), new.refs.get(name)
            verb = "create" if was is None else "delete" if now is None else "update"
            commands.append("\0".join([f"{verb} {name}", *filter(None, (now, was)), ""]))
        if commands:
            stdin = os.fsencode("".join(commands))
            self._update_ref("-m", message, "--no-deref", "-z", "--stdin", stdin=stdin)

    def move_head(self, old: str, new: str) -> None:
        # `git checkout -` goes by these very words.
        message = f"checkout: moving from {old} to {new}".replace("refs/heads/", "")
        if new.startswith("refs/"):
            self.git.run(*_PATIENT, "symbolic-ref", "-m", message, "HEAD", new)
        else:
            self._update_ref("-m", message, "--no-deref", "HEAD", new)

    def note_previous_head(self, commit: str) -> None:
        self.git.attempt("update-ref", "--no-deref", "ORIG_HEAD", commit)

    def update_stash(self, old: State, new: State) -> None:
        for commit, message in reversed([entry for entry in new.stash if entry not in old.stash]):
            self._update_ref("--create-reflog", "-m", message or "stash", "refs/stash", commit)
        if old.stash and not new.stash:
            self._update_ref("-d", "refs/stash")
            return
        added = sum(entry not in old.stash for entry in new.stash)
        for position, entry in reversed(list(enumerate(old.stash, added))):
            if entry not in new.stash:
                self.git.run(
                    "reflog", "delete", "--updateref", "--rewrite", f"stash@{{{position}}}"
                )

    def _update_ref(self, *arguments: str, stdin: bytes = b"") -> None:
        self.git.run(*_PATIENT, "update-ref", *arguments, stdin=stdin)

    def _wait_for(self, lock: Path) -> None:
        """Editors refresh the index all the time."""
        deadline = time.monotonic() + 2
        while lock.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
