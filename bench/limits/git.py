"""Trials of the limits on the `git` tool, on worktrees, and on subagents' copies."""

import os
import subprocess
from functools import partial

from bench.limits.pages import SlowPages
from bench.limits.place import MIB, Ending, Place, Rows, Trial, mebibytes
from rigs.script import Reply, call, calling
from rigs.scripted_model import Received

_COMMIT = call("git", args=["commit", "--allow-empty", "-m", "Second"])


def _git(place: Place, *words: str, stdin: str = "") -> str:
    return subprocess.check_output(
        ["git", *words], cwd=place.workspace, env=place.environment, input=stdin, text=True
    ).strip()


def _make_repository(place: Place) -> None:
    place.write("../.gitconfig", [b"[user]\nname = Bench\nemail = bench@example.invalid\n"])
    _git(place, "init", "-qb", "main")
    _git(place, "commit", "-qm", "First", "--allow-empty")


def _talk(place: Place, *words: str) -> Ending:
    place.write("../home/config.toml", [f'allow = ["git({" ".join(words)})"]'.encode()])
    return place.calls(call("git", args=list(words)))


def _slow_hook(place: Place) -> Ending:
    _make_repository(place)
    place.write(".git/hooks/pre-commit", [b"#!/bin/sh\nsleep 20\n"]).chmod(0o755)
    place.scale("agent.tools.git.private", "_TIMEOUT_SECONDS", 2)
    return place.calls(_COMMIT)


def _slow_remote(place: Place) -> Ending:
    _make_repository(place)
    place.scale("agent.workspace.git.remote", "_TIMEOUT_SECONDS", 1)
    with SlowPages() as pages:
        _git(place, "remote", "add", "origin", f"http://{pages.host}/wait/10?")
        return _talk(place, "fetch", "origin")


def _slow_signature(place: Place) -> Ending:
    _make_repository(place)
    (program := place.write("../sign", [b"#!/bin/sh\nsleep 10\n"])).chmod(0o755)
    _git(place, "config", "--global", "gpg.program", str(program))
    _git(place, "config", "--global", "commit.gpgsign", "true")
    place.scale("agent.workspace.git.signing", "_TIMEOUT_SECONDS", 1)
    return place.calls(_COMMIT)


def _endless_settings(place: Place) -> Ending:
    """Includes a pipe that nothing writes to. Undo is off, so the `git` call reads it first."""
    _make_repository(place)
    _git(place, "config", "include.path", str(pipe := place.folder / "included"))
    place.scale("agent.workspace.git.config", "_TIMEOUT_SECONDS", 1)
    place.set(checkpoints="false")
    return place.calls(call("shell", command=f"mkfifo {pipe}"), _COMMIT)


