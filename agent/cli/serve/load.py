"""`kimi-agent serve load`."""

import sys
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent.cli.output.terminal import Terminal, print_note, send
from agent.cli.serve import options
from agent.errors import UsageError

if TYPE_CHECKING:
    from serving.operate.client import EndpointClient
    from serving.operate.load.developer import LoadSetup
    from serving.operate.load.summary import LoadRound, Spread

_MOST_DEVELOPERS = 1024
_SHORTEST_CONTEXT = 512
_LOGGED_EVERY_SECONDS = 10


def _number(metavar: str, help: str, least: float = 0) -> Any:
    return typer.Option(metavar=metavar, min=least, max=10**6, callback=options.not_nan, help=help)


def load(
    url: options.Url = None,
    developers: Annotated[
        str, typer.Option(metavar="N,N,...", help="The team's size in each round.")
    ] = "4,8,16,32,64,128",
    seconds: Annotated[float, _number("SECONDS", "The length of a round.", least=1)] = 300,
    length: Annotated[
        str | None,
        typer.Option("--context", metavar="TOKENS", help="Shrink sessions to fit this length."),
    ] = None,
    pauses: Annotated[float, _number("FACTOR", "Multiplies every pause.")] = 1,
    first_token: Annotated[float, _number("SECONDS", "Target: the longest wait for it.")] = 10,
    stall: Annotated[float, _number("SECONDS", "Target: the longest silence in a reply.")] = 5,
    speed: Annotated[float, _number("N", "Target: a stream's fewest tokens a second.")] = 20,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default the first that it lists.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For load.json and load.png.")] = Path(),
    json: options.Json = False,
) -> None:
    """Replay agent traffic with a growing team, and say how many developers the server held.

    Example:
    kimi-agent serve load --developers 8,16,32 --seconds 600
    """
    from agent.cli.output.report import json_line
    from agent.model.endpoint import is_moonshot, is_subscription
    from agent.storage.outputs import OutputFile
    from agent.storage.paths import Home
    from serving.operate.load.plot import plot
    from serving.operate.load.replay import Replay
    from serving.operate.load.summary import Targets, developers_held
    from serving.traffic import AGENT_TRAFFIC

    sizes, context = _sizes(developers), options.tokens(length, "--context") if length else None
    if context is not None and context < _SHORTEST_CONTEXT:
        raise UsageError(f"No session fits {context} tokens. Give --context {_SHORTEST_CONTEXT}.")
    if is_moonshot(url) or is_subscription(url):
        raise UsageError("That service would bill every request. Give your own server's URL.")
    data, picture = (
        OutputFile(Home.locate(), "serve load", out / name, "--out")
        for name in ("load.json", "load.png")
    )
    for file in (data, picture):
        file.check(lambda _: False)
    options.end_like_ctrl_c()
    client, notes = options.connect(url), Terminal(sys.stderr)
    record = options.state_folder().read()
    ours = record if record and record.url == client.root else None
    notes.progress(f"Sending {client.root} the start that all sessions share")
    setup = _setup(client, model, context or (ours.context if ours else None), pauses)
    targets = Targets(first_token=first_token, stall=stall, speed=speed)
    replicas = [replica.url for replica in ours.replicas] if ours else []
    terminal, rounds = notes if json else Terminal(sys.stdout), []
    replay = Replay(setup, targets, _progress(notes), replicas)
    for result in replay.rounds(sizes, seconds):
        rounds.append(result)
        notes.write("")  # This clears the line of progress.
        _show(terminal, result)
        # After every round, so that an interruption loses only the one under way.
        report = {
            "url": client.root,
            "model": setup.model,
            "developers_held": developers_held(rounds),
            "targets": asdict(targets),
            "traffic": asdict(setup.traffic),
            "rounds": [asdict(each) for each in rounds],
        }
        print_note(data.write(json_line(report)))
        print_note(picture.write(plot(rounds, targets, _verdict(rounds))))
    held = developers_held(rounds)
    terminal.line(_verdict(rounds), "green" if held else "red")
    if setup.traffic != AGENT_TRAFFIC:
        terminal.line("The traffic was scaled, so a real team's would differ.", "yellow")
    terminal.line(f"Wrote {data.path} and {picture.path}.", "dim")
    if json:
        send(sys.stdout, json_line(report))
    raise typer.Exit(not held)


def _sizes(text: str) -> list[int]:
    import re

    words = text.replace(" ", "").split(",")
    if not all(re.fullmatch("[0-9]{1,4}", n) and 1 <= int(n) <= _MOST_DEVELOPERS for n in words):
        raise UsageError(
            f"--developers takes numbers from 1 to {_MOST_DEVELOPERS:,}, as in 8,16, not {text!r}."
        )
    return [int(word) for word in words]


def _setup(
    client: "EndpointClient", model: str | None, context: int | None, pauses: float
) -> "LoadSetup":
    from serving.operate.load.developer import LoadSetup
    from serving.traffic import AGENT_TRAFFIC

    listed = client.first_model()
    context = context or int(listed.get("max_model_len") or 2 * AGENT_TRAFFIC.longest_request)
    traffic = replace(
        AGENT_TRAFFIC.within(context * 2 // 3),  # The chat template takes room too.
        tool_seconds=pauses * AGENT_TRAFFIC.tool_seconds,
        developer_seconds=pauses * AGENT_TRAFFIC.developer_seconds,
    )
    return LoadSetup(client, model or str(listed.get("id")), traffic, context)


def _progress(notes: Terminal) -> Callable[[str], None]:
    """Returns what shows progress: on one line of a terminal, and now and then in a log."""
    due = 0.0

    def show(text: str) -> None:
        nonlocal due
        if notes.live or time.monotonic() >= due:
            due = time.monotonic() + _LOGGED_EVERY_SECONDS
            notes.progress(text, transient=True)

    return show


def _verdict(rounds: list["LoadRound"]) -> str:
    from serving.operate.load.summary import developers_held

    held, last = developers_held(rounds), rounds[-1]
    if not held:
        return f"The server did not hold a team of {last.developers}."
    team = "1 developer" if held == 1 else f"{held} developers"
    if last.misses:
        return f"The server held {team}, and not {last.developers}."
    return f"The server held {team}, the most that were tried."


def _show(terminal: Terminal, result: "LoadRound") -> None:
    def spread(values: "Spread | None", form: str) -> str:
        if values is None:
            return "no figure"
        median, p95, worst = map(form.format, (values.median, values.p95, values.worst))
        return f"median {median}, 95% {p95} or better, worst {worst}"

    rows = {
        "First token": spread(result.first_token, "{:.2f} s"),
        "Stall": spread(result.stall, "{:.2f} s"),
        "Tokens/s": spread(result.speed, "{:.1f}")
        + f"; {result.output_tokens_per_second:,.1f} in all",
        "Cached": f"{result.cached_share:.1%} of input; ideally {result.ideal_cached_share:.1%}",
    }
    if result.imbalance is not None:
        counts = ", ".join(f"{load.requests:,}" for load in result.replicas)
        rows["Replicas"] = f"{counts} requests, within {result.imbalance:.0%} of each other"
    heading = f"Team of {result.developers}: {result.requests:,} requests in {result.seconds:.0f} s"
    terminal.line(heading, "bold")
    for label, text in rows.items():
        terminal.line(f"  {label:<13}{text}")
    for miss in result.misses:
        terminal.line(f"  {miss}", "red")
    terminal.line()
