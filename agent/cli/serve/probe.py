"""`kimi-agent serve check` and `warm`."""

import sys
from dataclasses import asdict
from typing import Annotated, Any

import typer

from agent.cli import options as agent_options
from agent.cli.output.terminal import Terminal, send
from agent.cli.serve import options
from agent.errors import UsageError


def check(
    url: options.Url = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default the first that it lists.")
    ] = None,
    depth: Annotated[
        str, typer.Option(metavar="TOKENS", help="How far back recall is tried.")
    ] = "4k",
    max_output: Annotated[
        int, typer.Option(metavar="TOKENS", min=1, help="For each reply.")
    ] = 4096,
    speed: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=0,
            max=1024,
            help="Also time N requests at once, each of --depth tokens.",
        ),
    ] = 0,
    json: options.Json = False,
) -> None:
    """Check that an endpoint behaves as the agent needs, and name the flag for each failure.

    Example:
    kimi-agent serve check http://localhost:30000/v1 --depth 32k
    """
    from agent.cli.output.report import json_line
    from serving.operate.check import EndpointChecker

    tokens, out, findings = options.tokens(depth, "--depth"), Terminal(sys.stdout), []
    if not 1 <= tokens <= 2**20:
        raise UsageError(f"--depth takes 1 to 1M tokens, not {tokens:,}.")
    checker = EndpointChecker(options.connect(url), model, max_output)
    for finding in checker.run(tokens):
        findings.append(finding)
        if not json:
            verdict = "ok" if finding.passed else "FAIL"
            out.line(
                f"{verdict:<6}{finding.name:<15}{finding.detail}",
                "green" if finding.passed else "red",
            )
            if finding.remedy:
                out.write(f"{'':<21}{finding.remedy}\n")
    passed = all(finding.passed for finding in findings)
    timed = checker.speed(speed, tokens) if speed else None
    if json:
        send(
            sys.stdout,
            json_line(
                {"passed": passed, "model": checker.model, "checks": findings, "speed": timed}
            ),
        )
    elif timed:
        out.line(
            f"{timed.concurrency} at once, of {timed.prompt_tokens:,} uncached tokens each: "
            f"{timed.output_tokens_per_second:,.1f} output tokens a second in all; "
            f"first token after a median of {timed.first_token_seconds:.2f} s."
        )
    raise typer.Exit(not passed)


def warm(
    context: typer.Context,
    url: Annotated[
        str | None, typer.Argument(help="By default, kimi-agent's endpoint.", show_default=False)
    ] = None,
    model: agent_options.Model = None,
    effort: agent_options.Effort = None,
    context_window: agent_options.ContextWindow = None,
    pack: agent_options.Pack = None,
    pack_tokens: agent_options.PackTokens = None,
    trust: agent_options.Trust = False,
    json: options.Json = False,
) -> None:
    """Cache what every session in this folder begins with, so that first requests hit too.

    Example:
    kimi-agent serve warm --pack
    """
    from agent.cli.interruption import run_interruptibly
    from agent.cli.output.report import json_line
    from serving.operate.replicas import replicas_behind
    from serving.operate.warm import warm as warm_server
    from serving.operate.warm import warm_replicas

    flags = agent_options.setting_flags(context) | {"base_url": url, "transport": "direct"}
    base_url, body = run_interruptibly(shared_request(flags, trust))
    client, out = options.connect(base_url), Terminal(sys.stdout)
    if replicas := replicas_behind(client, options.state_folder().read()):
        each, failures = warm_replicas(replicas, body)
    else:
        each, failures = {client.root: warm_server(client, body)}, {}
    if json:
        worst = min(each.values(), key=lambda warmed: warmed.cached_tokens)
        fleet = {"replicas": each, "failures": failures} if replicas else {}
        send(sys.stdout, json_line(asdict(worst) | fleet))
    else:
        for root, warmed in each.items():
            text = f"{root}: " if replicas else ""
            text += (
                f"A new question now reuses {warmed.cached_tokens:,} of the "
                f"{warmed.prefix_tokens:,} shared tokens."
            )
            if not warmed.hits:
                text += f" It should be {warmed.reusable_tokens:,}: see `kimi-agent serve status`."
            out.line(text, "green" if warmed.hits else "red")
        for root, failure in failures.items():
            out.line(f"{root} was not warmed. {failure}", "red")
    raise typer.Exit(bool(failures) or not all(warmed.hits for warmed in each.values()))


async def shared_request(flags: dict[str, Any], trust: bool) -> tuple[str, dict[str, Any]]:
    """Returns the endpoint and a session's first request, without its messages from the user."""
    from contextlib import AsyncExitStack

    from agent.config.layers import load_settings
    from agent.context.header import HeaderBuilder
    from agent.context.masking import masker_for
    from agent.context.request import build_request
    from agent.core.rules import secret_patterns
    from agent.model.connect import connect_model
    from agent.model.endpoint import is_local, is_moonshot
    from agent.storage.paths import Home, current_workspace

    home, workspace = Home.locate(), current_workspace()
    settings = load_settings(home, workspace, flags, trust=trust).settings
    if not settings.base_url or is_moonshot(settings.base_url) or is_local(settings.model_id):
        raise UsageError(
            "Only your own SGLang can be warmed. Run `kimi-agent serve up`, or give its URL."
        )
    async with AsyncExitStack() as cleanup:
        model = await connect_model(settings, home, print, cleanup)
        builder = HeaderBuilder(
            workspace=workspace,
            home=home,
            settings=settings,
            profile=model.profile,
            masker=masker_for(workspace, home, settings),
            secrets=secret_patterns(settings, workspace),
        )
        builder.masker.look()
        header = await builder.build("warm", lambda _: None)
        request = model.as_sent(build_request(header, []))
    return settings.base_url, {"model": model.endpoint.model, **request.fields()}
