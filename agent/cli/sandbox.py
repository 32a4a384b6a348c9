"""`kimi-agent sandbox`."""

import sys
from typing import Annotated

import typer

from agent.cli.terminal import Terminal

app = typer.Typer(help="The Docker sandbox's image.")


@app.command()
def build(
    base: Annotated[
        str | None,
        typer.Option(metavar="IMAGE", help="A Debian or Ubuntu image to build on."),
    ] = None,
) -> None:
    """Build the default image: Python, pytest, git, ripgrep and a C compiler."""
    from agent.config.layers import load_settings
    from agent.paths import Home, current_workspace
    from agent.sandbox.docker.engine import connect
    from agent.sandbox.docker.image import DEFAULT_IMAGE, build_default_image

    base = base or load_settings(Home.locate(), current_workspace()).settings.base_image
    progress = Terminal(sys.stderr)
    try:
        build_default_image(connect(), base, progress.progress)
    finally:
        progress.end_line()
    Terminal(sys.stdout).line(f"Built {DEFAULT_IMAGE}.")
