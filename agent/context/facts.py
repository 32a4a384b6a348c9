"""The facts that environment notes give the model."""

import hashlib
import time

from agent.config.settings import Settings
from agent.sandbox.sandbox import Sandbox
from agent.sandbox.setup.plan import SetupPlan
from agent.text.escaping import well_formed
from agent.text.wording import shorten
from agent.workspace.git.repository import find_repository
from agent.workspace.project.documents import Library

INSTRUCTIONS = "AGENTS.md"
ADDED_FOLDERS = "Other folders that all tools can use, by their whole path"
SUBAGENTS = (
    "Subagents (begin task's prompt with the @name; it knows only that prompt, and needs `write` "
    "to run commands or edit)"
)
_LONGEST_ROLE = 400
_MODES = {
    "auto": "auto: tools run without approval",
    "ask": "ask: commands and edits need the user's approval",
    "plan": "plan: the workspace is read-only; investigate, and answer with a plan",
}


def gather_facts(
    sandbox: Sandbox, settings: Settings, instructions: str, library: Library
) -> dict[str, str]:
    workspace = sandbox.spec.workspace
    repository = find_repository(workspace)
    git = f"branch {repository.branch()}" if repository else "not a repository"
    if repository and repository.root != workspace and sandbox.backend.isolated:
        git += "; files above the workspace are hidden, and look deleted to git in shell"
    if repository and sandbox.spec.copy:
        git = "it can only read here"
    isolation = "none; commands run on the user's own machine"
    if sandbox.backend.isolated:
        network = _describe_network(sandbox, settings)
        isolation = f"{sandbox.backend.name}; Linux, no root powers; {network}"
        if forwards := [forward.describe() for forward in sandbox.ports.wanted]:
            isolation += f"; but {', and '.join(forwards)}"
    # Attempts share a prefix, so none may name the copy that is its own.
    own_path = sandbox.spec.copy == workspace
    facts = {
        "Workspace": "the current folder" if own_path else str(workspace),
        "Date": time.strftime("%Y-%m-%d"),
        "Git": git,
        "Sandbox": isolation,
        "Mode": _MODES[settings.mode or "ask"],
    }
    if sandbox.spec.added:
        facts[ADDED_FOLDERS] = ", ".join(str(folder.path) for folder in sandbox.spec.added)
    if settings.mounts:
        facts["Also readable in shell"] = ", ".join(settings.mounts)
    if skills := library.skills:
        facts["Skills"] = "".join(f"\n- {name}: {s.description}" for name, s in skills.items())
    if library.subagents:
        facts[SUBAGENTS] = "".join(
            f"\n- @{name}: {shorten(subagent.description, _LONGEST_ROLE)}"
            for name, subagent in library.subagents.items()
        )
    facts[INSTRUCTIONS] = hashlib.sha256(instructions.encode()).hexdigest()[:16]
    return {name: well_formed(value) for name, value in facts.items()}


def _describe_network(sandbox: Sandbox, settings: Settings) -> str:
    if settings.network == "full":
        return "full network"
    hosts = [", ".join(settings.allow_hosts)] if settings.allow_hosts else []
    if sandbox.policy.ask:
        hosts.append("hosts that the user approves")
    if hosts:
        return f"HTTP and HTTPS only, to {' and '.join(hosts)}"
    return "no network"


def setup_facts(plan: SetupPlan | None, build: str | None) -> dict[str, str]:
    facts = {
        "Set-up": plan and f"done: {plan.install}",
        "Build": build and f"after changing code that is compiled or bundled, run: {build}",
        "Tests": plan and plan.test,
    }
    return {name: text for name, text in facts.items() if isinstance(text, str)}
