"""Drives the private git folder in the sandbox. The host reaches it only through `private.sh`."""

import asyncio
import json
import os
import re
from collections.abc import Coroutine, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from agent.sandbox.sandbox import CommandOutput
from agent.tools.git.growth import limiting_growth
from agent.tools.git.settings import config_entry, private_settings
from agent.tools.git.target import GitTarget
from agent.workspace.git.config import GitConfig
from agent.workspace.git.operation import OPERATION_ENTRIES, kind_of
from agent.workspace.git.signing import Signer
from agent.workspace.git.state import (
    REF_FORMAT,
    STASH_LISTING,
    Index,
    Rejected,
    State,
    parse_index,
)

_SCRIPT = (Path(__file__).parent / "private.sh").read_text(encoding="utf-8")
_SCRATCH = Path(__file__).with_name("scratch.py").read_text(encoding="utf-8")
_TIMEOUT_SECONDS = 600
_MAX_TRANSFER_BYTES = 72 * 2**20


class FilterFailure(NamedTuple):
    name: str
    is_missing: bool
    """Its program was not found."""
    path: str
    """It is not known for a filter that runs as one process for all files."""


class PrivateFolder:
    """A copy of the repository's state, on which one command runs in `folder`."""

    def __init__(self, target: GitTarget, folder: Path) -> None:
        self._target = target
        self._sandbox = target.scope.sandbox
        self._repository = target.real.paths
        self._folder = folder
        self._path = self._sandbox.git_folder / target.scope.session

    @property
    def lfs_contents(self) -> Path:
        """The host's path of the folder in which git-lfs stores what the command adds."""
        return self._on_host(".trial") / "lfs/objects"

    def _on_host(self, suffix: str = "") -> Path:
        assert self._sandbox.spec.storage
        return self._sandbox.spec.storage.git / f"{self._path.name}{suffix}"

    async def prepare(self, state: State, config: GitConfig, hooks: dict[str, bytes]) -> None:
        """Makes the copy, with the operation that `state` has, and with copies of `hooks`."""
        repository, top = self._repository, self._target.top
        settings = [
            config_entry("include.path", str(repository.common_folder / "config")),
            private_settings(config, f"{self._path}.trial", bool(hooks)),
            config_entry("core.worktree", str(repository.root)),
        ]
        ignores = config.users_file("core.excludesfile", "ignore")
        for path in self._hidden():
            literal = re.sub(r"[][*?\\ ]", r"\\\g<0>", str(path.relative_to(repository.root)))
            ignores += f"\n/{literal}"
        attributes = config.users_file("core.attributesfile", "attributes")
        refs = "".join(f"{id} {name}\n" for name, id in state.refs.items())
        # In the order in which private.sh takes them.
        arguments = [
            str(repository.git_folder),
            str(repository.common_folder),
            config.get("extensions.objectformat") or "sha1",
            f"ref: {state.head}" if state.head.startswith("refs/") else state.head,
            "\n".join(settings),
            "yes" if top != repository.root else "no",
            " ".join(OPERATION_ENTRIES) if state.operation else "",
            *(f":(literal){path.relative_to(top)}" for path in self._hidden()),
        ]
        at_the_top = PrivateFolder(self._target, top)
        texts = os.fsencode("\0".join([ignores, attributes, refs]))
        await at_the_top._checked("prepare", *arguments, stdin=texts)
        for name, content in hooks.items():
            await self._checked("add-hook", name, stdin=content)

    async def adopt(self) -> None:
        """Begins from the unfinished operation that an earlier release kept."""
        await self._checked("adopt")

    async def give_back(self) -> Path:
        """Puts back what `adopt` took, and returns the host's path of it."""
        await self._call("give-back")
        return self._on_host()

    async def hooks(self) -> set[str]:
        """Returns the hooks that git finds in the sandbox."""
        return set(os.fsdecode(await self._checked("hooks")).splitlines())

    async def run_pre_push(self, arguments: list[str], updates: bytes) -> CommandOutput:
        at_the_top = PrivateFolder(self._target, self._target.top)
        return await at_the_top._call("pre-push", *arguments, stdin=updates, limit=20_000)

    async def signing(
        self, signer: Signer, command: Coroutine[Any, Any, CommandOutput]
    ) -> CommandOutput:
        """Runs a command, and meanwhile has the host sign what git asks it to."""
        try:
            await self._checked("start-signing")
        except BaseException:
            command.close()
            raise
        tasks = [asyncio.create_task(command), asyncio.create_task(self._sign_forever(signer))]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            return done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _sign_forever(self, signer: Signer) -> CommandOutput:
        while True:
            signature = await signer.sign(await self._checked("text-to-sign"))
            await self._checked("give-signature", stdin=signature)

    async def failed_filters(self) -> list[FilterFailure]:
        fields = os.fsdecode(await self._checked("failed-filters")).split("\0")
        rows = zip(fields[::3], fields[1::3], fields[2::3], strict=False)
        return [FilterFailure(name, status == "127", path) for name, status, path in rows]

    async def run_in_scratch(self, arguments: list[str], limit: int) -> CommandOutput:
        """Runs git on a copy of the working tree. `apply_files` then changes the real files."""
        await self._scratch("copy", *arguments[1:])
        root, scratch = self._repository.root, f"{self._path}.files"
        mapped = [
            scratch + word.removeprefix(str(root))
            if f"{word}/".startswith(f"{root}/") and previous not in ("-m", "--message", "-am")
            else word
            for previous, word in zip(["", *arguments], arguments, strict=False)
        ]
        below = str(self._folder.relative_to(root))
        output = await self._run_git("run-in-scratch", below, *mapped, limit=limit)
        if not output.omitted:
            output.data = output.data.replace(os.fsencode(scratch), os.fsencode(root))
        return output

    async def changed_files(self) -> list[str]:
        """Returns the files that git changed in the copy, relative to the repository's root.

        Raises Rejected if the changes could not be applied.
        """
        return await self._scratch("check")

    async def apply_files(self) -> None:
        await self._scratch("apply")

    async def _scratch(self, action: str, *arguments: str) -> list[str]:
        python = [self._sandbox.python, "-I", "-S", "-c", _SCRATCH]
        places = (str(self._repository.root), f"{self._path}.files")
        answer = json.loads(await self._checked("program", *python, action, *places, *arguments))
        if "problem" in answer:
            raise Rejected(answer["problem"])
        return list(answer["paths"])

    async def run(self, arguments: list[str], limit: int) -> CommandOutput:
        return await self._run_git("run", *arguments, limit=limit)

    async def _run_git(self, *words: str, limit: int) -> CommandOutput:
        async with limiting_growth(self._on_host(".trial") / "objects", _MAX_TRANSFER_BYTES):
            return await self._call(*words, limit=limit)

    async def run_in_english(self, arguments: list[str]) -> CommandOutput:
        return await self._call("program", "env", "LC_ALL=C", "git", *arguments)

    async def report(self) -> tuple[State, Index]:
        data = await self._checked(
            "report", " ".join(OPERATION_ENTRIES), REF_FORMAT, *STASH_LISTING
        )
        operation = {}
        while data[:1] != b"\0" and data.count(b"\0") > 2:
            name, content, data = data.split(b"\0", 2)
            operation[os.fsdecode(name)] = content
        parts = data.split(b"\0", 4)[1:]
        if len(parts) != 4:
            raise Rejected("git's state could not be read")
        state = State.parse(*parts[:3])
        state.operation = operation if kind_of(operation) else {}
        return state, parse_index(parts[3])

    async def pack(self, wanted: Iterable[str], known: Iterable[str]) -> bytes:
        lines = [*wanted, *(f"^{id}" for id in known)]
        return await self._checked("pack", stdin="".join(f"{line}\n" for line in lines).encode())

    async def discard(self) -> None:
        await self._call("discard")

    @property
    def shows_more(self) -> bool:
        """Whether files that the sandbox cannot see would look changed to the real index."""
        in_subfolder = self._target.top != self._repository.root
        return self._sandbox.backend.isolated and (in_subfolder or bool(self._hidden()))

    def _hidden(self) -> list[Path]:
        return [path for path in self._sandbox.hidden if self._target.top in path.parents]

    async def _checked(self, action: str, *arguments: str, stdin: bytes = b"") -> bytes:
        output = await self._call(action, *arguments, stdin=stdin)
        if output.omitted:
            raise Rejected("it adds more than 72 MiB. Leave large files out")
        if output.exit_code:
            cause = "" if action == "pack" else output.data[-500:].decode(errors="replace").strip()
            raise Rejected(f"git failed in the sandbox ({action}). {cause}")
        return output.data

    async def _call(
        self, action: str, *arguments: str, stdin: bytes = b"", limit: int = _MAX_TRANSFER_BYTES
    ) -> CommandOutput:
        argv = [
            "bash",
            "-c",
            _SCRIPT,
            "git",
            str(self._path),
            str(self._folder),
            action,
            *arguments,
        ]
        return await self._sandbox.run(argv, _TIMEOUT_SECONDS, limit, stdin)
