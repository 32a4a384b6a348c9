"""Every setting, its default, and the check of one value."""

import contextlib
import difflib
import math
import re
import tomllib
from typing import Annotated, Any, Literal, get_args, get_type_hints
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta

from agent.config.hosts import PACKAGES, Host
from agent.config.ports import PublishedPort, TcpService
from agent.errors import UsageError
from agent.text.wording import shorten

FORMAT_VERSION = 1
AUTO = "auto"
"""The value of `setup` that detects the project, and installs what it needs."""

Effort = Literal["low", "high", "max"]
Transport = Literal["direct", "litellm"]
SandboxKind = Literal["auto", "docker", "podman", "bwrap", "none"]
Mode = Literal["ask", "auto", "plan"]

_Name = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\ud800-\udfff]+\Z")]
_Variable = Annotated[str, Meta(pattern=r"\A[A-Za-z_][A-Za-z0-9_]*\Z")]
_Command = Annotated[str, Meta(pattern=r"\A[^\x00\ud800-\udfff]+\Z")]
_Package = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9_.+:=-]{0,127}\Z")]
_Pattern = Annotated[str, Meta(pattern=r"\A[^!#\x00-\x1f][^\x00-\x1f]*\Z")]
_TOOL = (
    "shell|job|read|write|edit|search|git|fetch|web_search|task|plan|ask|skill|setup|access"
    "|blender(_(inspect|look|api|file))?|godot|browser|mcp(__[A-Za-z0-9_-]+)?"
)
_Rule = Annotated[str, Meta(pattern=rf"\A({_TOOL})(\([^!].*\))?\Z")]
_Gpus = (
    Annotated[int, Meta(ge=1, le=999)]
    | Annotated[str, Meta(pattern=r"(?a)\A(all|[1-9]\d{0,2}|device=[\w:-]+(,[\w:-]+)*)\Z")]
)
_Positive = Annotated[float, Meta(gt=0, le=1e9)]
_Dollars = Annotated[float, Meta(ge=0, le=1e9)]


def _expects(description: str) -> Meta:
    return Meta(description=description)


_SECONDS = _expects("a number of seconds above 0")
_PRICE = _expects("dollars per million tokens, such as 0.2")
_RULES = _expects('rules such as "shell(pytest *)" or "edit(src/**)"')
_VARIABLES = _expects("names of environment variables, without their values")
_PATTERNS = _expects("patterns as in .gitignore, without !")
_MEBIBYTES = _expects("whole MiB, 1 or more")
_IMAGE = _expects("a Docker image's name")


