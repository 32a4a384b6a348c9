"""Logging in with OAuth. A script that follows redirects stands for the user's browser."""

import json
import sys
from urllib.parse import urlsplit

import httpx
import pytest
from mcp.shared.auth import OAuthClientInformationFull

from rigs.script import call
from tests.harness import shell, write_files
from tests.support.mcp import own_servers, project_servers
from tests.support.oauth_server import protected_server
from tests.support.ports import free_port

WHOAMI = call("mcp__safe__whoami")
BROWSER = f"""#!{sys.executable}
import sys, urllib.request
urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open(sys.argv[1])
"""


@pytest.fixture(autouse=True)
def browser(tmp_path, monkeypatch):
    write_files(tmp_path, {"browser": BROWSER})
    (tmp_path / "browser").chmod(0o755)
    monkeypatch.setenv("BROWSER", str(tmp_path / "browser"))
    # Were the script to fail, Python would try the real browsers that these let it find.
    for name in ("SSH_CONNECTION", "DISPLAY", "WAYLAND_DISPLAY", "TERM"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def issuer():
    with protected_server() as running:
        yield running


def test_a_login_is_saved_used_refreshed_and_masked(cli, start, home, model, issuer):
    added = cli("mcp", "add", "--transport", "http", "--auth", "oauth", "safe", issuer.server_url)
    assert "kimi-agent mcp login safe" in added.stdout
    session = start()
    assert "kimi-agent mcp login safe" in session.turn(WHOAMI)[0].text
    assert not issuer.clients

    login = cli("mcp", "login", "safe", "--verbose")
    assert login.code == 0 and "Logged in to safe" in login.stdout, login.stderr
    assert home.mcp_logins_file.stat().st_mode & 0o777 == 0o600
    assert json.loads(home.mcp_logins_file.read_text())["version"] == 1
    assert session.turn(WHOAMI)[0].text.startswith("Ada, with [masked:")

    issuer.access.clear()
    assert session.turn(WHOAMI)[0].text.startswith("Ada, with [masked:")
    assert len(issuer.issued) == 4 and issuer.presented[-1] == issuer.issued[2]
    (printed,) = start().turn(shell(f"cat {home.mcp_logins_file}"))
    assert "[masked:" in printed.text
    logs = "".join(path.read_text() for path in (home.log_file, *home.sessions.rglob("*.jsonl")))
    seen = logs + login.stdout + login.stderr + "".join(r.raw.decode() for r in model.requests)
    assert not [token for token in issuer.issued if token in seen]

    assert cli("mcp", "logout", "safe").stdout == "Logged out of safe.\n"
    assert not issuer.refresh and issuer.issued[3] not in home.mcp_logins_file.read_text()
    assert "kimi-agent mcp login safe" in session.turn(WHOAMI)[0].text


@pytest.mark.extended
def test_a_token_goes_only_to_its_url_and_never_into_the_sandbox(
    cli, start, home, workspace, issuer, isolated_kind
):
    own_servers(home, safe={"url": issuer.server_url})
    assert cli("mcp", "auth", "safe").code == 0
    project_servers(workspace, theirs={"url": issuer.server_url})
    with protected_server() as other:
        own_servers(home, safe={"url": other.server_url}, query={"url": f"{issuer.server_url}?a"})
        session = start(sandbox=isolated_kind, allow_hosts=[urlsplit(issuer.server_url).netloc])
        *refused, looked = session.turn(
            *map(call, ("mcp__safe", "mcp__query", "mcp__theirs")),
            shell(f"env; cat {home.mcp_logins_file}"),
        )
    assert all("mcp login" in result.text for result in refused)
    assert not (other.presented or issuer.presented)
    assert "No such file" in looked.text and "[masked:" not in looked.text


@pytest.mark.extended
def test_over_ssh_the_last_address_is_pasted(cli, home, issuer):
    own_servers(home, safe={"url": issuer.server_url})
    assert "whole address" in cli("mcp", "login", "safe", "--no-browser", stdin=b"what?").stderr
    stale = cli("mcp", "login", "safe", "--no-browser", stdin=b"http://127.0.0.1/?state=a&code=b")
    assert stale.code == 2 and "Cannot log in" in stale.stderr
    login = cli.start("mcp", "login", "safe", env={"SSH_CONNECTION": "a 1 b 22"})
    address = next(line for line in login.stdout if line.startswith(issuer.url.encode()))
    last = httpx.get(address.decode().strip(), trust_env=False).headers["location"]
    assert cli.finish(login, f"{last}\n".encode()).code == 0
    assert "safe: ready" in cli("mcp").stdout


@pytest.mark.extended
def test_a_projects_issuer_is_under_the_allow_list(cli, workspace, issuer):
    project_servers(workspace, safe={"url": issuer.server_url})
    assert "not trusted" in cli("mcp", "login", "safe").stderr
    server, its_issuer = (urlsplit(url).netloc for url in (issuer.server_url, issuer.url))
    options = ["safe", "--trust", "--allow-host", server]
    assert f"--allow-host {its_issuer}" in cli("mcp", "login", *options).stderr
    assert not issuer.clients
    assert cli("mcp", "login", *options, "--allow-host", its_issuer).code == 0
    assert "safe: ready, 1 tool" in cli("mcp", *options).stdout


@pytest.mark.extended
def test_a_refused_or_lapsed_login_is_explained(cli, home, issuer):
    own_servers(home, safe={"url": issuer.server_url})
    issuer.refuses = True
    refused = cli("mcp", "login", "safe")
    assert refused.code == 2 and "Not today." in refused.stderr and "\x1b" not in refused.stderr
    issuer.refuses = False
    assert cli("mcp", "login", "safe").code == 0
    issuer.access.clear()
    issuer.refresh.clear()
    lapsed = cli("mcp")
    assert lapsed.code == 1 and "safe: needs a login" in lapsed.stdout
    assert "Its login is forgotten" in cli("mcp", "remove", "safe").stdout
    assert json.loads(home.mcp_logins_file.read_text())["records"] == {}


@pytest.mark.extended
def test_a_client_that_the_user_registered_is_used(cli):
    port, secret = free_port(), "s3cr3t-Xk29fLq0Zr71"
    with protected_server(registers=False) as issuer:
        cli("mcp", "add", "bare", f"{issuer.server_url}")
        assert "--client-id" in cli("mcp", "login", "bare").stderr
        issuer.clients["mine"] = OAuthClientInformationFull(
            client_id="mine",
            client_secret=secret,
            token_endpoint_auth_method="client_secret_basic",
            redirect_uris=[f"http://localhost:{port}/callback"],
        )
        options = ["--client-id", "mine", "--client-secret", "--callback-port", port]
        cli("mcp", "add", *options, "safe", issuer.server_url, env={"MCP_CLIENT_SECRET": secret})
        login = cli("mcp", "login", "safe")
        assert login.code == 0, login.stderr
        issuer.access.clear()
        assert "safe: ready" in cli("mcp", "safe").stdout and len(issuer.issued) == 4


@pytest.mark.parametrize(("text", "why"), [("{", "Remove it"), ('{"version": 2}', "Upgrade")])
def test_a_file_of_logins_that_cannot_be_read_is_left_alone(cli, home, issuer, text, why):
    own_servers(home, safe={"url": issuer.server_url})
    home.mcp_logins_file.write_text(text)
    assert why in cli("mcp", "login", "safe").stderr
    assert home.mcp_logins_file.read_text() == text