def _large_add(files: int, place: Place) -> Ending:
    _make_repository(place)
    for number in range(files):
        place.write(f"data/{number}", (os.urandom(MIB) for _ in range(720 // files)))
    place.calls(call("shell", command="true"))  # The first checkpoint is no part of this limit.
    return place.calls(call("git", args=["add", "data"]))


def _outside_hooks(scripts: int, size: int, place: Place) -> Ending:
    _make_repository(place)
    place.sandbox = "bwrap"
    count = b'#!/bin/sh\necho "$(ls "${0%/*}" | wc -l) were copied"; exit\n'
    (hook := place.write("../hooks/pre-commit", [count, *mebibytes(size)])).chmod(0o755)
    for number in range(scripts):
        place.write(f"../hooks/{number}.sh", [b"true\n"])
    _git(place, "config", "--global", "core.hooksPath", str(hook.parent))
    return place.calls(_COMMIT)


def _global_rules(name: str, size: float, last: bytes, place: Place) -> Ending:
    _make_repository(place)
    place.write(f"../.config/git/{name}", [*mebibytes(size, b"some/other/file\n"), last])
    place.write("private", [b"text\n"])
    return place.calls(call("git", args=["add", "private"]))


def _talkative_remote(command: str, place: Place) -> Ending:
    _make_repository(place)
    _git(place, "clone", "-q", "--bare", ".", remote := str(place.folder / "remote"))
    _git(place, "remote", "add", "origin", remote)
    tags = "".join(f"create refs/tags/{number:060} main\n" for number in range(700))
    _git(place, "-C", remote if command == "fetch" else ".", "update-ref", "--stdin", stdin=tags)
    ending = _talk(place, command, "--tags", "origin", "main")
    return ending.noting(f"cut: {9000 < len(place.results()[0]) <= 10_000}")


def _worktree(name: str, place: Place) -> Ending:
    _make_repository(place)
    return place.ask("run", "Go", "--worktree", name)


def _ignored_files(place: Place) -> Ending:
    place.write("../.config/git/ignore", [b"*.db\n"])
    place.write("small.db", mebibytes(10))
    place.write("large.db", mebibytes(100))
    return _worktree("trial", place)


def _in_a_copy(command: str, place: Place) -> Ending:
    def answer(request: Received) -> Reply:
        last = request.body["messages"][-1]
        if last["role"] == "tool":
            return Reply(last["content"])
        return calling(call("shell", command=command))

    place.sandbox, place.model.improvise = "bwrap", answer
    return place.calls(call("task", prompt="Work.", parallel=True))


def _large_file_for_a_copy(place: Place) -> Ending:
    os.truncate(place.write("large", []), 320 * MIB)
    return _in_a_copy("echo more >> large", place)


TRIALS: Rows = {
    "Each step of a `git` call": [
        Trial("a hook of 20 s, scaled to 2 s", _slow_hook, "it timed out"),
        Trial("a remote that takes 10 s, scaled to 1 s", _slow_remote, "took more than 1 s"),
    ],
    "One signature": [
        Trial("a signature of 10 s, scaled to 1 s", _slow_signature, "took more than 1 s")
    ],
    "Reading git's settings": [
        Trial("settings without end, scaled to 1 s", _endless_settings, "took more than 1 s")
    ],
    "What one `git` call carries into or out of the sandbox, apart from Git LFS files": [
        Trial("adding one file of 720 MiB", partial(_large_add, 1), "72 MiB"),
        Trial("adding 720 files of 1 MiB", partial(_large_add, 720), "72 MiB"),
    ],
    "Hooks and their scripts that are copied from outside the repository": [
        Trial("a hook with 2,000 scripts", partial(_outside_hooks, 2000, 0), "200 were copied"),
        Trial("a hook of 160 MiB", partial(_outside_hooks, 0, 160), "skip the pre-commit hook"),
    ],
    "Your global ignore file, or attributes file, in a `git` call": [
        Trial("global ignores of 10 MiB", partial(_global_rules, "ignore", 10, b""), "than 1 MiB"),
        Trial(
            "global attributes of 10 MiB",
            partial(_global_rules, "attributes", 10, b""),
            "than 1 MiB",
        ),
        Trial(
            "within: global ignores of 960 KiB",
            partial(_global_rules, "ignore", 15 / 16, b"private\n"),
            "paths are ignored",
        ),
    ],
    "What a fetch or a push prints": [
        Trial(
            f"a {verb} that prints 100,000 characters",
            partial(_talkative_remote, verb),
            "[cut: True]",
        )
        for verb in ("fetch", "push")
    ],
    "A worktree's name": [
        Trial("a name of 1,000 characters", partial(_worktree, "a" * 1000), "up to 100 letters")
    ],
    "An ignored file that is copied to a worktree": [
        Trial("an ignored file of 100 MiB", _ignored_files, "which git ignores: small.db.")
    ],
    "A file in a parallel subagent's copy": [
        Trial("a subagent is given 320 MiB", _large_file_for_a_copy, "Read-only file system"),
        Trial(
            "a subagent makes 320 MiB",
            partial(_in_a_copy, "yes text | head -c 320M > large.txt"),
            "1 large file can be found in",
        ),
    ],
}
