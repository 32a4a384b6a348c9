"""`kimi-agent sandbox`."""

import re
import sys
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from agent.cli.output.terminal import Terminal

if TYPE_CHECKING:
    from agent.config.layers import LoadedSettings
    from agent.protocol.events import ShowProgress

app = typer.Typer(help="The sandbox's image, set-up and leftovers.", no_args_is_help=True)


@app.command()
def build(
    base: Annotated[
        str | None,
        typer.Option(metavar="IMAGE", help="A Debian or Ubuntu image to build on."),
    ] = None,
    profile: Annotated[
        Literal["default", "3d", "browser", "office"],
        typer.Option(help="3d adds Blender and Godot; browser, Chromium; office, LibreOffice."),
    ] = "default",
    image: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For browser and office: the image to extend, if not this folder's.",
        ),
    ] = None,
    blender: Annotated[
        str | None, typer.Option(metavar="VERSION", help="For 3d: another Blender, as 4.2.23.")
    ] = None,
    no_godot: Annotated[bool, typer.Option("--no-godot", help="For 3d: only Blender.")] = False,
) -> None:
    """Build the default image (Python, pytest, git, ripgrep, a C compiler), or a profile.

    Examples:
    kimi-agent sandbox build --base ubuntu:24.04
    kimi-agent sandbox build --profile 3d --no-godot
    kimi-agent sandbox build --profile browser
    """
    from agent.config.layers import load_settings
    from agent.errors import UsageError
    from agent.sandbox.backends.docker.engine import connect
    from agent.sandbox.backends.docker.image import (
        DEFAULT_IMAGE,
        build_default_image,
        build_recipe,
        inspect_image,
    )
    from agent.storage.paths import Home, current_workspace
    from agent.tools.three_d.program_set import BLENDER_VERSION, IMAGE_3D, recipe_3d

    if profile != "3d" and (blender or no_godot):
        raise UsageError("--blender and --no-godot are for the 3D image. Add --profile 3d.")
    if blender and not re.fullmatch(r"\d+\.\d+\.\d+", blender):
        raise UsageError(f"--blender takes a version of three numbers, such as {BLENDER_VERSION}.")
    is_layer = profile in ("browser", "office")
    if image and not is_layer:
        raise UsageError("--image is for --profile browser and --profile office. Use --base.")
    loaded = load_settings(Home.locate(), current_workspace())
    settings, built = loaded.settings, DEFAULT_IMAGE
    usual_base = base or settings.base_image
    client, out = connect(settings.sandbox), Terminal(sys.stderr)
    try:
        if profile == "default" or (is_layer and base):
            build_default_image(client, usual_base, out.progress)
        if is_layer:
            built = _build_layer(client, profile, image, loaded, out.progress)
        if profile == "3d":
            if not (base or inspect_image(client, DEFAULT_IMAGE)):
                build_default_image(client, usual_base, out.progress)
            version = blender or BLENDER_VERSION
            recipe = recipe_3d(base or DEFAULT_IMAGE, blender=version, godot=not no_godot)
            build_recipe(client, recipe, out.progress)
            built = IMAGE_3D
    finally:
        out.end_line()
    Terminal(sys.stdout).line(f"Built {built}.")


def _build_layer(
    client: Any, profile: str, image: str | None, loaded: "LoadedSettings", progress: "ShowProgress"
) -> str:
    """Builds a profile on the named image, or else on the one that this folder's sessions use."""
    from dataclasses import replace

    from agent.config.settings import AUTO
    from agent.sandbox.backends.docker.profiles import build_profile
    from agent.sandbox.backends.docker.provision import provision
    from agent.sandbox.setup.plan import detected_plan
    from agent.sandbox.spec import SandboxSpec
    from agent.storage.paths import Home, current_workspace

    settings = loaded.settings
    spec = SandboxSpec(current_workspace(), image, base_image=settings.base_image)
    if not image:
        spec = replace(spec, image=loaded.image, packages=settings.packages)
        if settings.setup == AUTO and (plan := detected_plan(spec.workspace)):
            spec = replace(spec, toolchains=plan.toolchains, optional_packages=plan.packages)
    ready = provision(client, spec, Home.locate().cache / "images", progress)
    return build_profile(client, profile, origin=ready.origin, base=ready.id, progress=progress)


@app.command()
def prune(
    everything: Annotated[
        bool, typer.Option("--all", help="Also every image, set-up and package cache not in use.")
    ] = False,
) -> None:
    """Remove abandoned containers, outdated images, and what was kept for vanished folders."""
    from agent.cli.manage.pruning import prune_docker, prune_folders
    from agent.config.layers import own_settings
    from agent.storage.paths import Home

    home, out, line = Home.locate(), Terminal(sys.stdout), None
    engine = own_settings(home).sandbox
    for line in chain(prune_folders(home, everything), prune_docker(engine, everything)):
        out.line(line)
    if line is None:
        out.line("Nothing to remove.")


@app.command()
def init() -> None:
    """Recognise this project, and have its settings ask for the set-up that it needs."""
    import json
    import os

    from agent.config.files import PROJECT_FILE
    from agent.config.settings import AUTO, FORMAT_VERSION
    from agent.errors import UsageError
    from agent.sandbox.setup.plan import detected_plan
    from agent.storage.paths import current_workspace
    from agent.workspace.detection.project import why_unrecognised

    workspace = current_workspace()
    plan, path = detected_plan(workspace), workspace / PROJECT_FILE
    if plan is None:
        raise UsageError(why_unrecognised(workspace))
    values = {"version": FORMAT_VERSION, "setup": AUTO}
    text = "".join(f"{name} = {json.dumps(value)}\n" for name, value in values.items())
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
        f"Wrote {PROJECT_FILE} for {plan.label}:\n\n{text}\n"
        "Adjust it if need be, then run `kimi-agent trust`."
    )
