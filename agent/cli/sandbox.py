"""`kimi-agent sandbox`."""

import sys
from itertools import chain
from typing import Annotated

import typer

from agent.cli.terminal import Terminal

app = typer.Typer(help="The sandbox's image, set-up and leftovers.")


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


@app.command()
def prune(
    everything: Annotated[
        bool, typer.Option("--all", help="Also every image, set-up and package cache not in use.")
    ] = False,
) -> None:
    """Remove abandoned containers, outdated images, and what was kept for vanished folders."""
    from agent.paths import Home
    from agent.pruning import prune_docker, prune_folders

    out, line = Terminal(sys.stdout), None
    for line in chain(prune_folders(Home.locate(), everything), prune_docker(everything)):
        out.line(line)
    if line is None:
        out.line("Nothing to remove.")


@app.command()
def init() -> None:
    """Recognise this project, and save an image and a set-up command in its settings."""
    import json
    import os

    from agent.config.files import PROJECT_FILE
    from agent.config.settings import FORMAT_VERSION
    from agent.errors import UsageError
    from agent.paths import current_workspace
    from agent.project.proposal import propose

    workspace = current_workspace()
    proposal, path = propose(workspace), workspace / PROJECT_FILE
    if proposal is None:
        raise UsageError(
            "This is no Python, Node, Go or Rust project that kimi-agent recognises. "
            f"Set `image` and `setup` in {PROJECT_FILE} yourself."
        )
    values = {"version": FORMAT_VERSION, "image": proposal.image, "setup": proposal.setup}
    text = "".join(f"{name} = {json.dumps(value)}\n" for name, value in values.items() if value)
    if os.path.lexists(path) or path.parent.is_symlink():
        raise UsageError(f"{PROJECT_FILE} exists already. Add what you want of this:\n{text}")
    try:
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. Correct the permissions."
        ) from None
    Terminal(sys.stdout).line(
        f"Wrote {PROJECT_FILE} for a {proposal.language} project:\n\n{text}\n"
        "Adjust it if need be, then run `kimi-agent trust`."
    )
