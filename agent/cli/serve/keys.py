"""`kimi-agent serve keys`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.output.terminal import Terminal, send
from agent.cli.serve import options
from agent.errors import UsageError

if TYPE_CHECKING:
    from serving.keys.store import KeyStore

app = typer.Typer(help="Give each user a key, checked by HAProxy over TLS.", no_args_is_help=True)
User = Annotated[str, typer.Argument(help="The user's name.", show_default=False)]
_NOT_RUNNING = "The proxy is not running. `kimi-agent serve keys up` starts it."


@app.command()
def add(
    user: User,
    rate: Annotated[
        int, typer.Option(metavar="N", min=1, max=1_000_000, help="Requests a minute.")
    ] = 120,
) -> None:
    """Make a key for a user, and print it this once.

    Example:
    kimi-agent serve keys add ada --rate 60
    """
    from serving.keys.proxy import KeyProxy

    store, notes = _store(), Terminal(sys.stderr)
    with store.locked():
        Terminal(sys.stdout).line(store.add(user, rate))
        notes.line(f"That is the key of {user}. It cannot be shown again.", "dim")
        if not KeyProxy(store).update():
            notes.line(_NOT_RUNNING, "dim")


@app.command()
def revoke(user: User) -> None:
    """Refuse a user's key from the next request on.

    Example:
    kimi-agent serve keys revoke ada
    """
    from serving.keys.proxy import KeyProxy

    store = _store()
    with store.locked():
        store.revoke(user)
        KeyProxy(store).update()
    Terminal(sys.stdout).line(f"The key of {user} is revoked.")


@app.command("list")
def list_keys(json: options.Json = False) -> None:
    """Show each key's user, rate limit and usage."""
    import msgspec

    from agent.cli.output.report import json_line
    from serving.keys.proxy import KeyProxy
    from serving.keys.usage import read_usage

    store, out = _store(), Terminal(sys.stdout)
    keys, usage, running = store.read(), read_usage(store.folder), bool(KeyProxy(store).pid())
    if json:
        rows = [msgspec.to_builtins(key) | msgspec.to_builtins(usage[key.id]) for key in keys]
        for row in rows:
            del row["sha256"]
        send(sys.stdout, json_line({"running": running, "keys": rows}))
        return
    if not keys:
        out.line("There are no keys. `kimi-agent serve keys add USER` makes one.")
        return
    columns = "{:>8} {:>9} {:>8} {:>15} {:>7} {:>13}  {:<10}  {}"
    titles = ("A minute", "Requests", "Limited", "Input tokens", "Cached", "Output tokens")
    out.line(columns.format(*titles, "Last used", "User"), "bold")
    for key in keys:
        used = usage[key.id]
        line = columns.format(
            "revoked" if key.revoked else f"{key.rate:,}",
            *(f"{count:,}" for count in (used.requests, used.limited, used.input_tokens)),
            f"{used.cached_tokens / used.input_tokens:.0%}" if used.input_tokens else "-",
            f"{used.output_tokens:,}",
            str(used.last_used.date()) if used.last_used else "never",
            key.user,
        )
        out.line(line, "dim" if key.revoked else "plain")
    if not running:
        out.line(_NOT_RUNNING, "dim")


@app.command()
def up(
    cert: Annotated[
        Path, typer.Option(metavar="FILE", help="The TLS certificate, with its chain, in PEM.")
    ],
    url: options.Url = None,
    cert_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its private key, unless --cert holds it.")
    ] = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    port: options.Port = 8443,
) -> None:
    """Start the proxy in front of a server or router, whose own key is KIMI_SERVE_KEY.

    Example:
    kimi-agent serve keys up --host 0.0.0.0 --cert cert.pem --cert-key key.pem
    """
    from serving.errors import ServerError
    from serving.keys.proxy import KeyProxy, ProxyOptions
    from serving.operate.client import BadResponse

    options.end_like_ctrl_c()
    store, server = _store(), options.connect(url)
    try:
        server.confirm_key()
    except ServerError as error:
        # Users would take a refusal of the server's key for one of their own.
        if isinstance(error, BadResponse) and error.status in (401, 403):
            raise UsageError(str(error)) from None
        Terminal(sys.stderr).line(f"warning: {error}", "yellow")
    proxy_options = ProxyOptions(
        host=host,
        port=port,
        certificate=cert,
        private_key=cert_key or cert,
        server_url=server.root,
        server_key=server.key,
    )
    with store.locked():
        KeyProxy(store).start(proxy_options)
    name = "THIS-MACHINE" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    Terminal(sys.stdout).line(
        f"Users reach {server.root} at https://{name}:{port}/v1, each with their own key.", "green"
    )


@app.command()
def down() -> None:
    """Stop the proxy. The keys and their usage stay."""
    from serving.keys.proxy import KeyProxy

    store = _store()
    with store.locked():
        stopped = KeyProxy(store).stop()
    Terminal(sys.stdout).line("Stopped the proxy." if stopped else "No proxy is running.")


def _store() -> "KeyStore":
    from serving.keys.store import KeyStore

    return KeyStore(options.state_folder().path / "keys")
