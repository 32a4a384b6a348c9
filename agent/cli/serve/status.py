"""`kimi-agent serve status`."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from agent.cli.output.terminal import Terminal, send
from agent.cli.serve import options

if TYPE_CHECKING:
    from serving.operate.status import FleetStatus, ServerMetrics


def status(url: options.Url = None, json: options.Json = False) -> None:
    """Show the hit rate, cache use, queue and time to first token, and which setting to change."""
    from agent.cli.output.report import json_line
    from serving.operate.replicas import replicas_behind
    from serving.operate.status import advice, read_fleet, read_metrics

    client, out = options.connect(url), Terminal(sys.stdout)
    replicas = replicas_behind(client, options.state_folder().read())
    fleet = read_fleet(client, replicas) if replicas else None
    found = fleet.total if fleet else read_metrics(client)
    faults = fleet.faults if fleet else []
    suggestions = [*faults, *advice(found)]
    if json:
        facts = {"url": client.root, **asdict(found), "advice": suggestions}
        if fleet:
            facts |= {"router_up": fleet.router_up, "replicas": fleet.replicas}
        send(sys.stdout, json_line(facts))
    else:
        _show_totals(out, "Fleet" if fleet else "Server", client.root, found)
        if fleet:
            _show_replicas(out, fleet)
        if suggestions:
            out.line("\n".join(["", *suggestions]), "yellow")
        else:
            out.line("\nNo setting needs changing.", "dim")
    raise typer.Exit(bool(faults))


def _shown(value: float | None, form: str, otherwise: str = "no figure") -> str:
    return otherwise if value is None else form.format(value)


def _show_totals(out: Terminal, kind: str, url: str, found: "ServerMetrics") -> None:
    first_token = _shown(found.first_token_mean, "{:.2f} s on average")
    if found.first_token_p95:
        first_token += f"; 95% within {found.first_token_p95:g} s"
    rows = {
        kind: f"{url}, {found.requests:,} requests since it started",
        "Hit rate": _shown(found.hit_rate, "{:.0%} of input tokens"),
        "Cache": _shown(found.cache_use, "{:.0%} in use"),
        "State slots": _shown(found.state_use, "{:.0%} in use"),
        "Queue": f"{found.running} running, {found.queued} waiting",
        "First token": first_token,
    }
    for label, text in rows.items():
        out.line(f"{label:<13}{text}")


def _show_replicas(out: Terminal, fleet: "FleetStatus") -> None:
    width = max(len(replica.url) for replica in fleet.replicas) + 4

    def row(name: str, *cells: object) -> str:
        return f"{name:<{width}}" + "".join(f"{cell!s:>9}" for cell in cells)

    out.line(
        "\n" + row("Replica", "Requests", "Hits", "Cache", "Slots", "Running", "Waiting"), "bold"
    )
    for number, replica in enumerate(fleet.replicas):
        name = f"{number:<3}{replica.url}"
        if found := replica.metrics:
            shares = (found.hit_rate, found.cache_use, found.state_use)
            cells = [_shown(share, "{:.0%}", "-") for share in shares]
            out.line(row(name, f"{found.requests:,}", *cells, found.running, found.queued))
        else:
            out.line(row(name, "down"), "red")
