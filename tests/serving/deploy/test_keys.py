"""`serve keys`, with real HAProxy between a client and the scripted model."""

import asyncio
import http.client
import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from agent.model.classify import classify
from agent.model.failures import Kind
from rigs.script import Reply, call, calling
from rigs.scripted_model import ScriptedModel
from rigs.system import find_program
from serving.keys.proxy import KeyProxy
from serving.keys.store import KeyStore
from serving.router import SESSION_HEADER
from tests.harness import wait_until, write_files
from tests.support.ports import free_port
from tests.support.servers import make_certificate, serving
from tests.support.skipping import unavailable

SERVER_KEY = "dummy-%[src]-$HOME-'\"#-key"
CHAT = "/v1/chat/completions"
BODY = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}


class Team:
    def __init__(self, cli, home, certificate):
        self.cli, self.certificate, self.port = cli, certificate, free_port()
        self.store = KeyStore(home.state / "serve/keys")
        self.url = f"https://127.0.0.1:{self.port}"
        self.tls = ssl.create_default_context(cafile=certificate)

    def keys(self, *arguments, **env):
        return self.cli("serve", "keys", *arguments, env=env)

    def up(self, *url, **env):
        return self.keys("up", *url, "--cert", self.certificate, "--port", self.port, **env)

    def add(self, user, *options):
        added = self.keys("add", *options, "--", user)
        assert added.code == 0, added.stderr
        return added.stdout.strip()

    def client(self, key):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.Client(
            base_url=self.url, headers=headers, verify=self.tls, trust_env=False, timeout=60
        )

    def status(self, key):
        with self.client(key) as client:
            return client.get("/v1/models").status_code

    def listed(self, logged=0):
        """A request is logged only after its reply has gone out."""
        log = self.store.folder / "usage.log"
        wait_until(lambda: not logged or log.read_text().count('"status"') >= logged)
        return json.loads(self.keys("list", "--json").stdout)["keys"]


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not find_program("haproxy"):
        unavailable("HAProxy is not installed.")
    return make_certificate(tmp_path_factory.mktemp("tls") / "a $b 'c.pem")


