"""Doors with real programs on both sides: Vite and Chromium, and a test suite and PostgreSQL."""

import asyncio
import contextlib
import glob
import json
import os
import shutil
import signal
import subprocess
import tempfile
import urllib.request
from urllib.parse import parse_qsl, urlsplit

import pytest

from agent.sandbox.backends.docker.image import DEFAULT_IMAGE
from rigs.script import call, calling
from rigs.system import install
from tests.harness import make_repository, say, wait_until, write_files
from tests.support.fixing import doing
from tests.support.ports import free_port, is_listening
from tests.support.servers import serving
from tests.support.skipping import unavailable

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.usefixtures("user_home")]

MAIN = """
import { text } from './text.js'
const load = Math.random()
function show(words) {
  document.body.textContent = words
  fetch(`%s/hello?load=${load}&shown=${document.body.textContent}`, { mode: 'no-cors' })
}
show(text)
import.meta.hot.accept('./text.js', (module) => show(module.text))
"""
# No name resolves but localhost, so the browser cannot reach its maker's services.
BROWSER = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
)
SHOP = {
    "requirements.txt": "psycopg[binary]\npytest\n",
    "shop.py": "total = lambda db: db.execute('select max(price) from items').fetchone()[0]\n",
    "test_shop.py": """
import os, psycopg, shop
def test_total():
    with psycopg.connect(os.environ["DATABASE_URL"]) as db:
        db.execute("create temp table items as select generate_series(1, 100) as price")
        assert shop.total(db) == 5050
""",
}


@pytest.fixture(params=["docker", "bwrap"])
def sandbox(request):
    request.getfixturevalue(request.param)
    return request.param


@contextlib.contextmanager
def running_group(argv, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, start_new_session=True, **quiet, **options) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGINT)


@pytest.fixture
def browse(tmp_path):
    if not install({"chromium": "chromium"}):
        unavailable("There is no Chromium.")
    argv = ["chromium", *BROWSER, f"--user-data-dir={tmp_path / 'browser'}"]
    if os.geteuid() == 0:
        argv.append("--no-sandbox")
    with contextlib.ExitStack() as closing:
        yield lambda url: closing.enter_context(running_group([*argv, url]))


@pytest.fixture(scope="module")
def postgresql():
    """Yields the port of a server that wants a password."""
    install({"pg_ctlcluster": "postgresql"})
    found = glob.glob("/usr/lib/postgresql/*/bin/initdb") or [shutil.which("initdb")]
    programs = os.path.dirname(found[0] or unavailable("There is no PostgreSQL."))
    port, account = free_port(), {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        if account:
            shutil.chown(folder, "nobody")
        with open(f"{folder}/password", "w") as file:
            file.write("opensesame-4711")
        setup = ["-D", "data", "-U", "shop", "-A", "scram-sha-256", "--pwfile", "password", "-N"]
        subprocess.run([f"{programs}/initdb", *setup], cwd=folder, check=True, **account)
        serve = [f"{programs}/postgres", "-D", "data", "-p", str(port), "-k", ""]
        with running_group(serve, cwd=folder, **account):
            ready = [f"{programs}/pg_isready", "-q", "-h", "localhost", "-p", str(port)]
            wait_until(lambda: subprocess.run(ready).returncode == 0)
            yield port


def answers(url):
    with contextlib.suppress(OSError):
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).status == 200
    return False


@pytest.mark.anyio
async def test_vite_hot_reloads_a_page_in_a_browser_on_the_host(
    agent, model, workspace, site, browse, sandbox
):
    package = {"type": "module", "scripts": {"dev": "vite"}, "devDependencies": {"vite": "6"}}
    port, flags = free_port(), {"sandbox": sandbox, "setup": "npm install"}
    if sandbox == "docker":
        flags |= {"image": DEFAULT_IMAGE, "packages": ["nodejs", "npm"]}
    with serving(site) as witness:
        files = {
            "package.json": json.dumps(package),
            "index.html": '<script type="module" src="/main.js"></script>',
            "main.js": MAIN % witness.url,
            "text.js": "export const text = 'before'\n",
        }
        write_files(workspace, files)
        model.will(calling(call("shell", command="npm run dev", background=True)), "It runs.")
        model.will(calling(call("edit", path="text.js", old="before", new="after")), "Changed.")
        async with agent.session(publish=[f"5173:{port}"], **flags) as session:
            await say(session, "Start the server")
            await asyncio.to_thread(wait_until, lambda: answers(f"http://localhost:{port}"), 120)
            browse(f"http://localhost:{port}")
            await asyncio.to_thread(wait_until, lambda: witness.seen, 120)
            await say(session, "Change the text")
            await asyncio.to_thread(wait_until, lambda: len(witness.seen) > 1, 60)
    first, second = (dict(parse_qsl(urlsplit(line.split()[1]).query)) for line, _ in witness.seen)
    assert (first["shown"], second["shown"]) == ("before", "after")
    assert first["load"] == second["load"], "the page was loaded again, not hot-reloaded"
    assert not is_listening(port)


def test_a_suite_uses_postgresql_on_the_host_and_a_fix_is_proven_with_it(
    fix, model, workspace, postgresql, monkeypatch
):
    make_repository(workspace, SHOP)
    address = f"postgresql://shop:opensesame-4711@localhost:{postgresql}/postgres"
    monkeypatch.setenv("DATABASE_URL", address)
    flags = {"setup": "auto", "env": ["DATABASE_URL"], "connect": [postgresql]}
    model.will(*doing(call("edit", path="shop.py", old="max", new="sum"), "pytest -q"))
    outcome = fix(flags=flags)
    assert outcome.status == "fixed", outcome.error
    assert b"assert 100 == 5050" in model.requests[0].raw and b"1 passed" in model.requests[-1].raw
    assert not any(b"opensesame" in request.raw for request in model.requests)

    down = free_port()
    monkeypatch.setenv("DATABASE_URL", address.replace(str(postgresql), str(down)))
    outcome = fix(flags=flags | {"connect": [down]})
    assert outcome.status == "error"
    assert f"The service localhost:{down} does not answer. Start it" in outcome.error
