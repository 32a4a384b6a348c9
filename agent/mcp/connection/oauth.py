"""OAuth, which the SDK carries out. This gives it our store and our rules for the network."""

import asyncio
import contextlib
import logging
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial

import httpx2
from mcp.client import oauth

from agent.config.mcp_logins import LoginRecord, changing_logins, load_logins, tokens_in
from agent.errors import UsageError
from agent.mcp.access import ServerAccess
from agent.mcp.connection.route import Route, innermost_cause
from agent.mcp.entry import OAuthEntry, host_of
from agent.sandbox.network.policy import Blocked, NetworkPolicy
from agent.text.wording import shorten

logger = logging.getLogger(__name__)

# Nothing listens there, but a login must name a port.
_UNATTENDED_PORT = 47615


def user_auth(access: ServerAccess, default_port: int = 0) -> oauth.UserAuth:
    """Returns what sends and refreshes a server's saved token. It never starts a login."""
    given = access.entry.oauth
    port = given.callback_port or default_port
    if given.client_id:  # Its owner registered one fixed address.
        redirect = f"http://localhost:{port}/callback"
    else:
        redirect = f"http://127.0.0.1:{port}/{{issuer_hash}}/callback"
    settings = oauth.ServerSettings(
        scopes=given.scope_list or None,
        redirect_uri=redirect,
        allow_fixed_redirect_uri=bool(given.client_id),
    )
    app = oauth.OAuthApp(
        "kimi-agent",
        store=_TokenStore(access),
        server_settings={access.entry.url: settings},
        steps=_GivenClient(given) if given.client_id else None,
        http_client_factory=partial(_http_client, access.policy),
    )
    return app.auth(access.entry.url, user_id="local", account=access.account or None)


async def log_in(access: ServerAccess, open_url: Callable[[str], Awaitable[None]]) -> None:
    """Has the user agree in a browser. `open_url` gets a loopback URL that leads to that page."""
    with _logging_in(access):
        auth = user_auth(access)
        await oauth.authorize_in_browser(auth, open_url=open_url, timeout=math.inf)


def log_in_by_pasting(access: ServerAccess, ask: Callable[[str], str]) -> None:
    """Serves a browser on another machine. `ask` shows a URL, and returns where that ended."""
    with _logging_in(access):
        auth, session = user_auth(access, _UNATTENDED_PORT), secrets.token_hex(16)
        request = asyncio.run(auth.start_authorization(session_id=session))
        asyncio.run(auth.finish_authorization(ask(request.url), session_id=session))


async def revoke(access: ServerAccess) -> bool:
    """Deletes the tokens, and says whether their issuer revoked them too."""
    try:
        return await user_auth(access).delete_tokens()
    except oauth.OAuthError as error:
        logger.warning("Cannot revoke an MCP server's tokens: %s", error)
        return False


@contextlib.contextmanager
def _logging_in(access: ServerAccess) -> Iterator[None]:
    load_logins(access.home)  # A broken file is reported before the user does anything.
    try:
        yield
    except oauth.OAuthError as error:
        raise UsageError(access.masker(f"Cannot log in. {explain(error)}")) from None


def explain(error: oauth.OAuthError) -> str:
    words = f"{str(error).rstrip('.')}."
    if error.description:
        words += f" The server says: {shorten(error.description, 300)}"
    if isinstance(error, oauth.PreRegistrationRequiredError):
        return (
            f"{error.issuer} takes only clients that are registered there. Register one, and add "
            'the server with --client-id and --callback-port; or give it a key in "headers".'
        )
    if isinstance(error, oauth.AuthorizationRequiredError) and error.reason == "insufficient_scope":
        scopes = " ".join(error.challenge.scopes) if error.challenge else ""
        return f'{words} Add them to its entry: "oauth": {{"scopes": "{shorten(scopes, 300)}"}}.'
    if isinstance(error, oauth.OAuthUnavailableError) and error.__cause__:
        return f"{words} ({innermost_cause(error)})"
    return words


class _TokenStore:
    """The SDK's `OAuthStore`. Each token that passes through it is masked from then on."""

    def __init__(self, access: ServerAccess) -> None:
        self._access = access

    async def get(self, key: oauth.StoreKey, /) -> str | None:
        try:
            record = load_logins(self._access.home).get(str(key))
        except UsageError as error:  # A server that needs no login must still work.
            logger.warning("%s", error)
            return None
        if record is None:
            return None
        self._access.note_tokens(tokens_in(record.value))
        return record.value

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        self._access.note_tokens(tokens_in(value or ""))
        return await asyncio.to_thread(self._swap, str(key), expected, value, ttl)

    def _swap(self, key: str, expected: str | None, value: str | None, ttl: int | None) -> bool:
        access = self._access
        with changing_logins(access.home) as records:
            if (records[key].value if key in records else None) != expected:
                return False
            records.pop(key, None)
            if value is not None:
                expires = None if ttl is None else time.time() + ttl
                records[key] = LoginRecord(access.entry.url, access.account, value, expires)
            return True


class _GivenClient(oauth.OAuthSteps):
    """Uses the entry's client, for an issuer that registers none by itself."""

    def __init__(self, given: OAuthEntry) -> None:
        self._given = given

    async def get_client(
        self, ctx: oauth.StepContext, discovery: oauth.Discovery, scopes: Sequence[str], /
    ) -> oauth.RegisteredClient:
        return oauth.RegisteredClient(
            issuer=discovery.authorization_server.issuer,
            client_id=self._given.client_id,
            client_secret=self._given.client_secret or None,
            kind="dynamic",  # So that it is saved with the tokens, whose refresh needs it.
        )


class _IssuerTransport(httpx2.AsyncBaseTransport):
    """A server chooses where OAuth's requests go, so each host passes the server's policy."""

    def __init__(self, policy: NetworkPolicy | None) -> None:
        self._policy = policy
        self._routes: list[Route] = []

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        route = Route(request.url.scheme, host_of(str(request.url)), self._policy)
        self._routes.append(route)
        try:
            await route.admit()
        except Blocked as error:
            raise oauth.OAuthUnavailableError(str(error)) from None
        return await route.send(request)

    async def aclose(self) -> None:
        for route in self._routes:
            await route.close()


def _http_client(policy: NetworkPolicy | None) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=_IssuerTransport(policy), trust_env=False)
