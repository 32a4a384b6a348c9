"""`kimi-agent login`."""

import sys
from typing import Annotated

import typer

from agent.cli import options
from agent.cli.output.terminal import Terminal
from agent.errors import UsageError


def login(
    context: typer.Context,
    base_url: options.BaseUrl = None,
    subscription: Annotated[
        bool, typer.Option("--subscription", help="The key is that of a Kimi subscription.")
    ] = False,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Save it for this named model's endpoint.")
    ] = None,
    check: Annotated[bool, typer.Option(help="Try the key before saving it.")] = True,
    forget: Annotated[bool, typer.Option("--forget", help="Remove the saved key.")] = False,
) -> None:
    """Save a key for Moonshot, or for the server at --base-url, which becomes the default.

    The key is asked for, or read from stdin.

    Examples:
    kimi-agent login --base-url http://localhost:30000/v1
    kimi-agent login --subscription
    kimi-agent login < key.txt
    """
    import os

    from agent.config.credentials import origin_of, save_key, saved_key
    from agent.config.files import update_user_file
    from agent.config.layers import load_settings, own_settings
    from agent.config.settings import Settings
    from agent.model.endpoint import SUBSCRIPTION_URL, is_local, route
    from agent.storage.paths import Home, current_workspace

    home, out = Home.locate(), Terminal(sys.stdout)
    if subscription:
        base_url = base_url or SUBSCRIPTION_URL
    flags, own = options.setting_flags(context), own_settings(home)
    # The key would not be used while one of these models is the default.
    has_own_endpoint = (base_url and own.named and own.named.has_endpoint) or (
        subscription and "/" in own.model
    )
    leaves_model = not model and bool(is_local(own.model) or has_own_endpoint)
    flags |= {"base_url": base_url} if base_url else {}
    flags |= {"model": Settings().model} if leaves_model else {}
    settings = load_settings(home, current_workspace(), flags).settings
    if model and (base_url or not settings.named):
        raise UsageError("--model takes the name of a [models.NAME] table, and no other endpoint.")
    if not forget and settings.named and (variable := settings.named.key_env):
        raise UsageError(f"{settings.model} takes its key from {variable}. Set that variable.")
    _, transport, url = route(settings)
    if url is None:
        raise UsageError(
            f"{settings.model} takes its key from the provider's own variable, or from "
            "KIMI_AGENT_API_KEY. To save a key for a server, name it with --base-url."
        )
    if forget:
        save_key(home, url, None)
        out.line(f"No key is saved for {origin_of(url)}.")
        return
    key = _read_key(origin_of(url))
    if check and transport == "direct":
        _try_key(url, key)
    if model and saved_key(home, url) not in (None, key):
        out.line("A host has one saved key, so this replaces the last. For two, use `key_env`.")
    save_key(home, url, key)
    out.line(f"Saved the key for {origin_of(url)} in {home.credentials_file}.")
    if base_url:
        update_user_file(home.settings_file, {"base_url": settings.base_url})
        out.line(f"{settings.base_url} is now the default endpoint.")
    if leaves_model and update_user_file(home.settings_file, {"model": None}):
        former = "The local model" if is_local(own.model) else own.model
        out.line(f"{former} is no longer the default.")
    if os.environ.get("KIMI_AGENT_API_KEY") and not settings.named:
        out.line("KIMI_AGENT_API_KEY is set, and is used instead until you unset it.", "yellow")


def _read_key(origin: str) -> str:
    from agent.config.credentials import check_key
    from agent.text.decoding import decode

    if sys.stdin.isatty():
        text = typer.prompt(f"API key for {origin}", hide_input=True, err=True)
    else:
        decoded = decode(sys.stdin.buffer.read(2**14))
        text = decoded.text if decoded else ""
    if key := check_key(text, "your input"):
        return key
    raise UsageError("No key was given. Type it at the prompt, or pipe it to `kimi-agent login`.")


def _try_key(url: str, key: str) -> None:
    from agent.cli.interruption import run_interruptibly
    from agent.errors import ModelError
    from agent.model.endpoint import Endpoint
    from agent.model.probe import served_models

    try:
        run_interruptibly(served_models(Endpoint("", "direct", url, key, "your input")))
    except ModelError as error:
        raise ModelError(f"{error}\nNothing was saved; --no-check saves it anyway.") from None
