"""Whether `fix --setup auto` works on real projects: python -m bench.real_projects CLONE COMMIT ...

Each COMMIT mends a bug and has a test for it. `fix` runs at its parent with those tests added,
twice: a scripted model applies the rest of the commit, and then changes nothing that matters.
"""

import argparse
import base64
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from agent.sandbox.backends.docker.engine import connect
from agent.sandbox.backends.docker.image import inspect_image
from agent.sandbox.setup.plan import detected_plan
from bench.goals import goal
from rigs.script import Reply, call, calling
from rigs.scripted_model import ScriptedModel

_TEST_FILE = re.compile(
    r"(^|/)(tests?|__tests__|__snapshots__|spec|testdata)/|(^|/)test_[^/]*$|[._](test|spec)\.\w+$"
)
_INLINE_TESTS = re.compile(rb"(?ms)^#\[cfg\(test\)\]\s*mod \w+ \{.*")


def git(folder: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    command = ["git", "-C", str(folder), *arguments]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def check_out_bug(clone: Path, commit: str, folder: Path) -> bytes:
    """Returns the maintainers' patch, without its tests."""
    commit = git(clone, "rev-parse", commit).decode().strip()
    git(clone, "clone", "--quiet", "--no-checkout", ".", str(folder))
    git(folder, "checkout", "--quiet", "--detach", f"{commit}^")
    copy_submodules(clone, folder)
    diff = ("--literal-pathspecs", "diff", "--no-renames", "--binary", "HEAD", commit)
    paths = os.fsdecode(git(folder, *diff, "--name-only", "-z")).split("\0")[:-1]
    tests = [path for path in paths if _TEST_FILE.search(path)]
    source = [path for path in paths if path not in tests]
    if tests:
        git(folder, "apply", "--whitespace=nowarn", "-", stdin=git(folder, *diff, "--", *tests))
    for path in source:
        if path.endswith(".rs") and (folder / path).exists():
            add_inline_tests(folder / path, git(folder, "show", f"{commit}:{path}"))
    if not (source and git(folder, "status", "--porcelain")):
        raise SystemExit(f"{commit} must change both tests and other code.")
    return git(folder, *diff[:-2], "-R", "--no-prefix", commit, "--", *source)


def copy_submodules(clone: Path, folder: Path) -> None:
    """Those that the clone has checked out. Nothing is fetched."""
    entries = os.fsdecode(git(folder, "ls-files", "--stage", "-z"))
    for commit, path in re.findall(r"160000 (\w+) 0\t([^\0]+)", entries):
        if (clone / path / ".git").exists():
            git(clone / path, "clone", "--quiet", "--no-checkout", ".", str(folder / path))
            git(folder / path, "checkout", "--quiet", "--detach", commit)


def add_inline_tests(path: Path, fixed: bytes) -> None:
    """Rust keeps unit tests at the end of the file that they test."""
    old, new = (_INLINE_TESTS.search(text) for text in (path.read_bytes(), fixed))
    if new:
        path.write_bytes((old.string[: old.start()] if old else path.read_bytes()) + new[0])


def run_fix(folder: Path, home: Path, command: str, options: list[str]) -> dict[str, Any]:
    """The scripted model runs one shell command, and then claims success whatever it is told."""
    with ScriptedModel() as model:
        model.will(calling(call("shell", command=command)), *[Reply("Done.")] * 4)
        argv = [sys.executable, "-m", "agent", "fix", "--setup=auto", "--json"]
        finished = subprocess.run(
            [*argv, f"--base-url={model.url}", *options],
            cwd=folder,
            env={**os.environ, "KIMI_AGENT_HOME": str(home)},
            stdout=subprocess.PIPE,
        )
    return dict(json.loads(finished.stdout.splitlines()[-1]))


def missing_images(folder: Path, options: list[str]) -> list[str]:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--image")
    named = parser.parse_known_args(options)[0].image
    plan = None if named else detected_plan(folder)  # A named image replaces the toolchains'.
    images = [toolchain.image for toolchain in plan.toolchains] if plan else [named]
    return [image for image in images if image and not inspect_image(connect(), image)]


def try_commit(clone: Path, commit: str, may_pull: bool, options: list[str]) -> tuple[bool, bool]:
    """Whether it ended `fixed` with the patch, and without it."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder, home = Path(scratch).resolve() / clone.resolve().name, Path(scratch) / "home"
        patch = base64.b64encode(check_out_bug(clone, commit, folder)).decode()
        if not may_pull and (missing := missing_images(folder, options)):
            raise SystemExit(f"{clone} needs {', '.join(missing)}. Get that, or pass --pull.")
        status, began = git(folder, "status", "--porcelain", "--ignored"), time.monotonic()
        apply = f"echo {patch} | base64 -d | git apply -p0 --whitespace=nowarn"
        patched = run_fix(folder, home, apply, options)
        seconds = time.monotonic() - began
        unpatched = run_fix(folder, home, "echo 'No fix.' > NOTES.txt", options)
        is_untouched = status == git(folder, "status", "--porcelain", "--ignored")
    print(
        f"{folder.name} {commit[:9]}: {patched['status']} in {seconds:.0f} s, by "
        f"{patched['evidence']} of `{patched['test']}`; without the patch {unpatched['status']}"
        + ("" if is_untouched else "; THE CHECKOUT WAS CHANGED"),
        flush=True,
    )
    if patched["status"] != "fixed":
        print(f"  {patched['error'] or ' '.join(patched['problems'])}", flush=True)
    for flag in patched["suspicions"]:
        print(f"  flagged: {flag['path']}:{flag['line']}: {flag['reason']}", flush=True)
    return patched["status"] == "fixed", unpatched["status"] == "fixed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `fix`.")
    parser.add_argument("pairs", nargs="+", metavar="CLONE COMMIT")
    parser.add_argument("--pull", action="store_true", help="Pull the images that are missing.")
    given, options = parser.parse_known_args()
    if len(given.pairs) % 2:
        parser.error("give a commit for each clone")
    pairs = zip(given.pairs[::2], given.pairs[1::2], strict=True)
    results = [try_commit(Path(clone), commit, given.pull, options) for clone, commit in pairs]
    fixed, wrongly = (sum(column) for column in zip(*results, strict=True))
    print(f"{fixed} of {len(results)} fixed with the patch, and {wrongly} without it")
    met = goal("share fixed", fixed / len(results), at_least=15 / 16)
    sys.exit(0 if goal("fixed without a patch", wrongly, at_most=0) and met else 1)


if __name__ == "__main__":
    main()