class Hook(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    event: Literal["before_tool", "after_tool", "turn_end", "waiting", "stopped"]
    command: _Command
    tools: tuple[_Name, ...] = ("*",)
    timeout: Annotated[float, Meta(gt=0, le=86400)] = 60.0
    host: bool = False
    from_project: bool = False


_Window = Annotated[int, Meta(ge=1024, le=2**40)]
_OutputCap = Annotated[int, Meta(ge=1, le=2**40)]


class NamedModel(msgspec.Struct, frozen=True, omit_defaults=True):
    model: str | None = None
    """The name that the endpoint knows it by. By default, the table's."""
    base_url: str | None = None
    transport: Transport | None = None
    key_env: str | None = None
    context_window: int | None = None
    max_output: int | None = None
    price_input: float | None = None
    price_cached: float | None = None
    price_output: float | None = None

    @property
    def has_endpoint(self) -> bool:
        """Otherwise the model is at the endpoint that is in use, and takes that one's key."""
        return bool(self.base_url) or "/" in (self.model or "")


class Settings(msgspec.Struct, frozen=True):
    model: Annotated[_Name, _expects("a model's name")] = "kimi-k3.1-pro"
    base_url: Annotated[_Name | None, _expects("a URL such as http://localhost:30000/v1")] = None
    effort: Annotated[Effort, _expects("low, high or max")] = "high"
    transport: Annotated[Transport | None, _expects("direct or litellm")] = None
    context_window: Annotated[_Window | None, _expects("a number of tokens, 1024 or more")] = None
    max_output: Annotated[_OutputCap | None, _expects("a number of tokens, 1 or more")] = None
    models: Annotated[dict[str, NamedModel], _expects("[models.NAME] tables in a file")] = {}
    subagent_model: Annotated[_Name | None, _expects("a model's name")] = None
    attach: Annotated[tuple[_Name, ...], _expects("a list of files")] = ()
    pack: Annotated[bool, _expects("true or false")] = False
    pack_tokens: Annotated[
        Annotated[int, Meta(ge=256)] | None, _expects("a number of tokens, 256 or more")
    ] = None
    cache_ttl: Annotated[Literal["auto", "5m", "1h"], _expects("auto, 5m or 1h")] = "auto"
    price_input: Annotated[_Dollars | None, _PRICE] = None
    price_cached: Annotated[_Dollars | None, _PRICE] = None
    price_output: Annotated[_Dollars | None, _PRICE] = None
    first_token_timeout: Annotated[_Positive, _SECONDS] = 600.0
    stream_idle_timeout: Annotated[_Positive | None, _SECONDS] = None
    max_retries: Annotated[
        Annotated[int, Meta(ge=0, le=100)] | None, _expects("a whole number from 0 to 100")
    ] = None
    retry_delay: Annotated[_Positive, _SECONDS] = 0.5
    retry_timeout: Annotated[_Positive, _SECONDS] = 600.0
    sandbox: Annotated[SandboxKind, _expects("auto, docker, podman, bwrap or none")] = "auto"
    image: Annotated[_Name | None, _IMAGE] = None
    base_image: Annotated[_Name | None, _IMAGE] = None
    memory_mb: Annotated[int, Meta(ge=64, le=2**30), _expects("whole MiB, 64 or more")] = 4096
    max_processes: Annotated[int, Meta(ge=16, le=2**22), _expects("a whole number, 16 or more")] = (
        1024
    )
    env: Annotated[tuple[_Variable, ...], _VARIABLES] = ()
    keep_processes: Annotated[bool, _expects("true or false")] = False
    dockerfile: Annotated[_Name | None, _expects("a path inside the workspace")] = None
    setup: Annotated[_Command | None, _expects("auto, or a shell command")] = None
    setup_env: Annotated[tuple[_Variable, ...], _VARIABLES] = ()
    packages: Annotated[
        tuple[_Package, ...], _expects("names of system packages, as libpq-dev")
    ] = ()
    mounts: Annotated[tuple[_Name, ...], _expects("a list of paths")] = ()
    add_dir: Annotated[tuple[_Name, ...], _expects("a list of folders")] = ()
    worktree: Annotated[_Name | None, _expects("a name for the worktree and its branch")] = None
    gpus: Annotated[_Gpus | None, _expects("all, a count, or device=ID,ID")] = None
    publish: Annotated[tuple[_Name, ...], _expects("PORT[:HOST_PORT], such as 5173")] = ()
    connect: Annotated[
        tuple[_Name, ...], _expects("[HOST:]PORT, such as 5432, or SANDBOX_PORT:HOST:PORT")
    ] = ()
    network: Annotated[Literal["allow-list", "full"], _expects("allow-list or full")] = "allow-list"
    allow_hosts: Annotated[
        tuple[_Name, ...],
        _expects("hosts such as example.org, *.example.com, 127.0.0.1:8080 or @packages"),
    ] = ()
    secrets: Annotated[tuple[_Pattern, ...], _PATTERNS] = ()
    allow: Annotated[tuple[_Rule, ...], _RULES] = ()
    deny: Annotated[tuple[_Rule, ...], _RULES] = ()
    search_url: Annotated[_Name | None, _expects("a URL such as http://localhost:8888")] = None
    finishing_check: Annotated[bool, _expects("true or false")] = True
    tools: Annotated[
        tuple[Literal["blender", "godot", "browser", "office"], ...],
        _expects("blender, godot, browser or office"),
    ] = ()
    hooks: Annotated[
        tuple[Hook, ...],
        _expects(
            "[[hooks]] tables in a settings file, each with `event` (waiting, stopped, "
            "before_tool, after_tool or turn_end) and `command`, and perhaps a list of `tools`, "
            "`timeout` and `host`"
        ),
    ] = ()
    checkpoints: Annotated[bool, _expects("true or false")] = True
    checkpoint_file_mb: Annotated[int, Meta(ge=1, le=2**30), _MEBIBYTES] = 1024
    checkpoint_total_mb: Annotated[int, Meta(ge=1, le=2**30), _MEBIBYTES] = 16384
    undo_exempt: Annotated[tuple[_Pattern, ...], _PATTERNS] = ()
    mode: Annotated[Mode | None, _expects("ask, auto or plan")] = None
    max_steps: Annotated[int, Meta(ge=1), _expects("a whole number, 1 or more")] = 500
    max_cost: Annotated[_Positive | None, _expects("a number of dollars above 0")] = None
    budget: Annotated[_Positive | None, _expects("a number of dollars above 0")] = None
    budget_tokens: Annotated[_OutputCap | None, _expects("a number of tokens, 1 or more")] = None
    daily_budget: Annotated[_Positive | None, _expects("a number of dollars above 0")] = None
    timeout: Annotated[_Positive | None, _SECONDS] = None

    theme: Annotated[Literal["auto", "dark", "light"], _expects("auto, dark or light")] = "auto"
    notifications: Annotated[bool, _expects("true or false")] = True
    away_after: Annotated[_Positive, _SECONDS] = 600.0
    job_keep_alive: Annotated[
        Annotated[float, Meta(ge=0, le=1e9)], _expects("a number of seconds, 0 or more")
    ] = 28800.0
    daemon_idle: Annotated[_Positive, _SECONDS] = 600.0
    daemon_port: Annotated[
        Annotated[int, Meta(ge=1, le=65535)] | None, _expects("a port from 1 to 65535")
    ] = None

    @property
    def named(self) -> NamedModel | None:
        return self.models.get(self.model)

    @property
    def model_id(self) -> str:
        """The model itself, even where `model` is the name of a table."""
        return (self.named and self.named.model) or self.model


_TYPES = get_type_hints(Settings, include_extras=True)
NAMES: tuple[str, ...] = Settings.__struct_fields__
BUDGETS = ("budget", "budget_tokens")
"""A session keeps these, until it is given others."""
_URLS = ("base_url", "search_url")
# These add up across sources, rather than replacing each other.
_WORD_LISTS = ("env", "setup_env", "packages", "allow_hosts", "publish", "connect", "tools")
LISTS = (
    *_WORD_LISTS,
    "attach",
    "mounts",
    "add_dir",
    "secrets",
    "undo_exempt",
    "allow",
    "deny",
    "hooks",
)


def check_name(name: str, origin: str) -> str:
    canonical = name.replace("-", "_")
    if canonical in NAMES:
        return canonical
    if "key" in name.lower():
        remedy = "Keys go in `kimi-agent login` or KIMI_AGENT_API_KEY."
    elif similar := difflib.get_close_matches(canonical.lower(), NAMES, n=1):
        remedy = f"Did you mean `{similar[0]}`?"
    else:
        remedy = f"The settings are: {', '.join(NAMES)}."
    raise UsageError(f"{origin}: there is no setting `{shorten(name, 60)}`. {remedy}")


def check_value(name: str, value: Any, origin: str) -> Any:
    """Checks a value, and returns it in its proper type.

    Text is converted, since flags and variables give only text.
    """
    given = value
    if name == "models":
        return _check_models(value, origin)
    if isinstance(value, str) and name in LISTS:
        value = _split_list(name, value)
    elif isinstance(value, str):
        value = value.strip()
    if name in ("publish", "connect"):  # People write ports as numbers, and one without a list.
        items = value if isinstance(value, list | tuple) else [value]
        value = [str(item) if type(item) is int else item for item in items]
    try:
        checked = msgspec.convert(value, _TYPES[name], strict=False)
        if checked is None or (isinstance(checked, float) and not math.isfinite(checked)):
            raise ValueError
        if name == "allow_hosts":
            return tuple(host if host == PACKAGES else str(Host.parse(host)) for host in checked)
        if name in ("publish", "connect"):
            parse = PublishedPort.parse if name == "publish" else TcpService.parse
            return tuple(str(parse(entry)) for entry in checked)
        return _check_url(checked) if name in _URLS else checked
    except (msgspec.ValidationError, ValueError):
        expected = get_args(_TYPES[name])[-1].description
        # These may have been given a secret by mistake.
        has_login = name in (*_URLS, "allow_hosts", "connect") and "@" in str(given).lstrip("['@")
        secret = name in ("env", "setup_env") or has_login
        if name in LISTS and isinstance(given, list | tuple) and given:
            written = ", ".join(map(repr, given))
        else:
            written = repr(given)
        shown = "" if secret else f", not {shorten(written, 80)}"
        raise UsageError(f"{origin}: `{name}` takes {expected}{shown}.") from None


def _check_models(tables: Any, origin: str) -> dict[str, NamedModel]:
    if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
        raise UsageError(f"{origin}: `models` takes [models.NAME] tables in a settings file.")
    return {
        check_value("model", name, origin): _check_model(
            {"model": name} | table, f"{origin}, [models.{name}]"
        )
        for name, table in tables.items()
    }


def _check_model(table: dict[str, Any], origin: str) -> NamedModel:
    values, fields = {}, NamedModel.__struct_fields__
    for key, value in table.items():
        name = key.replace("-", "_")
        if isinstance(value, dict):
            raise UsageError(f'{origin}: a name with a dot needs quotes, as in [models."k3.1"].')
        if name == "key_env" and re.fullmatch(r"[A-Z_][A-Z0-9_]*", str(value)):
            values[name] = value
        elif name == "key_env":
            raise UsageError(
                f'{origin}: `key_env` takes a variable\'s name in capitals, as "MY_KEY".'
            )
        elif "key" in name.lower():  # The value is not shown, since it may be the key itself.
            raise UsageError(
                f"{origin}: a key does not go in this file. Name the variable that holds it, as "
                'in key_env = "MY_KEY", or save it with `kimi-agent login --model NAME`.'
            )
        elif name in fields:
            values[name] = check_value(name, value, origin)
        else:
            raise UsageError(
                f"{origin}: a model has no `{shorten(key, 60)}`. It takes {', '.join(fields)}; "
                "other settings go above the first table."
            )
    named = NamedModel(**values)
    if named.key_env and not named.has_endpoint:
        raise UsageError(f"{origin}: with `key_env`, give the `base_url` that the key is for.")
    return named


def _split_list(name: str, text: str) -> Any:
    """Parses a TOML list, or words between commas.

    A rule or a pattern may hold commas itself, so it is not split.
    """
    if text.lstrip().startswith(('["', "['", "[]")):
        with contextlib.suppress(ValueError, RecursionError):
            return tomllib.loads(f"list = {text}")["list"]
    return text.replace(",", " ").split() if name in _WORD_LISTS else [text.strip()]


def _check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError
    if "@" in parts.netloc or parts.query or parts.fragment or " " in url:
        raise ValueError
    return url.rstrip("/").removesuffix("/chat/completions")
