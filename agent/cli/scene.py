"""`kimi-agent scene`."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from agent.cli import options
from agent.cli.run import Outcome, read_prompt, run_headless


def scene(
    context: typer.Context,
    prompt: Annotated[str, typer.Argument(help="What to build, or - to read it from stdin.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="For scene.blend, scene.glb, render.png, build.py.")
    ],
    reference: Annotated[
        list[Path] | None, typer.Option(metavar="IMAGE", help="A picture to go by; repeatable.")
    ] = None,
    start: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="A .blend to start from.")
    ] = None,
    godot: Annotated[bool, typer.Option("--godot", help="Also a Godot project that runs.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace those files in DIR.")] = False,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    effort: options.Effort = None,
    transport: options.Transport = None,
    context_window: options.ContextWindow = None,
    pack: options.Pack = None,
    pack_tokens: options.PackTokens = None,
    sandbox: options.Sandbox = None,
    image: options.Image = None,
    mode: options.Mode = None,
    env: options.Env = None,
    allow_hosts: options.AllowHosts = None,
    setup: options.Setup = None,
    mounts: options.Mounts = None,
    trust: options.Trust = False,
    continue_latest: options.Continue = False,
    resume: options.Resume = None,
    max_steps: options.MaxSteps = None,
    max_cost: options.MaxCost = None,
    timeout: options.Timeout = None,
    json: options.Json = False,
) -> None:
    """Build a 3D scene in Blender, and optionally a Godot project that shows it."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from agent.cli.report import JsonReport, Report, TextReport
    from agent.core.opening import Opening
    from agent.paths import Home, current_workspace
    from agent.scene.maker import Job, SceneMaker

    report: Report = JsonReport() if json else TextReport(resumed_by="the same command with")

    async def make(outcome: Outcome) -> None:
        flags = options.setting_flags(context)
        opening = Opening(current_workspace(), flags, trust, resume, continue_latest)
        job = Job(outcome.prompt, out, tuple(reference or ()), start, godot, force)
        maker = SceneMaker(job, opening, report.show)
        try:
            await maker.run(Home.locate())
        finally:
            outcome.result, outcome.failure = maker.result, maker.error

    run_headless(report, lambda: read_prompt(prompt, resuming=False), make)
