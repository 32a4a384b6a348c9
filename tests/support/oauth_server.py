"""An MCP server that wants OAuth, and its issuer, both built with the SDK and on loopback."""

import contextlib
import secrets
import socket
import threading
import time

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizeError,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.routes import create_auth_routes
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken
from pydantic import AnyHttpUrl
from starlette.applications import Starlette

from tests.harness import wait_until


class Issuer:
    """It agrees to every login unless `refuses` is set. A refresh token works once."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued, self.presented = [], []
        self.refuses = False
        self.url = self.server_url = ""

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        if self.refuses:
            raise AuthorizeError("access_denied", "Not today.\x1b[2J")
        code = secrets.token_hex(20)
        self.codes[code] = AuthorizationCode(
            **params.model_dump(exclude={"state", "scopes"}),
            code=code,
            scopes=params.scopes or [],
            client_id=client.client_id,
            expires_at=time.time() + 60,
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.get(authorization_code)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(self.codes.pop(authorization_code.code))

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        return self._issue(self.refresh.pop(refresh_token.token))

    async def load_access_token(self, token):
        self.presented.append(token)
        return self.access.get(token)

    verify_token = load_access_token

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, grant):
        access, refresh = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
        common = {"client_id": grant.client_id, "scopes": grant.scopes, "resource": grant.resource}
        self.access[access] = AccessToken(token=access, **common)
        self.refresh[refresh] = RefreshToken(token=refresh, **common)
        self.issued += [access, refresh]
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


@contextlib.contextmanager
def protected_server(registers=True):
    issuer = Issuer()
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
    issuer.url, origin = (f"http://127.0.0.1:{each.getsockname()[1]}" for each in sockets)
    issuer.server_url = f"{origin}/mcp"
    settings = AuthSettings(
        issuer_url=issuer.url, resource_server_url=issuer.server_url, validate_token_resource=True
    )
    server = MCPServer("safe", log_level="CRITICAL", token_verifier=issuer, auth=settings)

    @server.tool()
    def whoami() -> str:
        return f"Ada, with {get_access_token().token}"

    routes = create_auth_routes(
        issuer,
        AnyHttpUrl(issuer.url),
        client_registration_options=ClientRegistrationOptions(enabled=registers),
        revocation_options=RevocationOptions(enabled=True),
    )
    apps = (Starlette(routes=routes), server.streamable_http_app())
    with contextlib.ExitStack() as cleanup:
        for app, listener in zip(apps, sockets, strict=True):
            cleanup.enter_context(_running(app, listener))
        yield issuer


@contextlib.contextmanager
def _running(app, listener):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    wait_until(lambda: server.started)
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(10)
