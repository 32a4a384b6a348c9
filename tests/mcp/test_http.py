import contextlib
import socket
import threading

import pytest
import uvicorn
from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel
from starlette.responses import Response

from rigs.script import call
from tests.harness import wait_until
from tests.support.mcp import added_tools, own_servers, project_servers
from tests.support.servers import make_certificate, serving

ADD = call("mcp__web__add", numbers={"a": 2, "b": 3})


class Pair(BaseModel):
    a: int
    b: int | None = None


class Web:
    """The SDK's own server. With `sessions`, it speaks only the 2025 protocol."""

    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self.seen = []

    @contextlib.contextmanager
    def serving(self, key=None, sessions=False, certificate=None, sse=False):
        server = MCPServer("web", log_level="CRITICAL")

        @server.tool()
        def add(numbers: Pair) -> int:
            return numbers.a + (numbers.b or 0)

        inner = server.sse_app() if sse else server.streamable_http_app(json_response=sessions)

        async def app(scope, receive, send):
            chosen, headers = inner, dict(scope.get("headers", ()))
            if scope["type"] == "http":
                self.seen.append(headers)
                if key and headers.get(b"authorization") != key:
                    chosen = Response(status_code=401)
                elif sessions and scope["method"] == "GET":
                    chosen = Response(status_code=405)
                elif sessions and headers.get(b"mcp-protocol-version", b"") > b"2026":
                    chosen = Response(status_code=400)
            await chosen(scope, receive, send)

        running = uvicorn.Server(
            uvicorn.Config(app, port=self.port, log_config=None, ssl_certfile=certificate)
        )
        thread = threading.Thread(target=running.run, daemon=True)
        thread.start()
        wait_until(lambda: running.started)
        try:
            yield
        finally:
            running.should_exit = True
            thread.join(10)


@pytest.fixture
def web():
    return Web()


def test_the_users_server_is_reached_with_its_key(start, home, web, model, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    signed = {"type": "http", "url": web.url, "headers": {"Authorization": "Bearer ${TOKEN}"}}
    own_servers(home, web=signed, bare={"url": web.url}, lost=signed | {"url": web.url + "x"})
    with web.serving(key=b"Bearer hunter2"):
        session = start()
        _, added, bare, lost = session.turn(
            call("mcp__web"), ADD, call("mcp__bare"), call("mcp__lost")
        )
        session.close()
    assert added.text == "5"
    assert "HTTP 401" in bare.text and "HTTP 404" in lost.text
    numbers = added_tools(model.requests[-1])["mcp__web__add"]["parameters"]["properties"][
        "numbers"
    ]
    assert numbers["properties"] == {"a": {"type": "integer"}, "b": {"type": "integer"}}
    assert b"hunter2" not in model.requests[-1].raw


def test_a_projects_server_is_under_the_allow_list(start, workspace, web):
    project_servers(workspace, web={"url": web.url.replace("127.0.0.1", "localhost")})
    with web.serving():
        (blocked,) = start().turn(ADD)
        assert f"--allow-host localhost:{web.port}" in blocked.text
        (private,) = start(allow_hosts=["localhost"]).turn(ADD)
        assert "a local or private address" in private.text and not web.seen
        assert start(allow_hosts=["localhost", f"127.0.0.1:{web.port}"]).turn(ADD)[0].text == "5"
    assert {headers[b"host"] for headers in web.seen} == {b"localhost:%d" % web.port}


def test_a_server_of_the_older_kind_works(start, web):
    entry = {"type": "sse", "url": web.url.replace("/mcp", "/sse")}
    with web.serving(sse=True):
        session = start(given={"web": entry, "lost": entry | {"url": web.url}})
        added, lost = session.turn(ADD, call("mcp__lost"))
        session.close()
    assert added.text == "5" and "HTTP 404" in lost.text


def test_https_is_verified(start, workspace, web, tmp_path, monkeypatch):
    certificate = make_certificate(tmp_path / "both.pem")
    project_servers(workspace, web={"url": f"https://localhost:{web.port}/mcp"})
    with web.serving(certificate=certificate):
        session = start(allow_hosts=["localhost", "127.0.0.1"])
        assert "certificate" in session.turn(ADD)[0].text and not web.seen
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert session.turn(ADD)[0].text == "5"
        session.close()


def test_the_machines_proxy_is_used(start, tmp_path, monkeypatch):
    with serving(tmp_path) as proxy:
        monkeypatch.setenv("http_proxy", f"http://me:pw@{proxy.host}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        (result,) = start(given={"web": {"url": "http://mcp.invalid/mcp"}}).turn(ADD)
    line, headers = proxy.seen[0]
    assert line.startswith("POST http://mcp.invalid/mcp") and "Proxy-Authorization" in headers
    assert "Unexpected content type" in result.text


def test_an_approved_host_lasts_one_turn(start, workspace, web):
    answers = ["no", "once"]

    async def approver(request):
        assert (request.kind, request.subject) == ("host", f"127.0.0.1:{web.port}")
        return answers.pop()

    project_servers(workspace, web={"url": web.url})
    with web.serving():
        session = start(approver=approver)
        assert [result.text for result in session.turn(call("mcp__web"), ADD)][1] == "5"
        assert "Denied by the user" in session.turn(ADD)[0].text


@pytest.mark.parametrize("sessions", [False, True])
def test_a_server_may_come_and_go(start, web, sessions):
    session = start(given={"web": {"url": web.url}})
    assert "(Connection refused). Is it running?" in session.turn(ADD)[0].text
    for _ in range(2):
        with web.serving(sessions=sessions):
            (result,) = session.turn(ADD)
            assert result.text.endswith("5"), result.text
    assert ("started again" in result.text) == sessions
    assert "Is it running?" in session.turn(ADD)[0].text
