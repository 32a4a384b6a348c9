import subprocess

import pytest

from agent.sandbox.network.policy import NetworkPolicy
from rigs.script import call, calling
from tests.harness import tool_replies, write_files
from tests.support.servers import Handler, serving

PAGE = (
    "<meta charset=gbk><script>x()</script><h1>标题</h1><p>See <a href='b'>a_b</a>.<pre>f(1)</pre>"
)


@pytest.fixture
def site(tmp_path):
    files = {
        "docs/index.html": PAGE.encode("gbk"),
        "long.txt": "a" * 30_000 + "END",
        "x.bin": b"\0\1",
    }
    write_files(tmp_path / "site", files)
    with serving(tmp_path / "site") as server:
        yield server


def test_pages_come_as_markdown_a_part_at_a_time(open_tools, site):
    tools = open_tools("none", policy=NetworkPolicy([site.host]))
    page = tools("fetch", url=f"{site.url}/docs").text
    assert (
        page
        == f"# 标题\n\nSee [a_b]({site.url}/docs/b).\n\n```\nf(1)\n```\n[From {site.url}/docs/]"
    )
    assert tools("fetch", url=f"{site.url}/long.txt").text.endswith("offset=30000]")
    assert tools("fetch", url=f"{site.url}/long.txt", offset=30_000).text == "END"
    assert (
        tools("fetch", url=f"{site.url}/docs/", find="F(1").text == f"f(1)\n[From {site.url}/docs/]"
    )
    for url, cause in [("/x.bin", "binary"), ("/none", "HTTP 404")]:
        failed = tools("fetch", url=site.url + url)
        assert failed.is_error and cause in failed.text
    assert "not an http" in tools("fetch", url="file:///etc/hostname").text


def test_it_obeys_the_allow_list_in_every_sandbox(agent, model, site, kind):
    model.will(*[calling(call("fetch", url=f"{site.url}/long.txt")), "Done"] * 2)
    agent.run(sandbox=kind)
    assert f"--allow-host {site.host}" in tool_replies(model.requests[1])[0] and not site.seen
    agent.run(sandbox=kind, allow_hosts=[site.host])
    assert tool_replies(model.requests[3])[0].startswith("aaa")


def test_neither_a_redirect_nor_a_name_leads_to_what_is_not_allowed(
    open_tools, site, tmp_path, monkeypatch
):
    def redirect(handler):
        handler.send_response(302)
        handler.send_header("Location", f"{site.url}/long.txt")
        handler.send_header("Content-Length", "0")
        handler.end_headers()

    monkeypatch.setattr(Handler, "do_GET", redirect)
    with serving(tmp_path) as allowed:
        tools = open_tools(
            "none", policy=NetworkPolicy([allowed.host, f"localhost:{site.server_port}"])
        )
        assert "not an allowed host" in tools("fetch", url=allowed.url).text and allowed.seen
        assert "private address" in tools("fetch", url=f"http://localhost:{site.server_port}").text
    assert not site.seen


def test_https_is_checked_against_the_name(open_tools, tmp_path, monkeypatch):
    pem = tmp_path / "site.pem"
    options = "-newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run(
        ["openssl", "req", "-x509", *options.split(), "-keyout", pem, "-out", pem], check=True
    )
    write_files(tmp_path, {"site/a.txt": "secure"})
    with serving(tmp_path / "site", pem) as site:
        named = f"localhost:{site.server_port}"
        tools = open_tools("none", policy=NetworkPolicy([site.host, named]))
        assert "CERTIFICATE_VERIFY_FAILED" in tools("fetch", url=f"https://{named}/a.txt").text
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        assert tools("fetch", url=f"https://{named}/a.txt").text == "secure"
        assert tools("fetch", url=f"{site.url}/a.txt").is_error
    assert [headers["Host"] for _, headers in site.seen] == [named]
