"""Moves Git LFS contents into the user's repository, and finds where they would be sent."""

import hashlib
import os
import re
import stat
import tempfile
from pathlib import Path

from agent.workspace.git.config import GitConfig
from agent.workspace.git.formats import as_lfs_reads, parse_config
from agent.workspace.git.real import RealRepository
from agent.workspace.git.repository import Repository
from agent.workspace.git.state import Rejected
from agent.workspace.owner import other_owner


def import_contents(source: Path, repository: Repository, config: GitConfig) -> None:
    """Copies the contents that git-lfs stored in the sandbox's folder `source`. It blocks.

    Each must match the hash in its name, so a link that was planted there yields nothing.
    """
    for path in source.glob("??/??/*"):
        name = path.name
        target = repository.common_folder / "lfs/objects" / name[:2] / name[2:4] / name
        if not re.fullmatch("[0-9a-f]{64}", name) or target.exists():
            continue
        if config.get("lfs.storage"):
            raise Rejected("lfs.storage is set, so the user must add Git LFS files")
        try:
            _copy_checked(path, target, repository.common_folder)
        except OSError as error:
            raise Rejected(f"a Git LFS file cannot be stored: {error.strerror}") from None


def _copy_checked(source: Path, target: Path, git_folder: Path) -> None:
    digest = hashlib.sha256()
    with (
        open(os.open(source, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file,
        tempfile.TemporaryDirectory(dir=git_folder) as folder,
    ):
        staged = Path(folder, target.name)
        with staged.open("wb") as copy:
            while stat.S_ISREG(os.fstat(file.fileno()).st_mode) and (block := file.read(2**20)):
                digest.update(block)
                copy.write(block)
        if digest.hexdigest() != target.name:
            raise Rejected("a Git LFS file does not match its pointer")
        target.parent.mkdir(parents=True, exist_ok=True)
        staged.rename(target)
    if owner := other_owner(git_folder):
        for path in (target, *target.parents[:4]):
            os.chown(path, *owner)


def is_used_in(real: RealRepository, commit: str) -> bool:
    """Whether a commit's attributes put any file into Git LFS. It blocks."""
    search = ("grep", "-q", "-F", "filter=lfs", commit, "--", ":(top,glob)**/.gitattributes")
    return real.git.attempt(*search)[0] == 0


def servers_named_in_files(real: RealRepository) -> list[str]:
    """Returns the URLs in `.lfsconfig`, which the model can write. It blocks."""
    urls = []
    for blob in (":.lfsconfig", "HEAD:.lfsconfig"):
        listing = real.git.attempt("config", "-z", "--no-includes", "--list", "--blob", blob)[1]
        settings = parse_config(listing)
        if any(key.startswith("include") for key, _ in settings):  # That could change meanwhile.
            raise Rejected(".lfsconfig includes another file. The user must do this")
        urls += [url for key, url in as_lfs_reads(settings) if key.lower().endswith("url")]
    return list(dict.fromkeys(urls))
