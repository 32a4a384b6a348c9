"""`kimi-agent serve render`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from agent import __version__
from agent.cli.groups import takes
from agent.cli.output.terminal import Style, Terminal
from agent.cli.serve import options

_STYLES: dict[str, Style] = {"ok": "green", "unchecked": "yellow", "failed": "red"}


@takes(options.plan_options)
def render(
    context: typer.Context,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the files go.")] = Path("deploy"),
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help="compose, slurm, kubernetes or monitoring; by default all.",
        ),
    ] = None,
    replicas: Annotated[
        int, typer.Option(metavar="N", min=1, max=256, help="Above 1, with a router.")
    ] = 1,
    image: Annotated[
        str, typer.Option(metavar="NAME", help="The tag for the rendered Dockerfile's image.")
    ] = f"kimi-serve:{__version__}",
    base_image: Annotated[
        str | None, typer.Option(metavar="NAME", help="SGLang's own; AMD needs it named.")
    ] = None,
    router_image: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="One with the wheel and smg; by default --image."),
    ] = None,
    load_time: Annotated[
        int, typer.Option(metavar="SECONDS", min=30, max=86400, help="How long a start may take.")
    ] = 7200,
    rdma: Annotated[
        str, typer.Option(metavar="RESOURCE[=N]", help="Kubernetes' name for it, or none.")
    ] = "rdma/rdma_shared_device_a",
    storage_class: Annotated[
        str | None, typer.Option(metavar="NAME", help="For the weights; all nodes must share it.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
    host: options.Host = "127.0.0.1",
    port: options.Port = 30000,
) -> None:
    """Write a plan as Compose, Slurm and Kubernetes files, with alerts and a dashboard.

    Example:
    kimi-agent serve render --gpu h200 --count 16 --format slurm
    """
    from serving.plan.build import build_pinned_plan
    from serving.render.deployment import Deployment, check_names, default_base_image, parse_rdma
    from serving.render.output import check_files, find_formats, write_files

    chosen = find_formats(formats)
    check_names(image, base_image or "", router_image or "", storage_class or "", host)
    plan = build_pinned_plan(options.read_plan_options(context))
    deployment = Deployment(
        plan=plan,
        image=image,
        replicas=replicas,
        host=host,
        port=port,
        router_image=router_image or image,
        base_image=base_image or default_base_image(plan),
        load_seconds=load_time,
        rdma=parse_rdma(rdma),
        storage_class=storage_class,
    )
    terminal = Terminal(sys.stdout)
    written = write_files(deployment, chosen, out, force)
    terminal.line(
        f"Wrote to {out}: {', '.join(written)}.\nEach file's first lines say how to use it."
    )
    checks = list(check_files(deployment, chosen, out))
    for check in checks:
        terminal.line(f"{check.outcome:<11}{check.file:<17}{check.detail}", _STYLES[check.outcome])
    raise typer.Exit(any(check.outcome == "failed" for check in checks))
