"""The options of `plan`, which `render` and `up` take too."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent.errors import UsageError

if TYPE_CHECKING:
    from serving.launch.state import ServerFolder
    from serving.operate.client import EndpointClient
    from serving.plan.build import PlanOptions


def _planning(*names: str, metavar: str | None = None, help: str, **more: Any) -> Any:
    return typer.Option(
        *names, metavar=metavar, help=help, rich_help_panel="Plan", show_default=False, **more
    )


Gpu = Annotated[
    str | None, _planning("--gpu", metavar="NAME", help="h100, h200, b200, b300, gb300 or mi355x.")
]
Count = Annotated[
    int | None, _planning("--count", metavar="N", min=1, max=4096, help="GPUs for one replica.")
]
Context = Annotated[
    str,
    _planning(
        "--context", metavar="TOKENS", help="The longest request, such as 1M (default 256k)."
    ),
]
Typical = Annotated[
    str | None,
    _planning("--typical", metavar="TOKENS", help="The mean request, which admission follows."),
]
Workload = Annotated[
    str, _planning("--workload", metavar="KIND", help="agent (default), research or batch.")
]
Weights = Annotated[
    str | None,
    _planning("--weights", metavar="PATH|REPO", help="By default Moonshot's repository."),
]
Revision = Annotated[
    str | None, _planning("--revision", metavar="COMMIT", help="Of the repository.")
]
DraftRevision = Annotated[
    str | None, _planning("--draft-revision", metavar="COMMIT", help="Of the draft model.")
]
Config = Annotated[
    Path | None,
    _planning("--config", metavar="FILE", help="A config.json; by default the weights'."),
]
Size = Annotated[int | None, _planning(metavar="N", min=1, max=4096, help="Fix this size.")]
Speculation = Annotated[bool, _planning(help="Where SGLang has a recipe for it.")]
HiCache = Annotated[bool, _planning(help="Keep evicted prefixes in RAM.")]
Placement = Annotated[
    Path | None, _planning("--placement", metavar="FILE", help="From `serve experts`.")
]
RecordExperts = Annotated[
    bool, _planning("--record-experts", help="Let `serve experts` record routing.")
]
Kernels = Annotated[bool, _planning(help="Use those that `serve tune` enabled.")]
Tuned = Annotated[
    Path | None, _planning("--tuned", metavar="FILE", help="From `serve tune` on another machine.")
]
Python = Annotated[str, typer.Option(metavar="PATH", help="The Python that has SGLang.")]
Image = Annotated[
    str | None, typer.Option(metavar="NAME", help="Run it in a container of this image.")
]
Host = Annotated[
    str, typer.Option(metavar="ADDRESS", help="Any but loopback needs KIMI_SERVE_KEY.")
]
Port = Annotated[int, typer.Option(metavar="N", min=1, max=65535)]
Url = Annotated[
    str | None,
    typer.Argument(help="By default, the server that `serve up` started.", show_default=False),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
DEFAULT_CONTEXT = "256k"


def plan_options(
    gpu: Gpu = None,
    count: Count = None,
    length: Context = DEFAULT_CONTEXT,
    typical: Typical = None,
    workload: Workload = "agent",
    weights: Weights = None,
    revision: Revision = None,
    draft_revision: DraftRevision = None,
    config: Config = None,
    tp: Size = None,
    pp: Size = None,
    ep: Size = None,
    dp: Size = None,
    dcp: Size = None,
    speculation: Speculation = True,
    hicache: HiCache = True,
    placement: Placement = None,
    record_experts: RecordExperts = False,
    kernels: Kernels = True,
    tuned: Tuned = None,
) -> None:
    """Declares the options that `read_plan_options` reads."""


def tokens(text: str, option: str) -> int:
    """Parses a number of tokens. k and M are powers of two, as context lengths are."""
    import re

    found = re.fullmatch(r"([0-9]{1,9})([km]?)", re.sub("[,_ ]", "", text).lower())
    if not found:
        raise UsageError(
            f"{option} takes a number of tokens, such as 131072, 128k or 1M, not {text!r}."
        )
    return int(found[1]) * {"": 1, "k": 2**10, "m": 2**20}[found[2]]


def not_nan(value: float | None) -> float | None:
    """Refuses nan, which would pass every check of a range."""
    if value is not None and math.isnan(value):
        raise typer.BadParameter("nan is not a number.")
    return value


def read_plan_options(context: typer.Context) -> "PlanOptions":
    from serving.plan.build import PlanOptions

    given = context.params
    if given["gpu"] is None or given["count"] is None:
        raise UsageError("Name the hardware, as in --gpu h200 --count 16.")
    return PlanOptions(
        gpu=given["gpu"],
        count=given["count"],
        context=tokens(given["length"], "--context"),
        typical=tokens(given["typical"], "--typical") if given["typical"] else None,
        workload=given["workload"],
        weights=given["weights"],
        revision=given["revision"],
        draft_revision=given["draft_revision"],
        config=_path(given["config"]),
        sizes={name: given[name] for name in ("tp", "pp", "ep", "dp", "dcp") if given[name]},
        speculation=given["speculation"],
        hicache=given["hicache"],
        placement=_path(given["placement"]),
        record_experts=given["record_experts"],
        extra=tuple(context.args),
        kernels=given["kernels"],
        tuning_file=tuning_file(context),
    )


def tuning_file(context: typer.Context) -> Path | None:
    given = context.params
    if not given["kernels"]:
        return None
    return state_folder().tuning_in_use(_path(given["tuned"]), dev=bool(given.get("dev")))


def _path(text: str | None) -> Path | None:
    return Path(text) if text else None


def end_like_ctrl_c() -> None:
    """Makes every signal to end raise KeyboardInterrupt, so that each runs the same clean-up."""
    import signal

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def state_folder() -> "ServerFolder":
    from agent.storage.paths import Home
    from serving.launch.state import ServerFolder

    return ServerFolder(Home.locate().state / "serve")


def connect(url: str | None) -> "EndpointClient":
    """Makes a client with the right key, by default for the server that `serve up` started."""
    import os

    from agent.config.credentials import check_key, saved_key
    from agent.config.proxies import tolerate_proxy_variables
    from agent.storage.paths import Home
    from serving.launch.entry import KEY_VARIABLE
    from serving.operate.client import EndpointClient

    tolerate_proxy_variables()
    record = state_folder().read()
    if not url:
        if record is None:
            raise UsageError(
                "No server was started here. Give its URL, or run `kimi-agent serve up`."
            )
        url = record.url
    root = EndpointClient(url).root
    if record and root in (part.url for part in record.parts):
        return EndpointClient(url, record.key)
    for name in (KEY_VARIABLE, "KIMI_AGENT_API_KEY"):
        if key := check_key(os.environ.get(name, ""), name):
            return EndpointClient(url, key)
    return EndpointClient(url, saved_key(Home.locate(), url))
