"""`kimi-agent serve plan`."""

import shlex
import sys
import textwrap
from typing import Annotated, Any

import typer

from agent.cli.groups import takes
from agent.cli.output.terminal import Style, Terminal, send
from agent.cli.serve import options
from agent.errors import UsageError
from agent.text.wording import count as counted

_BAR_WIDTH = 60
_LAYOUTS_SHOWN = 6
_PARTS: dict[str, tuple[str, str, Style]] = {
    "weights": ("█", "weights", "cyan"),
    "cache": ("▓", "DSA cache", "green"),
    "state": ("▒", "KDA state", "yellow"),
    "reserved": ("░", "activations and graphs", "dim"),
}


def _dollars(help: str) -> Any:
    return typer.Option(metavar="USD", min=0, max=1e9, callback=options.not_nan, help=help)


@takes(options.plan_options)
def plan(
    context: typer.Context,
    host: options.Host = "127.0.0.1",
    port: options.Port = 30000,
    developers: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=10**6, help="Size replicas and costs for a team."),
    ] = None,
    gpu_price: Annotated[
        float | None, _dollars("Of one GPU for an hour; by default an assumed rent.")
    ] = None,
    hourly_cost: Annotated[float | None, _dollars("The same, for all GPUs of a replica.")] = None,
    json: options.Json = False,
) -> None:
    """Choose SGLang's settings for these GPUs. Arguments after -- go to SGLang.

    Example:
    kimi-agent serve plan --gpu b300 --count 8 --developers 50
    """
    from agent.cli.output.report import json_line
    from serving.plan.build import build_plan
    from serving.plan.summary import summarise
    from serving.plan.team import size_team

    if gpu_price is not None and hourly_cost is not None:
        raise UsageError("--gpu-price and --hourly-cost both give the price. Leave one out.")
    chosen = build_plan(options.read_plan_options(context))
    if gpu_price is not None:
        hourly_cost = gpu_price * chosen.inputs.count
    team = size_team(chosen, developers, hourly_cost) if developers and chosen.fits else None
    summary = summarise(chosen, hourly_cost, host, port, team)
    if json:
        send(sys.stdout, json_line(summary))
    else:
        _show(summary, host)
    raise typer.Exit(0 if summary["fits"] else 1)


def _show(summary: dict[str, Any], host: str) -> None:
    from serving.launch.entry import is_loopback
    from serving.plan.upstream import MEANINGS

    out = Terminal(sys.stdout)
    out.line(textwrap.fill(summary["reason"], 80), "green" if summary["fits"] else "red")
    out.line(f"\nMemory on each GPU, estimated from {summary['config']}", "bold")
    _show_memory(out, summary)
    if not summary["fits"]:
        return
    _show_layouts(out, summary["layouts"])
    if better := summary["better_count"]:
        replicas = summary["count"] // better
        out.line(f"  These GPUs score more as {replicas} replicas of --count {better}.", "yellow")
    out.line(
        f"\nChoices for {summary['workload']} work on {counted(summary['nodes'], 'node')}", "bold"
    )
    for choice in summary["choices"]:
        lead = f"  {choice['topic']:<14}{choice['value']}"
        lead = f"{lead:<33} " if len(lead) < 34 else f"{lead}  "
        out.line(
            textwrap.fill(choice["reason"], 100, initial_indent=lead, subsequent_indent=" " * 34)
        )
    verified = summary["upstream"] == "verified"
    out.line(f"\n{MEANINGS[summary['upstream']]}.", "plain" if verified else "yellow")
    listed = [row for row in summary["layouts"] if row["upstream"] != "none"]
    if listed and summary["upstream"] == "none":
        sizes = "--tp {tp} --dp {dp} --dcp {dcp}".format(**listed[0]["layout"])
        admitted = listed[0]["max_running_requests"]
        out.line(f"The best that it lists is {sizes}, which admits {admitted}.", "yellow")
    if summary["team"]:
        _show_team(out, summary["team"], f"{summary['count']} x {summary['gpu'].upper()}")
    if even := summary["break_even"]:
        out.line(
            f"\nA replica beats the hosted price above an estimated "
            f"{even['output_tokens_per_second']:,.0f} output tokens a second,\n"
            f"round the clock ({even['tokens_per_second']:,} with their input)."
        )
    out.line("\nFor the first node" if summary["nodes"] > 1 else "\nCommand", "bold")
    lines = [f"{name}={shlex.quote(value)}" for name, value in summary["env"].items()]
    lines.append("sglang serve")
    for word in summary["argv"]:
        if word.startswith("--"):
            lines.append(f"  {shlex.quote(word)}")
        else:
            lines[-1] += f" {shlex.quote(word)}"
    out.line(" \\\n".join(lines))
    if not is_loopback(host):
        out.line(
            f"\nThat listens on {host} with no key. `serve up` and `render` add one.", "yellow"
        )


