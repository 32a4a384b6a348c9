"""`kimi-agent daemon`."""

import contextlib
import shlex
import sys
from typing import Annotated, Any

import typer

from agent.cli.output.terminal import Terminal, send
from agent.errors import UsageError
from agent.text.wording import count

app = typer.Typer(help="The background service that runs the UI's sessions.", no_args_is_help=True)


@app.command()
def start(
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Also listen on this loopback port.")
    ] = None,
    stay: Annotated[bool, typer.Option("--stay", help="Do not exit when idle.")] = False,
    no_resume: Annotated[
        bool, typer.Option("--no-resume", help="Leave the work that `daemon stop` interrupted.")
    ] = False,
) -> None:
    """Start the daemon, unless it is running, and go on with the work that was cut short.

    Example:
    kimi-agent daemon start --stay --port 8765
    """
    from agent.cli.interruption import run_interruptibly
    from agent.config.files import read_user_file
    from agent.protocol.client import connect, daemon_options
    from agent.storage.paths import Home

    home = Home.locate()
    read_user_file(home.settings_file)  # The daemon would pass over a broken one.
    wanted = daemon_options(port, stay)

    async def started() -> dict[str, Any]:
        with contextlib.closing(await connect(home, options=wanted)) as daemon:
            facts = await daemon.call("daemon.status")
            if (port and facts["port"] != port) or (stay and not facts["stays"]):
                raise UsageError(
                    "A daemon with other options is running. First: kimi-agent daemon stop."
                )
            # One that is about to be upgraded may not know the method.
            if not (no_resume or facts["upgrading"]):
                facts["resumed"] = (await daemon.call("daemon.resume"))["sessions"]
            return facts

    facts, out = run_interruptibly(started()), Terminal(sys.stdout)
    _show(facts)
    for session in facts.get("resumed", ()):
        place = f"{session['session']} in {session['workspace']}"
        if session["reason"]:
            out.line(f"{place} waits for you. {session['reason']}", "yellow")
        else:
            out.line(f"Going on with {place}.")


@app.command()
def stop() -> None:
    """Stop the daemon. Running turns are interrupted, and can be resumed."""
    from agent.cli.interruption import run_interruptibly
    from agent.protocol.client import stop_daemon
    from agent.storage.paths import Home
    from agent.storage.unfinished import mark_stopped

    facts, out = run_interruptibly(stop_daemon(Home.locate())), Terminal(sys.stdout)
    mark_stopped(Home.locate().sessions)  # It may have crashed, or be too old to do this itself.
    if not facts:
        out.line("The daemon is not running.")
        return
    out.line("Stopped the daemon.")
    for session in facts["sessions"]:
        if session["state"] != "idle":
            out.line(f"Interrupted {session['session']} in {session['workspace']}.", "yellow")
    if any(session["state"] != "idle" for session in facts["sessions"]):
        out.line("The work stays stopped until `kimi-agent daemon start`, or your next message.")


@app.command()
def status(json: Annotated[bool, typer.Option("--json", help="One JSON object.")] = False) -> None:
    """Say whether the daemon is running, and list its sessions."""
    from agent.cli.interruption import run_interruptibly
    from agent.cli.output.report import json_line
    from agent.storage.paths import Home

    facts = run_interruptibly(_status())
    if json:
        known = {"running": bool(facts), "socket": str(Home.locate().socket)}
        send(sys.stdout, json_line(known | (facts or {})))
    elif facts:
        _show(facts)
    else:
        Terminal(sys.stdout).line("The daemon is not running.")


@app.command()
def unit(
    kind: Annotated[
        str | None, typer.Argument(metavar="systemd|launchd", help="By default, this system's.")
    ] = None,
    install: Annotated[bool, typer.Option("--install", help="Save it in its place.")] = False,
) -> None:
    """Print a systemd user unit or a launchd file that starts the daemon at login.

    Example:
    kimi-agent daemon unit --install
    """
    from agent.daemon.units import launchd_unit, systemd_unit
    from agent.storage.outputs import OutputFile
    from agent.storage.paths import Home

    makers = {"systemd": systemd_unit, "launchd": launchd_unit}
    kind = kind or ("launchd" if sys.platform == "darwin" else "systemd")
    if kind not in makers:
        raise UsageError(f"Give systemd or launchd, not {kind!r}.")
    made = makers[kind](Home.locate())
    if not install:
        send(sys.stdout, made.text.encode(errors="surrogateescape"))
        return
    OutputFile(Home.locate(), "daemon unit", made.path).install(
        made.text.encode(errors="surrogateescape")
    )
    Terminal(sys.stdout).line(f"Wrote {made.path}. To use it: {shlex.join(made.enable)}")


async def _status() -> dict[str, Any] | None:
    from agent.protocol.client import connect_if_running
    from agent.storage.paths import Home

    if daemon := await connect_if_running(Home.locate(), upgrade=False):
        with contextlib.closing(daemon):
            return await daemon.call("daemon.status")
    return None


def _show(facts: dict[str, Any]) -> None:
    out = Terminal(sys.stdout)
    out.line(f"The daemon is running: version {facts['version']}, process {facts['pid']}.")
    out.line(f"Socket: {facts['socket']}", "dim")
    if facts["port"]:
        out.line(f"Port: 127.0.0.1:{facts['port']}, with the token in {facts['token_file']}", "dim")
    if facts["upgrading"]:
        out.line("A newer version takes over once no turn is running.", "yellow")
    for session in facts["sessions"]:
        clients = count(session["clients"], "client")
        out.line(f"{session['session']}  {session['state']:<8} {clients}  {session['workspace']}")