@pytest.fixture
def stopped(cli, home, certificate, monkeypatch):
    for name in ("KIMI_SERVE_KEY", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    team = Team(cli, home, certificate)
    yield team
    KeyProxy(team.store).stop()


@pytest.fixture
def team(stopped, model):
    model.key, model.strict = SERVER_KEY, False
    started = stopped.up(model.url, KIMI_SERVE_KEY=SERVER_KEY)
    assert started.code == 0, started.stderr
    return stopped


def test_an_agent_runs_through_tls_and_its_usage_is_counted(team, model, cli, workspace):
    key = team.add("ada")
    model.will(calling(call("write", path="a.txt", content="A")), 'Done: "prompt_tokens": 7')
    cli.endpoint = ("--base-url", f"{team.url}/v1")
    env = {"KIMI_AGENT_API_KEY": key, "SSL_CERT_FILE": str(team.certificate)}
    finished = cli.run("Write it.", env=env)
    assert finished.code == 0 and (workspace / "a.txt").read_text() == "A", finished.stderr
    assert key not in str([request.headers for request in model.requests])
    wait_until(lambda: team.listed()[0]["output_tokens"] == 40)
    (used,) = team.listed()
    assert (used["input_tokens"], used["cached_tokens"]) == (2000, 1800)
    assert "2,000     90%" in team.keys("list").stdout

    team.keys("revoke", "ada")
    refused = cli.run("Again.", env=env)
    assert refused.code and "unknown or revoked" in refused.stderr


@pytest.mark.extended
def test_the_serve_commands_trust_the_operators_own_certificate(team, model, cli):
    model.improvise = lambda _: Reply("Go on")
    options = ("--developers", 1, "--seconds", 1, "--context", "8k", "--pauses", 0.01)
    options += ("--first-token", 99, "--stall", 99, "--speed", 0)
    key = {"KIMI_AGENT_API_KEY": team.add("ada", "--rate", 100_000)}
    trusting = key | {"SSL_CERT_FILE": str(team.certificate)}
    loaded = cli("serve", "load", team.url, *options, env=trusting)
    assert loaded.code == 0, loaded.stderr
    assert "not the proxy" in cli("serve", "status", team.url, env=trusting).stderr
    for env in (key, key | {"SSL_CERT_FILE": "absent.pem"}):
        assert "SSL_CERT_FILE" in cli("serve", "status", team.url, env=env).stderr


def test_a_revoked_key_is_refused_on_a_connection_that_is_kept_alive(team):
    keys = [team.add("ada"), team.add("bo")]
    connection = http.client.HTTPSConnection("127.0.0.1", team.port, context=team.tls)

    def status(key):
        connection.request("GET", "/v1/models", headers={"Authorization": f"Bearer {key}"})
        with connection.getresponse() as response:
            response.read()
            return response.status

    assert list(map(status, keys)) == [200, 200]
    first = connection.sock
    assert team.keys("revoke", "ada").code == 0
    assert list(map(status, keys)) == [401, 200] and connection.sock is first
    assert list(map(status, [team.add("ada"), keys[0], SERVER_KEY, ""])) == [200, 401, 401, 401]
    connection.close()


def test_only_the_routes_of_inference_are_public(team, model):
    private = ["/metrics", "/health", "/server_info", "/flush_cache", "/workers", "/generate"]
    private += ["/v1/loads", "/v1/models/../../metrics", f"{CHAT}/", "/v1/%6dodels"]
    model.pages |= {path.removeprefix("/v1"): {"private": True} for path in private}
    headers = {"Authorization": f"Bearer {team.add('ada')}"}
    connection = http.client.HTTPSConnection("127.0.0.1", team.port, context=team.tls)
    asked = [(method, path) for method in ("GET", "POST") for path in private]
    for method, path in [*asked, ("POST", "/v1/models"), ("DELETE", CHAT)]:
        connection.request(method, path, headers=headers)
        with connection.getresponse() as response:
            assert response.status == 404 and b"are served here" in response.read(), path
    connection.close()
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://127.0.0.1:{team.port}/v1/models", headers=headers, trust_env=False)


def test_a_stream_arrives_while_the_server_still_holds_back_its_end(team, model):
    model.will(Reply("Hello", first_token_delay=3600))
    with team.client(team.add("ada")) as client, client.stream("POST", CHAT, json=BODY) as reply:
        assert '"role": "assistant"' in next(reply.iter_lines())


def test_long_requests_and_replies_pass_whole(team, model):
    whole = Reply("é" * 500_000).whole()
    model.will(whole, Reply("x" * 300_000, pieces=3000))
    body = BODY | {"messages": [{"role": "user", "content": "y" * 8_000_000}]}
    with team.client(team.add("ada")) as client:
        assert client.post(CHAT, json=body, headers={SESSION_HEADER: "s"}).text == whole.body
        assert client.post(CHAT, json=BODY).text.count("x" * 100) == 3000
    assert model.requests[0].headers[SESSION_HEADER] == "s"
    assert model.requests[0].body == body and team.listed(2)[0]["input_tokens"] == 2000


def test_a_rate_limit_binds_only_its_own_key(team):
    slow, other = team.add("ada", "--rate", 3), team.add("bo")
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(team.status, [slow] * 8)) == [200] * 3 + [429] * 5
    assert team.status(other) == 200
    assert [(key["requests"], key["limited"]) for key in team.listed(9)] == [(3, 5), (1, 0)]


async def refusal(team, key):
    """Sends a long prompt as the agent does. Such a client stops reading when a write fails."""
    options = {"verify": team.tls, "trust_env": False, "timeout": 60}
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, **options) as client:
        answer = await client.post(team.url + CHAT, content=b"y" * 8_000_000)
    failure = classify(answer.status_code, answer.json(), answer.headers.get("Retry-After"))
    return answer.status_code, failure.kind


def test_a_refusal_reaches_the_agent_however_long_its_request_is(team, model):
    key = team.add("ada", "--rate", 1)
    assert team.status(key) == 200
    assert asyncio.run(refusal(team, key)) == (429, Kind.RATE_LIMIT)
    assert asyncio.run(refusal(team, "unknown"))[0] == 401 and not model.requests


@pytest.mark.extended
def test_the_proxy_may_start_first_and_the_agent_waits_for_the_server(stopped):
    key = stopped.add("ada", "--rate", 100_000)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        assert "warning: Cannot reach" in stopped.up(f"http://127.0.0.1:{port}").stderr
        wait_until(lambda: "is DOWN" in (stopped.store.folder / "proxy.log").read_text())
        assert asyncio.run(refusal(stopped, key)) == (503, Kind.BUSY)
    with ScriptedModel(port=port):
        wait_until(lambda: stopped.status(key) == 200)