def _show_layouts(out: Terminal, layouts: list[dict[str, Any]]) -> None:
    out.line("\nLayouts that fit, by estimated score: typical requests times their pace", "bold")
    out.line("  TP  PP  EP  DP  DCP  typical  longest  pace  score", "dim")
    for place, row in enumerate(layouts[:_LAYOUTS_SHOWN]):
        sizes = "{tp:>4}{pp:>4}{ep:>4}{dp:>4}{dcp:>5}".format(**row["layout"])
        requests = f"{row['max_running_requests']:>9}{row['full_context_requests']:>9}"
        line = f"{sizes}{requests}{row['pace']:>6.2f}{row['score']:>7.0f}  {row['reason']}"
        out.line(line, "plain" if place else "green")
    if len(layouts) > _LAYOUTS_SHOWN:
        out.line(f"  --json lists all {len(layouts)}.", "dim")


def _show_team(out: Terminal, team: dict[str, Any], setup: str) -> None:
    from serving.plan.team import WORKING_HOURS
    from serving.plan.workloads import STREAM_TOKENS_PER_SECOND
    from serving.traffic import AgentTraffic

    traffic, limits = AgentTraffic(**team["traffic"]), team["limits"]
    allowed = ", ".join(f"{name} {limits[name]:,}" for name in sorted(limits, key=limits.get))
    full = team["replicas"] * team["developers_per_replica"]
    replicas = f"{team['replicas']:,} of {setup}"
    if team["replicas"] > 1:
        replicas += f"; give `serve render` --replicas {team['replicas']}"
    else:
        replicas += "; with no second one, a restart stops everyone"
    own = f"${team['cost_per_developer']:,.0f} a developer a month"
    if full > team["developers"]:
        own += f", or ${team['cost_per_developer_when_full']:,.0f} with {full:,} developers"
    rows = {
        "replicas": replicas,
        "each holds": f"{counted(team['developers_per_replica'], 'developer')} (limits: {allowed})",
        "self-hosted": own,
        "hosted API": f"${team['hosted_cost_per_developer']:,.0f} a developer a month",
        "GPUs": f"${team['cost']:,.0f} a month at ${team['gpu_price']:,.2f} a GPU-hour "
        "(--gpu-price), round the clock, without staff",
        "assumed": f"Everyone runs one agent at the same time, {WORKING_HOURS} hours a month. A "
        f"prompt has {traffic.typical_prompt:,} tokens, {traffic.cached_share:.0%} of them cached, "
        f"and a reply {traffic.reply_tokens:,}. Pauses average {traffic.mean_pause:.0f} s. "
        f"A stream makes {STREAM_TOKENS_PER_SECOND} tokens a second, and prefill reads "
        f"{team['prefill_tokens_per_second']:,}. `serve load` measures what a real server holds.",
    }
    out.line(f"\nEstimates for {counted(team['developers'], 'developer')}", "bold")
    for topic, text in rows.items():
        lead = f"  {topic:<14}"
        out.line(textwrap.fill(text, 100, initial_indent=lead, subsequent_indent=" " * len(lead)))


def _show_memory(out: Terminal, summary: dict[str, Any]) -> None:
    memory, held = summary["memory"], {}
    if summary["fits"]:
        held["cache"] = f"; the replica holds {summary['cache_tokens']:,} tokens"
        held["state"] = f"; the replica holds {summary['state_slots']:,} slots"
    needed = sum(memory[name] for name in _PARTS)
    scale = _BAR_WIDTH / max(needed, memory["total"])
    out.write("  ")
    for name, (mark, _, style) in _PARTS.items():
        width = max(1, round(memory[name] * scale)) if memory[name] > 0 else 0
        out.write(mark * width, style)
    out.write(f"  {needed / 1e9:,.0f} of {memory['total'] / 1e9:.0f} GB\n")
    for name, (mark, label, style) in _PARTS.items():
        out.line(f"  {mark} {memory[name] / 1e9:>7,.1f} GB  {label}{held.get(name, '')}", style)
