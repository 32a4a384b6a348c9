"""`kimi-agent serve up`, `restart` and `down`."""

import os
import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.groups import takes
from agent.cli.output.terminal import Terminal
from agent.cli.serve import options
from agent.errors import UsageError

if TYPE_CHECKING:
    from serving.launch.state import ServerFolder, ServerRecord

_SETTINGS = ("base_url", "model", "context_window", "transport")
_Timeout = Annotated[
    float, typer.Option(metavar="SECONDS", min=1, callback=options.not_nan, help="To wait for it.")
]


@takes(options.plan_options)
def up(
    context: typer.Context,
    dev: Annotated[
        str | None,
        typer.Option(
            metavar="smollm2|tiny-k3.1", help="A small model on the CPU; installs SGLang once."
        ),
    ] = None,
    python: options.Python = "python3",
    image: options.Image = None,
    node_rank: Annotated[int, typer.Option(metavar="N", min=0, help="Which node this is.")] = 0,
    head: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="The first node, when there are several.")
    ] = None,
    replicas: Annotated[
        int, typer.Option(metavar="N", min=1, help="Start N on this machine, behind a router.")
    ] = 1,
    router_python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="A Python that has smg; by default it is installed."),
    ] = None,
    timeout: _Timeout = 7200,
    preflight: Annotated[
        bool, typer.Option(help="Stop at problems that are found beforehand.")
    ] = True,
    gpu: options.Gpu = None,
    count: options.Count = None,
    tp: options.Size = None,
    ep: options.Size = None,
    placement: options.Placement = None,
    record_experts: options.RecordExperts = False,
    host: options.Host = "127.0.0.1",
    port: options.Port = 30000,
) -> None:
    """Start SGLang here, and make it kimi-agent's endpoint. Arguments after -- go to SGLang.

    Example:
    kimi-agent serve up --gpu b300 --count 8 --python /opt/sglang/bin/python
    """
    from agent.config.credentials import check_key
    from agent.config.files import read_user_file
    from agent.storage.paths import Home
    from serving.launch import fleet, prepare, server
    from serving.launch.entry import KEY_VARIABLE, is_loopback
    from serving.plan.build import build_pinned_plan

    key = check_key(os.environ.get(KEY_VARIABLE, ""), KEY_VARIABLE) or None
    if not (key or is_loopback(host)):
        raise UsageError(
            f"Listening on {host} needs a key. Set {KEY_VARIABLE}, or leave out --host."
        )
    if dev and (gpu or count):
        raise UsageError("--dev runs on the CPU. Leave out --gpu and --count, or --dev.")
    options.end_like_ctrl_c()
    home, folder, notes = Home.locate(), options.state_folder(), Terminal(sys.stderr)
    read_user_file(home.settings_file)  # It is written afterwards, so it must not be broken.
    launch_options = prepare.LaunchOptions(
        host=host, port=port, key=key, python=python, image=image, replicas=replicas
    )
    with server.exclusively(folder):
        gpus = 0
        if dev:
            dev_options = prepare.DevOptions(
                model=dev,
                tp=tp or 1,
                ep=ep or 1,
                placement=placement,
                record_experts=record_experts,
                extra=tuple(context.args),
                tuning_file=options.tuning_file(context),
            )
            launch, problems = prepare.on_the_cpu(
                dev_options, launch_options, home.cache, folder, notes.line
            )
        else:
            plan = build_pinned_plan(options.read_plan_options(context))
            launch, problems = prepare.on_gpus(plan, launch_options, node_rank, head, folder)
            gpus = plan.gpus_per_node
        if problems and preflight:
            listed = "".join(f"\n- {problem}" for problem in problems)
            raise UsageError(f"Not started:{listed}\n--no-preflight starts it anyway.")
        for problem in problems:
            notes.line(f"warning: {problem}", "yellow")
        progress = partial(notes.line, style="dim")
        if replicas > 1:
            router = router_python or str(fleet.install_router(home.cache / "router", progress))
            progress(f"Starting {replicas} replicas and a router. Their logs are in {folder.path}.")
            spec = fleet.FleetSpec(launch, replicas=replicas, gpus=gpus, router_python=router)
            record = fleet.start(spec, folder, progress, timeout)
        else:
            progress(f"Starting SGLang. Its log is {folder.log}.")
            record = server.start(launch, folder, progress, timeout)
        if node_rank:
            Terminal(sys.stdout).line(f"Node {node_rank} is up. Requests go to {head}.", "green")
            return
        _point_the_agent_at(record, folder)
    Terminal(sys.stdout).line(
        f"{record.model} is up at {record.url}, and kimi-agent now uses it.", "green"
    )


