"""Runs a workflow's jobs here, each in its own folders and with its own token.

Our actions run as they are. GitHub's checkout, cache and artifacts are imitated.
"""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import venv
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from rigs.github.server import NAME, GitHub

ROOT = Path(__file__).parents[2]
_TOKEN = re.compile(r"'[^']*'|&&|\|\||[A-Za-z_][\w.-]*\(?")
_FUNCTIONS = {
    "always": lambda: True,
    "contains": lambda text, part: part.lower() in text.lower(),
    "hashFiles": lambda *patterns: "hash",
}


@dataclass
class Job:
    folder: Path
    failed: bool = False
    log: str = ""
    outputs: dict[str, str] = field(default_factory=dict)
    steps: dict[str, Any] = field(default_factory=dict)


@dataclass
class Run:
    github: GitHub
    folder: Path
    workflow: Any
    name: str
    event: Any
    secrets: dict[str, str]
    inputs: dict[str, str]
    """These are added to those of the step that runs the model."""
    jobs: dict[str, Job] = field(default_factory=dict)

    def all(self, before_publishing: Callable[["Run"], object] = lambda _: None) -> "Run":
        for name in self.workflow["jobs"]:
            if name == "publish":
                before_publishing(self)
            self.job(name)
        return self

    def artifact(self, name: str) -> Path:
        return self.folder / f"artifacts-{id(self)}" / name

    def job(self, name: str) -> None:
        described, token = self.workflow["jobs"][name], f"token-of-{name}"
        sha = self.github.tip("main")
        context = {
            "github": {"event_name": self.name, "event": self.event, "token": token, "sha": sha},
            "needs": {other: {"outputs": job.outputs} for other, job in self.jobs.items()},
            "secrets": self.secrets,
        }
        if not _holds(described, context, any(job.failed for job in self.jobs.values())):
            return
        self.github.tokens = {token: described["permissions"]}
        job = self.jobs[name] = Job(self.folder / "runner")  # Each runner has the same paths.
        shutil.rmtree(job.folder, ignore_errors=True)
        for part in ("work", "temp", "home"):
            (job.folder / part).mkdir(parents=True)
        (job.folder / "event.json").write_text(json.dumps(self.event))
        context |= {"runner": {"temp": job.folder / "temp", "os": "Linux"}, "steps": job.steps}
        for step in described["steps"]:
            if _holds(step, context, job.failed):
                outputs: dict[str, str] = {}
                passed = self._step(job, step, context, outputs)
                job.failed |= not (passed or step.get("continue-on-error"))
                job.steps[step.get("id", "")] = {"outputs": outputs}
        job.outputs = _expanded(described.get("outputs", {}), context)

    def _step(self, job: Job, step: Any, context: Any, outputs: dict[str, str]) -> bool:
        action, inputs = step["uses"].split("@")[0], _expanded(step.get("with", {}), context)
        if action.startswith("OWNER/kimi-agent/"):
            inputs |= self.inputs if "api-key" in inputs else {}
            return self._ours(job, ROOT / action.split("/", 2)[2], inputs, context, outputs)
        if action == "actions/checkout":
            assert inputs["persist-credentials"] == "False"
            git = ["git", "-C", str(job.folder / "work")]
            subprocess.run([*git, "clone", "--quiet", self.github.repository, "."], check=True)
            subprocess.run([*git, "checkout", "--quiet", "--detach", inputs["ref"]], check=True)
            return True
        path = Path(inputs["path"].replace("~", str(job.folder / "home"), 1))
        is_cache = action.startswith("actions/cache/")
        stored = self.folder / inputs["key"] if is_cache else self.artifact(inputs["name"])
        is_saving = action in ("actions/cache/save", "actions/upload-artifact")
        source, target = (path, stored) if is_saving else (stored, path)
        if is_cache:
            outputs["cache-primary-key"] = inputs["key"]
            outputs["cache-hit"] = "true" if stored.exists() else ""
        if source.exists():
            shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
        return source.exists() or is_cache

    def _ours(
        self, job: Job, folder: Path, given: dict[str, str], context: Any, outputs: dict[str, str]
    ) -> bool:
        action = yaml.safe_load((folder / "action.yml").read_text())
        defaults = {name: about.get("default", "") for name, about in action["inputs"].items()}
        assert given.keys() <= defaults.keys()
        inputs = _expanded(defaults, context) | given
        *installing, step = action["runs"]["steps"]
        if installing:
            link_installation(job.folder / "temp")
        (output := job.folder / "output").write_text("")
        github = {
            "ACTIONS": "true",
            "ACTION_PATH": folder,
            "API_URL": self.github.api_url,
            "SERVER_URL": self.github.url,
            "REPOSITORY": NAME,
            "EVENT_NAME": self.name,
            "EVENT_PATH": job.folder / "event.json",
            "OUTPUT": output,
            "STEP_SUMMARY": job.folder / "summary",
            "WORKSPACE": job.folder / "work",
            "SHA": self.github.tip("main"),
            "RUN_ID": 77,
            "RUN_ATTEMPT": 1,
        }
        environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(job.folder / "home"),
            "RUNNER_TEMP": str(job.folder / "temp"),
            "KIMI_AGENT_FINISHING_CHECK": "false",
            **{f"GITHUB_{name}": str(value) for name, value in github.items()},
            **_expanded(step["env"], {"inputs": inputs}),
        }
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", step["run"]],
            cwd=job.folder / "work" / inputs.get("working-directory", "."),
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        job.log += done.stdout
        print(done.stdout)
        assert "Traceback (most recent call last)" not in done.stdout
        written = dict(line.split("=", 1) for line in output.read_text().splitlines())
        values = {name: about["value"] for name, about in action["outputs"].items()}
        outputs |= _expanded(values, {"steps": {step["id"]: {"outputs": written}}})
        return done.returncode == 0


def link_installation(runner_temp: Path) -> None:
    """Stands in for the action's `pip install`, with this checkout and this Python's packages."""
    folder = runner_temp / "kimi-agent-venv"
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/*/site-packages"))
    (packages / "here.pth").write_text("\n".join([str(ROOT), *site.getsitepackages()]))


def _holds(step: Any, context: Any, has_failed: bool) -> bool:
    condition = step.get("if", "'yes'")
    if has_failed and "always()" not in condition:
        return False
    return bool(_evaluated(condition, context))


def _expanded(values: dict[str, Any], context: Any) -> dict[str, str]:
    def value(match: re.Match[str]) -> str:
        return str(_evaluated(match[1], context))

    return {name: re.sub(r"\$\{\{ (.*?) \}\}", value, str(text)) for name, text in values.items()}


def _evaluated(expression: str, context: Any) -> Any:
    """Evaluates one of our own files' expressions. What it looks up stays a value."""

    def look_up(path: str) -> Any:
        node = context
        for name in path.split("."):
            node = node.get(name, "") if isinstance(node, dict) else ""
        return node

    def in_python(match: re.Match[str]) -> str:
        token = match[0]
        if token.startswith("'") or token.endswith("("):
            return token
        return {"&&": "and", "||": "or"}.get(token, f"look_up({token!r})")

    return eval(f"({_TOKEN.sub(in_python, expression)})", {"look_up": look_up, **_FUNCTIONS})
