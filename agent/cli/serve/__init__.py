"""`kimi-agent serve`."""

import typer

from agent.cli.serve import experts, keys, launch, load, plan, probe, render, status, tune

app = typer.Typer(help="Self-host Kimi K3.1 Pro on SGLang.", no_args_is_help=True)
app.add_typer(keys.app, name="keys")
for command in (plan.plan, render.render, launch.up):
    app.command(context_settings={"allow_extra_args": True})(command)
for operation in (launch.restart, launch.down, status.status, load.load):
    app.command()(operation)
for other in (probe.check, probe.warm, experts.experts, tune.tune):
    app.command()(other)
