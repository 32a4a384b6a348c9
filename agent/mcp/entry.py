"""One entry of `mcpServers`: its keys, their check, and the variables in them."""

import difflib
import re
import shlex
from collections.abc import Mapping
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from agent.config.hosts import Host
from agent.text.user_files import in_plain_words
from agent.text.wording import shorten

_Text = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00\ud800-\udfff]*\Z")]
_Seconds = Annotated[float, msgspec.Meta(gt=0, le=86400)]
_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")
_HTTP_TYPES = ("http", "streamablehttp", "remote", "url", "sse")
# Other clients' words for our keys.
_SYNONYMS = {
    "httpUrl": "url",
    "serverUrl": "url",
    "transport": "type",
    "enabledTools": "enabled_tools",
    "disabledTools": "disabled_tools",
}
_IN_MILLISECONDS = {"startupTimeoutMs": "startup_timeout_sec", "toolTimeoutMs": "tool_timeout_sec"}
# Other clients' keys that are not mistakes for ours, though they look so.
_NOT_OURS = ("auth", "startup_timeout_ms", "startupTimeout", "tool_timeout_ms")


class OAuthEntry(msgspec.Struct, frozen=True, rename="camel"):
    client_id: _Text = ""
    client_secret: _Text = ""
    callback_port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 0
    scopes: _Text | tuple[_Text, ...] = ()

    @property
    def scope_list(self) -> list[str]:
        return self.scopes.split() if isinstance(self.scopes, str) else list(self.scopes)


class ServerEntry(msgspec.Struct, frozen=True):
    command: _Text = ""
    args: tuple[_Text, ...] = ()
    env: dict[_Text, _Text | int | float | bool] = {}
    cwd: _Text = ""
    url: _Text = ""
    headers: dict[_Text, _Text] = {}
    oauth: OAuthEntry = OAuthEntry()
    type: str = ""
    description: _Text = ""
    disabled: bool = False
    enabled: bool = True
    enabled_tools: tuple[_Text, ...] | None = None
    disabled_tools: tuple[_Text, ...] = ()
    sandbox: bool = False
    startup_timeout_sec: _Seconds = 30
    tool_timeout_sec: _Seconds = 300

    @property
    def target(self) -> str:
        """The command or the URL to show, without a URL's login and query, which may be secrets."""
        if self.url:
            return re.sub(r"(?<=//)[^/]*@|[?#].*", "", self.url)
        return shlex.join([self.command, *self.args])

    @property
    def host(self) -> Host:
        """The URL's host and port. A bad URL raises ValueError."""
        return host_of(self.url)

    @property
    def has_own_key(self) -> bool:
        """Whether the entry fills the header that OAuth would."""
        return "authorization" in map(str.lower, self.headers) or "@" in urlsplit(self.url).netloc

    def offers(self, tool: str) -> bool:
        is_enabled = self.enabled_tools is None or tool in self.enabled_tools
        return is_enabled and tool not in self.disabled_tools


def host_of(url: str) -> Host:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or re.search(r"[\s*\\]", parts.netloc):
        raise ValueError
    name = Host.parse(parts.netloc.rpartition("@")[2]).name
    return Host(name, parts.port or (443 if parts.scheme == "https" else 80))


def parse_entry(given: Any) -> ServerEntry | None:
    """Parses an entry, and returns None if it is switched off.

    A bad one raises ValueError, with the cause and the remedy.
    """
    if not isinstance(given, dict):
        raise ValueError('it must be an object with a "command" or a "url".')
    fields = _in_our_words(given)
    if fields.get("disabled") is True or fields.get("enabled") is False:
        return None
    known = ServerEntry.__struct_fields__
    for key in fields:  # Other clients' keys pass, since the file may be theirs too.
        if key in known or key in _NOT_OURS or key.startswith(("_", "$")):
            continue
        near = difflib.get_close_matches(key.lower(), known, 1, 0.85)
        if near and near != ["description"]:  # It works as well without that.
            raise ValueError(f'there is no key "{shorten(key, 40)}". Did you mean "{near[0]}"?')
    try:
        entry = msgspec.convert(fields, ServerEntry, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"{in_plain_words(error)}. Correct it.") from None
    if entry.disabled or not entry.enabled:  # It was given as text.
        return None
    if not entry.command and fields.get("url") == "":
        raise ValueError('its "url" is empty. Fill it in, or remove the entry.')
    if bool(entry.command) == bool(entry.url):
        raise ValueError('it needs either a "command" or a "url".')
    kind = re.sub("[-_]", "", entry.type.lower())
    if kind and kind not in (_HTTP_TYPES if entry.url else ("stdio", "local")):
        raise ValueError(
            f'"type": "{shorten(entry.type, 40)}" is not supported here. Use "stdio" with a '
            '"command", or "http" or "sse" with a "url".'
        )
    return replace(entry, type=kind)


def _in_our_words(given: dict[str, Any]) -> dict[str, Any]:
    fields = {_SYNONYMS.get(key, key): value for key, value in given.items() if value is not None}
    for theirs, ours in _IN_MILLISECONDS.items():
        if (value := fields.pop(theirs, None)) is not None:
            fields.setdefault(ours, value / 1000 if isinstance(value, int | float) else value)
    variable = fields.get("bearerTokenEnvVar") or fields.get("bearer_token_env_var")
    if variable and isinstance(headers := fields.get("headers", {}), dict):
        fields["headers"] = {"Authorization": f"Bearer ${{{variable}}}"} | headers
    if isinstance(fields.get("oauth"), bool):
        del fields["oauth"]
    return fields


def expand(entry: ServerEntry, variables: Mapping[str, str]) -> ServerEntry:
    """Fills in ${NAME} and ${NAME:-DEFAULT}.

    A missing variable raises KeyError, and a bad value raises ValueError.
    """

    def value_of(match: re.Match[str]) -> str:
        return variables[match[1]] if match[2] is None else variables.get(match[1]) or match[2]

    def filled(value: object) -> str:
        return _VARIABLE.sub(value_of, value) if isinstance(value, str) else str(value).lower()

    entry = replace(
        entry,
        command=filled(entry.command),
        args=tuple(map(filled, entry.args)),
        env={name: filled(value) for name, value in entry.env.items()},
        cwd=filled(entry.cwd),
        url=filled(entry.url).strip(),
        headers={name: filled(value).strip() for name, value in entry.headers.items()},
        oauth=replace(
            entry.oauth,
            client_id=filled(entry.oauth.client_id),
            client_secret=filled(entry.oauth.client_secret),
        ),
    )
    _check_values(entry)
    return entry


def _check_values(entry: ServerEntry) -> None:
    """Raises ValueError for a bad value, without showing the value, which may be a secret."""
    for name, value in entry.headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+\n[\t -~]*", f"{name}\n{value}", re.ASCII):
            raise ValueError(f'the header "{shorten(name, 40)}" must be one line of plain ASCII.')
    if any(not name or "=" in name for name in entry.env):
        raise ValueError('write "env" as {"NAME": "value"}.')
    if not entry.command:
        try:
            _ = entry.host
        except ValueError:
            raise ValueError('its "url" must be like http://127.0.0.1:8080/mcp.') from None
