"""`kimi-agent scene`."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from agent.cli import options
from agent.cli.groups import takes
from agent.cli.headless.run import RunOutcome, read_prompt, run_headless, without_results


@takes(options.session_settings)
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
    trust: options.Trust = False,
    continue_latest: options.Continue = False,
    resume: options.Resume = None,
    json: options.Json = False,
) -> None:
    """Build a 3D scene in Blender, and optionally a Godot project that shows it.

    Examples:
    kimi-agent scene "A rocket on a launch pad" --out rocket --godot
    kimi-agent scene "Make it night" --out rocket --continue --force
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from agent.cli.output.report import JsonReport, Report, TextReport
    from agent.scene.maker import SceneJob, SceneMaker
    from agent.session.options import SessionOptions
    from agent.storage.paths import Home, current_workspace

    report: Report = JsonReport() if json else TextReport(resumed_by="the same command with")

    async def make(outcome: RunOutcome) -> None:
        flags = options.setting_flags(context)
        wanted = SessionOptions(current_workspace(), flags, trust, resume, continue_latest)
        wanted = outcome.enter_workspace(wanted, report)
        job = SceneJob(
            outcome.prompt,
            out,
            references=tuple(reference or ()),
            start=start,
            godot=godot,
            force=force,
        )
        maker = SceneMaker(job, wanted, without_results(report))
        try:
            await maker.run(Home.locate())
        finally:
            outcome.result, outcome.failure = maker.result, maker.error

    run_headless(report, lambda: read_prompt(prompt, resuming=False), make)
