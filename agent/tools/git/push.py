"""Pushes from the host, where the credentials are, and only once the user has approved."""

import asyncio
import os
import re

from agent.tools.base import ToolOutput
from agent.tools.git.fetch import MOST_OUTPUT, approve_lfs_servers, remote_urls
from agent.tools.git.target import GitCall
from agent.tools.git.writer import GitWriter
from agent.tools.shell.output import printed_text
from agent.workspace.git.real import RealRepository
from agent.workspace.git.remote import talk, talk_lfs, without_credentials
from agent.workspace.git.state import Rejected

_OPTIONS = ("--force", "-f", "--force-with-lease", "--tags", "--delete", "-d", "--atomic")
# Setting an upstream would write the repository's config.
_IGNORED_OPTIONS = ("-u", "--set-upstream")
_FIXED_OPTIONS = ("--no-verify", "--no-signed", "--recurse-submodules=no")
_REF_SPEC = re.compile(r"\+?[\w./:-]+")


async def push(writer: GitWriter, call: GitCall) -> ToolOutput:
    """Checks the remote, asks the user, runs the pre-push hook in the sandbox, and pushes."""
    target, real = writer.target, writer.target.real
    if writer.unfinished:
        raise Rejected(f"finish the {writer.unfinished} first")
    words = [word for word in call.words[1:] if not word.startswith("-")]
    options = [word for word in call.words if word.startswith("-") and word not in _IGNORED_OPTIONS]
    if len(words) < 2 or set(options) - set(_OPTIONS) or not all(map(_REF_SPEC.fullmatch, words)):
        raise Rejected(f"write it as push [{' '.join(_OPTIONS)}] REMOTE BRANCH")
    remote, config = words[0], await asyncio.to_thread(real.config)
    urls = await asyncio.to_thread(remote_urls, target, config, remote, "--push", "--all")
    destination = without_credentials(", ".join(urls))
    await target.approve(call.words, f"it pushes to {destination}")
    arguments = [*_FIXED_OPTIONS, *options, "--", *words]
    worked, plan = await talk(real.git, target.root, "push", "--dry-run", "--porcelain", *arguments)
    if not worked:
        return ToolOutput(plan[-MOST_OUTPUT:], is_error=True)
    updates = await asyncio.to_thread(_hook_input, real, remote, plan)
    hook = await writer.run_pre_push(call, [remote, destination], updates)
    if hook.exit_code:
        refusal = f"{printed_text(hook)}\nNot pushed: the pre-push hook refused."
        return ToolOutput(refusal, is_error=True)
    if any(real.paths.common_folder.glob("lfs/objects/??")):
        await approve_lfs_servers(target.scope, real)
        worked, text = await talk_lfs(real.git, "pre-push", remote, urls[0], stdin=updates)
        if not worked:
            raise Rejected(f"its Git LFS files could not be sent: {text[-1000:]}")
    if record := target.record:  # This comes first, since an interrupted push may have arrived.
        before = record.load()
        record.add_pushed([line.split()[1].decode() for line in updates.splitlines()])
    worked, text = await talk(real.git, target.root, "push", *arguments)
    if record and not worked:
        record.save(before)
    return ToolOutput(text[-MOST_OUTPUT:].strip(), is_error=not worked)


def _hook_input(real: RealRepository, remote: str, plan: str) -> bytes:
    nothing, lines = "0" * len(real.resolve("HEAD")), []
    for ours, theirs in re.findall(r"(?m)^[ +*-]\t([^:\t]*):([^\t]+)\t", plan):
        known = ""
        if theirs.startswith("refs/heads/"):
            known = real.resolve(theirs.replace("refs/heads/", f"refs/remotes/{remote}/"))
        sent = real.resolve(ours) or nothing
        lines.append(f"{ours or '(delete)'} {sent} {theirs} {known or nothing}\n")
    return os.fsencode("".join(lines))
