"""Options that several commands share. Values stay text here; `agent.config` checks them."""

from typing import Annotated, Any

import typer

from agent.errors import UsageError


def _option(name: str, metavar: str, panel: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


_MODEL, _SANDBOX, _LIMITS, _SESSION = "Model", "Sandbox", "Limits", "Session"

Model = Annotated[
    str | None,
    _option(
        "--model", "NAME", _MODEL, "kimi-k3.1-pro (default), local, provider/model, or a named one."
    ),
]
BaseUrl = Annotated[
    str | None, _option("--base-url", "URL", _MODEL, "An OpenAI-style server, such as SGLang.")
]
Effort = Annotated[
    str | None, _option("--effort", "LEVEL", _MODEL, "Reasoning: low, high (default) or max.")
]
Transport = Annotated[str | None, _option("--transport", "NAME", _MODEL, "direct or litellm.")]
MaxOutput = Annotated[
    str | None, _option("--max-output", "TOKENS", _MODEL, "The most tokens in one reply.")
]
ContextWindow = Annotated[
    str | None, _option("--context-window", "TOKENS", _MODEL, "The endpoint's window.")
]
Attach = Annotated[
    list[str] | None,
    _option("--attach", "FILE", _MODEL, "A picture, video or document for the prompt."),
]
Pack = Annotated[
    bool | None,
    typer.Option(
        "--pack/--no-pack",
        help="Put the repository into the prompt.",
        rich_help_panel=_MODEL,
        show_default=False,
    ),
]
PackTokens = Annotated[
    str | None,
    _option("--pack-tokens", "TOKENS", _MODEL, "Its budget; by default half the window."),
]
Sandbox = Annotated[
    str | None,
    _option("--sandbox", "KIND", _SANDBOX, "auto (default), docker, podman, bwrap or none."),
]
Image = Annotated[str | None, _option("--image", "NAME", _SANDBOX, "The Docker image to use.")]
Mode = Annotated[
    str | None, _option("--mode", "MODE", _SANDBOX, "ask, auto (default in a sandbox) or plan.")
]
Env = Annotated[
    list[str] | None, _option("--env", "NAME", _SANDBOX, "Pass this variable to commands.")
]
AllowHosts = Annotated[
    list[str] | None,
    _option("--allow-host", "HOST[:PORT]", _SANDBOX, "Let commands reach this host, or @packages."),
]
Setup = Annotated[
    str | None,
    _option("--setup", "CMD", _SANDBOX, "Install dependencies first; `auto` detects how."),
]
Packages = Annotated[
    list[str] | None,
    _option("--package", "NAME", _SANDBOX, "Add this system package to the image."),
]
Mounts = Annotated[
    list[str] | None, _option("--mount", "PATH", _SANDBOX, "Show this path too, read-only.")
]
AddDir = Annotated[
    list[str] | None, _option("--add-dir", "PATH", _SANDBOX, "Work in this folder too.")
]
Worktree = Annotated[
    str | None, _option("--worktree", "NAME", _SANDBOX, "Work in a new git worktree and branch.")
]
InWorktree = Annotated[
    str | None, typer.Option("--worktree", metavar="NAME", help="In that worktree, not here.")
]
Publish = Annotated[
    list[str] | None,
    _option("--publish", "PORT[:HOST_PORT]", _SANDBOX, "Put this port on your loopback."),
]
Connect = Annotated[
    list[str] | None,
    _option("--connect", "[HOST:]PORT", _SANDBOX, "Let commands reach this TCP service."),
]
Trust = Annotated[
    bool,
    typer.Option("--trust", help="Obey all of this project's settings.", rich_help_panel=_SANDBOX),
]
MaxSteps = Annotated[
    str | None, _option("--max-steps", "N", _LIMITS, "Stop after N model replies (default 500).")
]
MaxCost = Annotated[str | None, _option("--max-cost", "USD", _LIMITS, "Stop at this cost.")]
Budget = Annotated[
    str | None, _option("--budget", "USD", _LIMITS, "Cap the whole session, also when resumed.")
]
BudgetTokens = Annotated[
    str | None, _option("--budget-tokens", "N", _LIMITS, "The same, in tokens.")
]
Timeout = Annotated[str | None, _option("--timeout", "SECONDS", _LIMITS, "Stop after this long.")]
Continue = Annotated[
    bool,
    typer.Option(
        "--continue", "-c", help="Go on with this folder's last one.", rich_help_panel=_SESSION
    ),
]
Resume = Annotated[str | None, _option("--resume", "ID", _SESSION, "Go on with that session.")]
Attempts = Annotated[int, typer.Option(metavar="N", min=1, max=100, help="Independent attempts.")]
Smallest = Annotated[
    bool, typer.Option("--smallest", help="Run all attempts, and take the smallest patch.")
]
AllowTestChanges = Annotated[
    bool, typer.Option("--allow-test-changes", help="For a test that is itself wrong.")
]
Protect = Annotated[
    list[str] | None, typer.Option(metavar="PATTERN", help="More files that a fix may not change.")
]
TestTimeout = Annotated[
    int, typer.Option(metavar="SECONDS", min=1, max=10**6, help="For one run of the tests.")
]
Reruns = Annotated[
    int | None,
    typer.Option(metavar="N", min=0, help="Reruns before and after a patch; by default enough."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON event a line.")]


def session_settings(
    model: Model = None,
    base_url: BaseUrl = None,
    effort: Effort = None,
    transport: Transport = None,
    context_window: ContextWindow = None,
    max_output: MaxOutput = None,
    attach: Attach = None,
    pack: Pack = None,
    pack_tokens: PackTokens = None,
    sandbox: Sandbox = None,
    image: Image = None,
    mode: Mode = None,
    env: Env = None,
    allow_hosts: AllowHosts = None,
    setup: Setup = None,
    packages: Packages = None,
    mounts: Mounts = None,
    add_dir: AddDir = None,
    worktree: Worktree = None,
    publish: Publish = None,
    connect: Connect = None,
    max_steps: MaxSteps = None,
    max_cost: MaxCost = None,
    budget: Budget = None,
    budget_tokens: BudgetTokens = None,
    timeout: Timeout = None,
) -> None:
    """Declares the options of every command that runs a session."""


def refuse_added_folders(context: typer.Context) -> None:
    if context.params.get("add_dir"):
        raise UsageError(
            f"`{context.command.name}` makes a patch for one folder, so it takes no --add-dir. "
            "Show another folder read-only with --mount, or use `kimi-agent run`."
        )


def setting_flags(context: typer.Context) -> dict[str, Any]:
    """Returns the options given to this command that are also settings."""
    from agent.config.settings import NAMES

    given = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    return {name: value for name, value in given.items() if name in NAMES}


def refuse_worktree(context: typer.Context, why: str) -> None:
    from agent.errors import UsageError

    if context.params.get("worktree") is not None:
        raise UsageError(f"`{context.info_name}` takes no --worktree, since {why}")
