"""`kimi-agent serve experts`."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.output.terminal import Terminal, print_note, send
from agent.cli.serve import options
from agent.errors import UsageError

if TYPE_CHECKING:
    from serving.experts.proposal import ExpertSetup

_BAR_WIDTH = 24


def experts(
    url: options.Url = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The placement to write.")] = Path(
        "placement.json"
    ),
    seconds: Annotated[
        float,
        typer.Option(
            metavar="N",
            min=0,
            max=10**6,
            callback=options.not_nan,
            help="To record for; Ctrl-C ends it early.",
        ),
    ] = 300,
    recording: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="A recording made before.")
    ] = None,
    dumps: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the server writes recordings.")
    ] = None,
    ep: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="By default the server's.")
    ] = None,
    current: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The placement in use; by default the server's."),
    ] = None,
    redundant: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, help="Spare slots a layer for replicas; by default as now."
        ),
    ] = None,
    json: options.Json = False,
) -> None:
    """Record which experts are used, and write a placement that evens the GPUs' load.

    Example:
    kimi-agent serve experts --seconds 600 --redundant 32
    """
    from agent.cli.output.report import json_line
    from agent.storage.outputs import OutputFile
    from agent.storage.paths import Home
    from serving.experts import files, placement
    from serving.experts.proposal import ExpertSetup, propose_placement

    files.check_name(out)
    output = OutputFile(Home.locate(), "serve experts", out, "--out")
    output.check(files.is_our_placement)
    if recording is None:
        recording, setup = _record(url, seconds, dumps, out)
        setup = replace(setup, ep=ep or setup.ep, placement=current or setup.placement)
    elif ep is None:
        raise UsageError("With --from, say over how many GPUs the experts lie: --ep N.")
    else:
        setup = ExpertSetup(ep, current)
    proposal = propose_placement(recording, setup, redundant)
    loads, old, new, ep = proposal.loads, proposal.old, proposal.new, setup.ep
    print_note(output.write(files.encode_placement(new)))
    before, after = (placement.balance(loads, table, ep) for table in (old, new))
    moved = placement.moves(old, new, ep)
    if json:
        facts = {"balance_before": float(before.mean()), "balance_after": float(after.mean())}
        facts |= {"moves": moved, "slots": int(new.size), "redundant": proposal.redundant, "ep": ep}
        send(sys.stdout, json_line(facts | {"placement": str(out), "recording": str(recording)}))
        return
    terminal = Terminal(sys.stdout)
    worst = [layer for layer, load in enumerate(loads) if load.any()][before.argmin()]
    sides = [placement.gpu_loads(loads, table, ep)[worst] for table in (old, new)]
    terminal.line(
        f"Load in layer {worst}, the least even\n{'GPU':<5}{'now':<{_BAR_WIDTH + 8}}planned", "bold"
    )
    for gpu in range(ep):
        bars = (
            f"{'█' * round(_BAR_WIDTH * s[gpu] / sides[0].max()):<{_BAR_WIDTH}} "
            f"{s[gpu] / s.mean():>4.0%}"
            for s in sides
        )
        terminal.line(f"{gpu:<5}{'   '.join(bars)}")
    terminal.line(
        f"\nBalance (mean load over the busiest GPU's), on this recording: {before.mean():.3f} "
        f"now, {after.mean():.3f} planned.\n{moved:,} of {new.size:,} slots change. "
        f"Wrote {out}; restart the server with --placement to use it.\n"
        "It speeds up prefill, not decoding."
    )


def _record(
    url: str | None, seconds: float, dumps: Path | None, out: Path
) -> tuple[Path, "ExpertSetup"]:
    """Records a server's routing. Returns the recording, and how the server's experts lie."""
    from serving.launch.entry import ADMIN_KEY_VARIABLE
    from serving.operate.client import EndpointClient
    from serving.operate.record import read_expert_setup, record

    folder = options.state_folder()
    started = folder.read()
    if started and started.replicas and not url:  # Each replica sees the same kind of work.
        url = started.replicas[0].url
    client = options.connect(url)
    setup = read_expert_setup(client)
    ours = started if started and client.root in (part.url for part in started.parts) else None
    if not (dumps or ours):
        raise UsageError(
            "Say where this server writes its recordings, as seen from here: --dumps DIR."
        )
    if setup.placement and setup.placement.resolve() == out.resolve():
        raise UsageError(f"{out} says how the running server's experts lie. Choose another --out.")
    options.end_like_ctrl_c()
    Terminal(sys.stderr).line(
        f"Recording for {seconds:g} s. Send it typical work meanwhile.", "dim"
    )
    admin = EndpointClient(
        client.root, ours.admin_key if ours else os.environ.get(ADMIN_KEY_VARIABLE)
    )
    recording = record(admin, seconds, dumps or folder.dumps)
    Terminal(sys.stderr).line(f"Recorded {recording}.", "dim")
    return recording, setup