def restart(
    replica: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Only this one. They count from 0.")
    ] = None,
    router: Annotated[bool, typer.Option("--router", help="Only the router.")] = False,
    drain: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", min=0, callback=options.not_nan, help="For requests to finish."
        ),
    ] = 300,
    timeout: _Timeout = 7200,
) -> None:
    """Restart a fleet's replicas one at a time, while the others serve.

    Example:
    kimi-agent serve restart --replica 1
    """
    from serving.launch import fleet, server

    if router and replica is not None:
        raise UsageError("Give --router or --replica, not both.")
    options.end_like_ctrl_c()
    folder, progress = options.state_folder(), partial(Terminal(sys.stderr).line, style="dim")
    with server.locked(folder):
        if router:
            fleet.restart_router(folder, progress, timeout)
            done = "Restarted the router."
        else:
            fleet.restart(folder, progress, only=replica, drain=drain, timeout=timeout)
            done = "Restarted. `kimi-agent serve warm` fills the emptied caches again."
    Terminal(sys.stdout).line(done, "green")


def down(
    forget: Annotated[
        bool, typer.Option("--forget", help="Also give kimi-agent its earlier endpoint back.")
    ] = False,
) -> None:
    """Stop the server or fleet that `serve up` started, with all its processes."""
    from agent.config.credentials import save_key
    from agent.config.files import read_user_file, update_user_file
    from agent.storage.paths import Home
    from serving.launch.processes import stop

    home, folder, out = Home.locate(), options.state_folder(), Terminal(sys.stdout)
    record = folder.read()
    out.line("Stopped the server." if record and stop(*record.parts) else "No server is running.")
    current = read_user_file(home.settings_file).get("base_url")
    in_use = record and current and current.value == f"{record.url}/v1"
    if record and forget:
        if in_use:
            update_user_file(
                home.settings_file, {n: record.replaced_settings.get(n) for n in _SETTINGS}
            )
            out.line("kimi-agent has its earlier endpoint back.")
        if record.key:
            save_key(home, record.url, None)
        folder.forget()
    elif in_use:
        out.line("kimi-agent still uses only that server. `serve down --forget` ends that.", "dim")


def _point_the_agent_at(record: "ServerRecord", folder: "ServerFolder") -> None:
    from agent.config.credentials import save_key
    from agent.config.files import read_user_file, update_user_file
    from agent.storage.paths import Home

    home = Home.locate()
    if not record.replaced_settings:
        own = read_user_file(home.settings_file)
        record.replaced_settings = {
            name: own[name].value if name in own else None for name in _SETTINGS
        }
        folder.write(record)
    if record.key:
        save_key(home, record.url, record.key)
    values = (f"{record.url}/v1", record.model, record.context, None)
    update_user_file(home.settings_file, dict(zip(_SETTINGS, values, strict=True)))
    variables = [f"KIMI_AGENT_{name.upper()}" for name in _SETTINGS]
    if overriding := [variable for variable in variables if os.environ.get(variable)]:
        Terminal(sys.stderr).line(
            f"warning: Unset {', '.join(overriding)}, which wins over that.", "yellow"
        )
