"""Proxy variables and private authorities, over real TLS and real proxies on this machine."""

import contextlib
import os
import socket
import socketserver
import ssl
import threading

import pytest

from agent.config.proxies import proxy_for
from agent.errors import UsageError
from agent.protocol.events import Retrying
from rigs.scripted_model import ScriptedModel
from tests.support.servers import make_certificate


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("SSL_CERT", "CURL_CA")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls") / "authority.pem")


@pytest.fixture
def secure(agent, certificate, monkeypatch):
    server, context = ScriptedModel(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    agent.flags["base_url"] = server.url.replace("http:", "https:")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with server:
        server.will("Done")
        yield server


@pytest.fixture
def proxy(secure):
    """Speaks CONNECT and SOCKS 5, and leads only to the scripted model."""

    def pump(source, target):
        with contextlib.suppress(OSError):
            while block := source.recv(65536):
                target.sendall(block)
            target.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            client = self.request
            server.greetings.append(client.recv(4096))
            if server.greetings[-1].startswith(b"\x05"):
                client.sendall(b"\x05\x00")
                client.recv(4096)
                client.sendall(b"\x05\x00\x00\x01" + bytes(6))
            else:
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with socket.create_connection(secure.server_address) as onward:
                threading.Thread(target=pump, args=(client, onward), daemon=True).start()
                pump(onward, client)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.greetings, server.daemon_threads = [], True
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("variable", "scheme", "exempt", "greeting"),
    [
        ("ALL_PROXY", "socks://", "localhost,127.0.0.1", None),
        ("HTTPS_PROXY", "http://", "localhost,127.0.0.1,::1/128,fd00::/8", None),
        ("https_proxy", "", "127.0.0.0/8", None),
        ("ALL_PROXY", "socks://", "fd00::/8", b"\x05"),
        ("https_proxy", "me:pass@", "", b"Proxy-Authorization: Basic bWU6cGFzcw=="),
    ],
)
def test_a_proxy_is_used_unless_the_host_is_exempt(
    agent, proxy, monkeypatch, variable, scheme, exempt, greeting
):
    monkeypatch.setenv(variable, scheme + proxy.address)
    monkeypatch.setenv("NO_PROXY", exempt)
    assert agent.run().result.text == "Done"
    assert greeting in proxy.greetings[0] if greeting else proxy.greetings == []


def test_a_proxy_that_is_down_is_named(agent, secure, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://me:secret@127.0.0.1:1")
    error = agent.run().result.error
    assert "proxy that HTTPS_PROXY names" in error and "secret" not in error


def test_curls_own_variable_names_an_authority_too(agent, secure, certificate, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.setenv("CURL_CA_BUNDLE", str(certificate))
    assert agent.run().result.text == "Done"


def test_an_unknown_authority_is_named_at_once(agent, secure, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    turn = agent.run()
    assert "self-signed" in turn.result.error and "SSL_CERT_FILE" in turn.result.error
    assert not turn.of(Retrying)


def test_https_to_a_plain_server_is_named(agent, model):
    assert "http://" in agent.run(base_url=model.url.replace("http:", "https:")).result.error


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("SSL_CERT_FILE", "/no/such.pem", "which SSL_CERT_FILE names: No such file"),
        ("HTTPS_PROXY", "ftp://me:secret@host", "HTTPS_PROXY is not the URL of a proxy"),
    ],
)
def test_a_variable_that_cannot_work_is_named(agent, secure, monkeypatch, variable, value, said):
    monkeypatch.setenv(variable, value)
    with pytest.raises(UsageError, match=said) as error:
        agent.run()
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("exempt", "host", "is_direct"),
    [
        ("*", "a.test", True),
        ("a.test", "api.a.test", True),
        (" b.test, .A.test.", "a.test", True),
        ("*.a.test", "api.a.test", True),
        ("a.test", "nota.test", False),
        ("a.test:8443", "a.test:8443", True),
        ("a.test:8443", "a.test", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("0.1", "10.0.0.1", False),
        ("fd00::/8", "[fd00::5]", True),
        ("[::1]", "[::1]", True),
        ("fd00::/8,<local>,", "10.1.2.3", False),
    ],
)
def test_no_proxy_takes_names_and_networks(monkeypatch, exempt, host, is_direct):
    monkeypatch.setenv("all_proxy", "proxy.test")
    monkeypatch.setenv("no_proxy", exempt)
    expected = None if is_direct else ("http://proxy.test:1080", "all_proxy")
    assert proxy_for(f"https://{host}/v1") == expected
