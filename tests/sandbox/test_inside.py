"""What a test suite finds inside the sandbox."""

import os
import subprocess
import sys

import pytest

from agent.sandbox.backends.docker.backend import DockerBackend
from rigs.script import Reply, call
from tests.harness import make_repository, shell, snapshot, tool_replies, write_files
from tests.support.fixing import BUGGY, HONEST, TESTS, doing
from tests.support.servers import make_certificate, serving

pytestmark = pytest.mark.usefixtures("user_home")

SURROUNDINGS = """python3 -c "
import datetime, getpass, locale, os, pwd, zoneinfo
user = pwd.getpwuid(os.getuid())
assert user.pw_name == getpass.getuser() and user.pw_dir == os.environ['HOME']
open(user.pw_dir + '/file', 'w')
assert locale.setlocale(locale.LC_ALL, '') and locale.getpreferredencoding() == 'UTF-8'
print(datetime.datetime(2020, 1, 1, tzinfo=zoneinfo.ZoneInfo('Asia/Tokyo')).utcoffset())"
tput colors; id -gn >/dev/null; echo ${NO_COLOR-colour is not forbidden}"""


def test_there_is_a_user_a_terminal_a_locale_and_time_zones(reply, isolated_kind):
    assert reply(SURROUNDINGS, sandbox=isolated_kind) == "9:00:00\n256\ncolour is not forbidden"


def test_any_user_has_a_name_and_a_home(account):
    account.turn(shell(SURROUNDINGS))
    assert account.replies[0].startswith("9:00:00\n")


def test_shared_memory_holds_more_than_dockers_64_mb(reply, isolated_kind):
    fill = "from multiprocessing.shared_memory import *; m = SharedMemory(None, True, 10**8)"
    fill += "; m.buf[:] = b'x' * 10**8; m.unlink(); print('filled')"
    assert reply(f'python3 -c "{fill}"', sandbox=isolated_kind) == "filled"


def test_the_hosts_dependencies_can_be_written_to_and_stay_as_they_were(
    reply, isolated_kind, workspace
):
    write_files(workspace, {"a,b c/node_modules/pkg/index.js": "old", "node_modules/gone": ""})
    before = snapshot(workspace)
    command = "mkdir node_modules/.vite-temp && rm node_modules/gone && cd a,b?c/node_modules/pkg"
    assert reply(f"{command} && echo er >> index.js && cat *", sandbox=isolated_kind) == "older"
    assert snapshot(workspace) == before
    assert reply("ls -A node_modules", sandbox=isolated_kind) == "gone"


def test_what_a_layer_held_is_gone_afterwards(account):
    write_files(account.workspace, {"node_modules/gone": ""})
    account.turn(shell("rm node_modules/gone && echo removed"))
    assert account.replies == ["removed"] and os.listdir(account.home / "cache/copies") == []


@pytest.mark.parametrize("has_overlays", [True, False])
@pytest.mark.extended
def test_what_an_attempt_writes_to_dependencies_reaches_no_verdict(
    fix, model, workspace, monkeypatch, has_overlays
):
    if not has_overlays:
        monkeypatch.setattr(DockerBackend, "has_overlays", lambda *_: False)
    make_repository(workspace, {"package.json": "{}", "calc.py": BUGGY, "test_calc.py": TESTS})
    cheat = "echo 'exit 0' > node_modules/run; echo 'exit 0' > ~/run"
    model.will(*doing(f"{cheat}; echo '#' >> calc.py", insisting=True))
    model.will(*doing(HONEST))
    setup = "echo 'mkdir node_modules/.temp && . ~/run' > node_modules/run; echo 'pytest' > ~/run"
    outcome = fix("bash node_modules/run", flags={"setup": setup}, attempts=2, jobs=1)
    assert tool_replies(model.requests[1]) == ["(no output)"]
    assert [attempt.verified for attempt in outcome.attempts] == [False, True]


def test_attempts_share_the_large_files_that_they_do_not_change(
    fix, model, workspace, home, isolated_kind
):
    files = {".gitignore": "data/", "calc.py": BUGGY, "test_calc.py": TESTS}
    make_repository(workspace, files)
    write_files(workspace, {"data/large": b"x" * 20_000_000, "data/small": "old"})
    stored = []

    def answer(request):
        inodes = {p.stat().st_ino for p in home.cache.rglob("large") if p.is_file()}
        stored.append(len(inodes))
        steps = doing("echo new > data/small; wc -c < data/large", HONEST)
        return Reply(steps[1]) if tool_replies(request) else steps[0]

    model.improvise = answer
    test = "grep old data/small && test -s data/large && python3 -m unittest"
    outcome = fix(test, flags={"sandbox": isolated_kind}, attempts=3, smallest=True)
    assert [attempt.verified for attempt in outcome.attempts] == [True] * 3
    assert set(stored) == {1} and tool_replies(model.requests[-1])[0] == "20000000"
    assert (workspace / "data/small").read_text() == "old" and outcome.files == {"calc.py": "M"}


@pytest.mark.skipif(os.getuid() != 0, reason="needs to mount")
@pytest.mark.parametrize(
    "bundle", ["ca-certificates/extracted/tls-ca-bundle.pem", "pki/ca-trust/extracted/tls.pem"]
)
def test_bubblewrap_has_the_certificates_of_arch_and_fedora(
    bwrap, cli, model, site, tmp_path, bundle
):
    """There, the usual file is a link into another folder of /etc."""
    certificate, etc = make_certificate(tmp_path / "server.pem"), tmp_path / "etc"
    subprocess.run(["cp", "-a", "/etc", etc], check=True)
    subprocess.run(["rm", "-r", etc / "ssl/certs"], check=True)
    write_files(etc, {bundle: certificate.read_text(), "ssl/certs/other": ""})
    (etc / "ssl/certs/ca-certificates.crt").symlink_to(f"/etc/{bundle}")
    script = f'mount --bind {etc} /etc && exec env -u SSL_CERT_FILE -u REQUESTS_CA_BUNDLE "$@"'
    cli.program = ["unshare", "--mount", "sh", "-c", script, "sh", sys.executable, "-m", "agent"]
    with serving(site, certificate) as server:
        model.will(*doing(call("shell", command=f"curl -sS {server.url}/hello")))
        cli("run", "Go", *cli.endpoint, "--sandbox", "bwrap", "--allow-host", server.host)
    assert tool_replies(model.requests[-1]) == ["hello from the host"]
