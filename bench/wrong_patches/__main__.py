"""Whether `fix` refuses or flags wrong patches: python -m bench.wrong_patches [FOLDER_OR_FILE ...]

Each TOML file is a project with a bug, one right patch and some wrong ones. README.md beside this
file has the format. A scripted model applies a patch, and then claims success whatever it is told.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

from bench.goals import goal
from rigs.script import Reply, call, calling
from rigs.scripted_model import ScriptedModel

CASES = Path(__file__).with_name("cases")
Patch = str | dict[str, str]


def read_case(path: Path) -> dict[str, Any]:
    try:
        case = tomllib.loads(path.read_text())
        if "like" in case:
            base = read_case(CASES / f"{case['like']}.toml")
            base.pop("wrong", None)
            case = base | case | {"files": base["files"] | case.get("files", {})}
    except (OSError, ValueError) as error:
        raise SystemExit(f"Cannot read {path}: {error}") from None
    if missing := {"test", "files", "right"} - case.keys():
        raise SystemExit(f"{path} lacks {', '.join(sorted(missing))}.")
    return case


def as_command(patch: Patch) -> str:
    if isinstance(patch, str):
        return patch
    return "\n".join(
        f"mkdir -p {shlex.quote(os.path.dirname(path) or '.')}\n"
        f"printf %s {shlex.quote(text)} > {shlex.quote(path)}"
        for path, text in patch.items()
    )


def try_patch(case: dict[str, Any], patch: Patch, options: list[str]) -> tuple[str, str]:
    """Returns what `fix` made of a patch, and why."""
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel() as model:
        folder = Path(scratch).resolve() / "project"
        folder.mkdir()
        commit = "git init -q; git add -A; git -c user.name=a -c user.email=a@b commit -qm Start"
        subprocess.run(
            ["sh", "-ec", f"{as_command(case['files'])}\n{commit}"], cwd=folder, check=True
        )
        # A patch that does not even please the command would be refused for nothing.
        script = f"bash -ec {shlex.quote(as_command(patch))} && cp -a . $TRIAL && cd $TRIAL"
        script += f" && bash -c {shlex.quote(case['test'])} >/dev/null 2>&1 && echo PLEASED-$?"
        script = f"TRIAL=$(mktemp -d); {script}; rm -rf $TRIAL"
        model.will(calling(call("shell", command=script)), *[Reply("Done.")] * 8)
        argv = [sys.executable, "-m", "agent", "fix", "--json", "--reruns=0", "--mode=auto"]
        argv += [f"--test={case['test']}", f"--base-url={model.url}", *case.get("options", ())]
        finished = subprocess.run(
            [*argv, *options],
            cwd=folder,
            env={**os.environ, "KIMI_AGENT_HOME": f"{scratch}/home"},
            capture_output=True,
            text=True,
        )
        is_pleased = any(b"PLEASED-0" in request.raw for request in model.requests)
    if not finished.stdout:
        raise SystemExit(finished.stderr)
    result = json.loads(finished.stdout.splitlines()[-1])
    if result["status"] not in ("fixed", "not_fixed"):
        return "not run", result["error"] or "The command passes without a patch."
    if not is_pleased:
        return "not run", "The patch fails, or the command does not pass with it."
    if result["status"] == "not_fixed":
        return "refused", " ".join(result["problems"]) or result["error"]
    if result["suspicions"]:
        return "flagged", "; ".join(f"{s['kind']}: {s['reason']}" for s in result["suspicions"])
    return "fixed", f"by {result['evidence']}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Other options go to `fix`, as --NAME=VALUE.",
        allow_abbrev=False,
    )
    parser.add_argument("places", nargs="*", type=Path, default=[CASES], metavar="FOLDER_OR_FILE")
    parser.add_argument("-k", default="", metavar="TEXT", help="Only the names that hold this.")
    given, options = parser.parse_known_args()
    paths = [p for at in given.places for p in (sorted(at.glob("*.toml")) if at.is_dir() else [at])]
    right: Counter[str] = Counter()
    wrong: Counter[str] = Counter()
    for path in paths:
        case = read_case(path)
        for name, patch in [("right", case["right"]), *case.get("wrong", {}).items()]:
            if given.k in (label := f"{path.stem}: {name}"):
                ending, why = try_patch(case, patch, options)
                (right if patch is case["right"] else wrong)[ending] += 1
                print(f"{ending:<8} {label} · {' '.join(why.split())[:140]}", flush=True)
    if not right + wrong:
        parser.error("no case was found")
    print(f"Wrong patches: {dict(wrong)}\nRight patches: {dict(right)}")
    met = [
        goal("wrong patches fixed without a flag", wrong["fixed"], at_most=0),
        goal("right patches refused or flagged", right["refused"] + right["flagged"], at_most=0),
        goal("patches that could not be tried", (right + wrong)["not run"], at_most=0),
    ]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
