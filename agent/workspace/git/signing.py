"""Signs commits and tags on the host, with the program and the key of the user's own git."""

import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from agent.workspace.git.command import GitFailed, finished
from agent.workspace.git.config import GitConfig
from agent.workspace.git.state import Rejected
from agent.workspace.host_path import program_path

_PROGRAMS = {"openpgp": "gpg", "x509": "gpgsm", "ssh": "ssh-keygen"}
_TIMEOUT_SECONDS = 120  # The user may have to touch a key.
_HEADERS = {
    "commit": rb"tree [0-9a-f]+\n(parent [0-9a-f]+\n)*author .+\ncommitter (?P<signer>.+>) \d+ ",
    "tag": rb"object [0-9a-f]+\ntype \w+\ntag .+\ntagger (?P<signer>.+>) \d+ ",
}
_SSH_REMEDY = "The user must correct user.signingkey, or add a key with a passphrase to ssh-agent"
_GPG_REMEDY = "The user must correct user.signingkey, or unlock the key by signing something"


class Signer:
    """Signs one kind of object, `commit` or `tag`, in the user's name. It signs nothing else."""

    def __init__(self, config: GitConfig, kind: str, identity: str) -> None:
        if own := config.set_by_repository(r"gpg\.(.*\.)?(program|defaultkeycommand)"):
            raise Rejected(
                f"the repository sets {own}, a program for the host. The user must move that to "
                "their global settings, or sign this themselves"
            )
        self._config, self._kind, self._identity = config, kind, identity
        self._format = config.get("gpg.format") or "openpgp"
        if self._format not in _PROGRAMS:
            raise Rejected(f"gpg.format is {self._format}. The user must correct that")
        named = config.get(f"gpg.{self._format}.program")
        if self._format == "openpgp":
            named = named or config.get("gpg.program")
        self._program = os.path.expanduser(named or _PROGRAMS[self._format])

    async def sign(self, payload: bytes) -> bytes:
        header = re.match(_HEADERS[self._kind], payload)
        if not header or os.fsdecode(header["signer"]) != self._identity:
            raise Rejected(
                f"it wants a signature on something that is no {self._kind} of the user's"
            )
        key = self._config.get("user.signingkey")
        with tempfile.TemporaryDirectory() as folder:
            if self._format != "ssh":
                options = ["--status-fd=2", "-bsau", key or self._identity]
                return await self._run([self._program, *options], folder, payload)
            message = Path(folder, "message")
            message.write_bytes(payload)
            options = ["-Y", "sign", "-n", "git", "-f", await self._ssh_key_file(key, folder)]
            await self._run([self._program, *options, str(message)], folder)
            return message.with_suffix(".sig").read_bytes()

    async def _ssh_key_file(self, key: str, folder: str) -> str:
        if not key and (command := self._config.get("gpg.ssh.defaultkeycommand")):
            key = os.fsdecode(await self._run(shlex.split(command), folder)).partition("\n")[0]
        if not key:
            raise Rejected(
                "it must be signed, and there is no key. The user must set user.signingkey"
            )
        if not key.startswith(("key::", "ssh-")):
            return os.path.expanduser(key)
        Path(folder, "key.pub").write_text(key.removeprefix("key::"))
        return f"{folder}/key.pub"

    async def _run(self, argv: list[str], folder: str, stdin: bytes = b"") -> bytes:
        # With no terminal, a question for a passphrase fails, and does not disturb the UI.
        env = {name: value for name, value in os.environ.items() if name != "GPG_TTY"}
        try:
            process = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=folder,
                env=env | {"PATH": program_path()},
                start_new_session=True,
            )
        except OSError as error:
            raise Rejected(
                f"it must be signed, and {argv[0]} cannot start: {error.strerror}. "
                "The user must install it"
            ) from None
        try:
            status, output, errors = await finished(process, argv[0], stdin, _TIMEOUT_SECONDS)
        except GitFailed as timeout:
            status, output, errors = 1, b"", str(timeout)
        if status:
            lines = [line for line in errors.splitlines() if not line.startswith("[GNUPG:]")]
            remedy = _SSH_REMEDY if self._format == "ssh" else _GPG_REMEDY
            raise Rejected(f"signing failed: {' '.join(lines)[-500:].rstrip('. ')}. {remedy}")
        return output