def test_names_stay_text_and_no_key_is_in_a_file_or_a_command_line(team, home):
    name = '-José "$(id)"; del map %[src] {0} # ${HOME}\''
    key = team.add(name)
    with team.client(key) as client:
        assert client.get("/v1/models", params={"key": key}).status_code == 200
        assert client.get(f"/{key}").status_code == 404
    assert team.listed(2)[0]["user"] == name and name in team.keys("list").stdout
    assert key not in team.keys("revoke", key).stderr
    files = {path: path.read_text() for path in home.state.rglob("*") if path.is_file()}
    assert [path.name for path, text in files.items() if "José" in text] == ["keys.json"]
    process = psutil.Process(KeyProxy(team.store).pid())
    shown = "".join([*files.values(), *process.cmdline()])
    assert key not in shown and SERVER_KEY not in shown and process.uids().effective != 0
    assert team.store.folder.stat().st_mode & 0o077 == 0


@pytest.mark.extended
def test_keys_revocations_and_usage_outlast_a_killed_proxy(team, model):
    keys = [team.add("ada"), team.add("bo")]
    assert team.status(keys[0]) == 200 and team.listed(1)
    psutil.Process(KeyProxy(team.store).pid()).kill()
    wait_until(lambda: not KeyProxy(team.store).pid())
    assert team.keys("revoke", "bo").code == 0 and "not running" in team.keys("list").stdout
    assert team.up(model.url, KIMI_SERVE_KEY=SERVER_KEY).code == 0
    assert list(map(team.status, keys)) == [200, 401] and team.listed(3)[0]["requests"] == 2
    assert "Stopped" in team.keys("down").stdout and "No proxy" in team.keys("down").stdout


def test_by_default_it_serves_what_serve_up_started(stopped, model, home):
    assert "serve up" in stopped.up().stderr
    model.key = SERVER_KEY
    record = {"version": 1, "url": model.url.removesuffix("/v1"), "model": "m", "context": 1}
    record |= {"log": "", "admin_key": "a", "key": SERVER_KEY}
    write_files(home.state, {"serve/server.json": json.dumps(record)})
    assert stopped.up().code == 0 and stopped.status(stopped.add("ada")) == 200


@pytest.mark.extended
@pytest.mark.parametrize(("trusted", "status"), [(True, 200), (False, 503)])
def test_a_server_behind_tls_is_verified(stopped, tmp_path, certificate, trusted, status):
    write_files(tmp_path / "site", {"v1/models": '{"data": [{}]}'})
    env = {"SSL_CERT_FILE": str(certificate)} if trusted else {}
    with serving(tmp_path / "site", certificate) as server:
        assert stopped.up(f"https://localhost:{server.server_port}", **env).code == 0
        assert stopped.status(stopped.add("ada")) == status
    assert all("authorization" not in map(str.lower, headers) for _, headers in server.seen)


@pytest.mark.extended
def test_a_proxy_that_cannot_start_names_the_cause(stopped, model):
    with socket.create_server(("127.0.0.1", stopped.port)):
        assert "Address already in use" in stopped.up(model.url).stderr
    assert "--cert-key" in stopped.keys("up", model.url, "--cert", "missing.pem").stderr
    assert "no path" in stopped.up(f"{model.url}/more").stderr
    model.key = SERVER_KEY
    assert "KIMI_SERVE_KEY" in stopped.up(model.url).stderr
    assert not KeyProxy(stopped.store).pid()
    assert stopped.up(model.url, KIMI_SERVE_KEY=SERVER_KEY).code == 0
    assert "is running" in stopped.up(model.url, KIMI_SERVE_KEY=SERVER_KEY).stderr


def test_bad_names_and_stores_are_refused_and_nothing_is_lost(stopped):
    stopped.add("ada")
    file = stopped.store.folder / "keys.json"
    before = file.read_text()
    for name, said in [("ada", "has a key"), ("a\nb", "printable"), ("", "printable")]:
        assert said in stopped.keys("add", name).stderr and file.read_text() == before
    for text, said in [('{"version": 2}', "newer"), (before[:-9], "Cannot read")]:
        file.write_text(text)
        assert said in stopped.keys("add", "bo").stderr and file.read_text() == text


def test_a_store_of_the_first_format_opens(stopped):
    key = {"user": "ada", "id": "0" * 12, "sha256": "f" * 64, "rate": 5}
    stored = {"version": 1, "keys": [key | {"created": "2026-01-02T03:04:05Z", "revoked": None}]}
    write_files(stopped.store.folder, {"keys.json": json.dumps(stored)})
    assert [(key["user"], key["rate"]) for key in stopped.listed()] == [("ada", 5)]


@pytest.mark.extended
def test_keys_that_are_added_at_once_all_work(team):
    with ThreadPoolExecutor(6) as pool:
        assert [team.status(key) for key in pool.map(team.add, "abcdef")] == [200] * 6
