"""`kimi-agent demo`."""

import sys
from pathlib import Path
from typing import Any

import typer

from agent.cli import options
from agent.cli.terminal import Terminal
from agent.errors import SandboxError

_MAX_STEPS = 15


def demo(
    context: typer.Context,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    sandbox: options.Sandbox = None,
    image: options.Image = None,
    mode: options.Mode = None,
) -> None:
    """Watch a live model work on a small bug: your endpoint if you have one, else `local`."""
    import tempfile

    from agent.cli.interruption import run_interruptibly
    from agent.demo.task import copy_project

    with tempfile.TemporaryDirectory(prefix="kimi-agent-demo-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        copy_project(folder)
        flags = {"max_steps": _MAX_STEPS, "checkpoints": False, **options.setting_flags(context)}
        if not _has_endpoint(folder, flags):
            flags["model"] = "local"
            Terminal(sys.stdout).line(
                "No endpoint is configured, so this uses the local model: small, slow and weak."
            )
        raise typer.Exit(run_interruptibly(_demonstrate(folder, flags)))


def _has_endpoint(folder: Path, flags: dict[str, Any]) -> bool:
    from agent.config.layers import load_settings
    from agent.model.connect import check_model_settings
    from agent.model.endpoint import MissingKey
    from agent.paths import Home

    home = Home.locate()
    try:
        check_model_settings(load_settings(home, folder, flags).settings, home)
    except MissingKey:
        return "model" in flags or "base_url" in flags
    return True


async def _demonstrate(folder: Path, flags: dict[str, Any]) -> int:
    from agent.cli.report import TextReport
    from agent.core.opening import Opening, open_session
    from agent.demo import task
    from agent.paths import Home
    from agent.sandbox.sandbox import Refused

    out, report = Terminal(sys.stdout), TextReport()
    home = Home.locate()
    async with open_session(Opening(folder, flags), home, report.show) as session:
        try:
            out.line(f"\n1. The test, before: {task.TEST_COMMAND}", "cyan")
            before = await task.run_original_test(session.sandbox)
            out.line(before.output, "dim")
            prompt = task.prompt_for(before.output)
            out.line("\n2. The prompt", "cyan")
            out.line(prompt)
            out.line("\n3. The model at work", "cyan")
            result = await session.run_turn(prompt)
            report.finish(result)
            if session.error or result.status == "interrupted":
                return session.error.exit_code if session.error else 130
            out.line("\n4. The diff", "cyan")
            out.diff("\n".join(await task.changes(session.sandbox)) or "Nothing changed.")
            out.line("\n5. The original test, after", "cyan")
            after = await task.run_original_test(session.sandbox)
        except Refused as refusal:
            raise SandboxError(f"The demo's test could not run. {refusal}") from None
    out.line(after.output, "dim")
    if after.passed:
        out.line("\nFixed: the test passes.", "green")
        return 0
    out.line("\nNot fixed: the test still fails. Each run is live, so the next may differ.", "red")
    return 1
