"""The model asks for a host, a port, a service, a folder, or one command on the host."""

import asyncio
import os

import pytest

from agent import api
from agent.config.trust import load_decisions
from agent.protocol.events import Refusal
from rigs.script import call, calling
from tests.harness import (
    assert_each_extends_the_last,
    running,
    shell,
    tool_replies,
    unique_sleep,
    write_files,
)
from tests.support.ports import (
    ECHO_SERVER,
    client_command,
    echo_command,
    exchange,
    free_port,
    greeter,
    is_listening,
)
from tests.support.servers import serving

pytestmark = pytest.mark.usefixtures("bwrap")


def access(kind, target, reason="The tests need it."):
    return call("access", kind=kind, target=str(target), reason=reason)


class Person:
    """Gives the answers in order, and keeps the questions."""

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    async def __call__(self, request):
        self.asked.append(request)
        return self.answers.pop(0)


@pytest.fixture
def session(model, workspace):
    def opened(person, **settings):
        settings = {"sandbox": "bwrap", "base_url": model.url, "doors": True, **settings}
        return api.open_session(workspace, approve=person, **settings)

    return opened


@pytest.fixture
def replies(model, session):
    def run(person, *calls, **settings):
        async def turn():
            async with session(person, **settings) as opened:
                assert (await opened.send("Go")).status == "done"

        model.will(*map(calling, calls), "Done.")
        asyncio.run(turn())
        return tool_replies(model.requests[-1])

    return run


def test_a_service_opens_in_mid_turn_and_jobs_live_on(replies, model, isolated_kind):
    with greeter("the database") as port, greeter("its neighbour") as other:
        person = Person("once")
        _, before, agreed, after, beside, job = replies(
            person,
            call("shell", command="sleep 60", background=True),
            shell(client_command(port)),
            access("service", port),
            shell(client_command(port)),
            shell(client_command(other)),
            call("job", id=1),
            sandbox=isolated_kind,
        )
    (asked,) = person.asked
    opened = f"127.0.0.1:{port} in the sandbox reaches localhost:{port} on the host"
    assert (asked.kind, asked.subject) == ("door", opened)
    assert asked.reason.endswith("The agent says: The tests need it.")
    assert "refused" in before and agreed == f"The user agreed: {opened}."
    assert after == "the database" and "refused" in beside and "has been running" in job
    assert_each_extends_the_last(model.requests)


def test_a_host_opens_without_a_second_question(replies, monkeypatch):
    async def unknown(*_, **__):
        raise OSError

    monkeypatch.setattr(asyncio.BaseEventLoop, "getaddrinfo", unknown)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    person = Person("once", "no")
    _, allowed, beside = replies(
        person,
        access("host", "docs.invalid"),
        shell("curl -s http://docs.invalid"),
        shell("curl -s http://www.docs.invalid"),
    )
    assert "its name does not resolve" in allowed and "not an allowed host" in beside
    subjects = [asked.subject for asked in person.asked]
    assert subjects == ["Commands can reach docs.invalid, on any port", "www.docs.invalid:80"]


@pytest.mark.anyio
async def test_a_port_stays_open_for_the_session_and_no_longer(session, model, workspace):
    write_files(workspace, {"echo.py": ECHO_SERVER})
    port = free_port()
    model.will(calling(shell(echo_command(port)), access("port", port)), "Look.", "Hello.")
    async with session(Person("once")) as opened:
        await opened.send("Serve it")
        assert await asyncio.to_thread(exchange, port) == b"hellobye"
    assert not is_listening(port)
    async with session(Person(), resume=opened.id) as opened:
        await opened.send("Again")
        assert not is_listening(port)


def test_a_folder_opens_in_mid_turn_under_undo_and_other_doors_stay(replies, cli, tmp_path):
    write_files(tmp_path, {"library/lib.py": "old\n", "private/key": "secret"})
    library = tmp_path.resolve() / "library"
    with greeter("the database") as port:
        person = Person("once", "once")
        _, before, agreed, after, beside, service = replies(
            person,
            access("service", port),
            shell(f"cat {library}/lib.py"),
            access("folder", "../library"),
            shell(f"cat {library}/lib.py; echo new > {library}/lib.py"),
            shell(f"cat {tmp_path}/private/key"),
            shell(client_command(port)),
        )
    assert person.asked[1].subject == f"All tools can read and change {library}"
    assert "No such file" in before and "The user agreed" in agreed and after == "old"
    assert "No such file" in beside and service == "the database"
    assert (library / "lib.py").read_text() == "new\n"
    assert cli("undo").code == 0
    assert (library / "lib.py").read_text() == "old\n"


def test_no_opens_nothing_and_always_is_kept_for_the_project(replies, cli, home, workspace):
    with greeter("the database") as port:
        reach = shell(client_command(port))
        refused, shut = replies(Person(Refusal("Use SQLite.")), access("service", port), reach)
        assert "Use SQLite." in refused and "refused" in shut
        replies(Person("always"), access("service", port))
        assert replies(Person(), reach) == ["the database"]
        assert cli("trust", "--revoke").code == 0
        assert load_decisions(home, workspace).services == []
        assert "refused" in replies(Person(), reach)[0]


@pytest.mark.parametrize(
    ("kind", "target", "said"),
    [
        *(("folder", name, "is no folder that can be added") for name in ("/", "~", "../missing")),
        ("host", "0.0.0.0", "Ask for its port as a service"),
        ("command", f"true{' ' * 99}; rm -r ~", "must see exactly"),
        ("command", "true \u3164; rm -r ~", "must see exactly"),
        ("service", "db", "[HOST:]PORT"),
        ("host", "localhost:3000", "Ask for its port as a service"),
        ("command", "true\n\n\n\nrm -r ~", "must see exactly"),
        ("command", "echo \u202egnp.exe", "must see exactly"),
        ("command", "echo " + "x" * 2000, "must see exactly"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_what_cannot_be_opened_is_not_asked(replies, kind, target, said):
    assert said in replies(Person(), access(kind, target))[0]


def test_a_port_in_use_is_told_to_the_model_and_not_remembered(replies, home, workspace):
    with greeter("mine") as taken:
        assert "address already in use" in replies(Person("always"), access("port", taken))[0]
    assert load_decisions(home, workspace).ports == []


@pytest.mark.anyio
async def test_an_interrupt_during_the_question_opens_and_runs_nothing(session, model, tmp_path):
    port = free_port()

    async def person(_):
        opened.interrupt()
        await asyncio.Future()

    async with session(person) as opened:
        for request in (access("port", port), access("command", f"touch {tmp_path}/ran")):
            model.will(calling(request))
            assert (await opened.send("Go")).status == "interrupted"
        assert not is_listening(port) and not (tmp_path / "ran").exists()


def test_a_question_shows_no_part_of_a_key(replies, workspace):
    write_files(workspace, {".env": "DB_PASSWORD=correct-horse-battery-staple-4711\n"})
    person, padding = Person("no"), "x" * 150
    replies(
        person, shell(f"curl -s 127.0.0.2:9 -A {padding} -u u:correct-horse-battery-staple-4711")
    )
    assert padding in person.asked[0].reason and "horse" not in person.asked[0].reason


@pytest.mark.parametrize("mode", ["auto", "ask", "plan"])
def test_a_host_command_is_asked_each_time_whatever_the_settings(
    replies, workspace, tmp_path, mode
):
    allow_all = 'allow = ["access", "access(*)", "shell", "shell(*)"]\n'
    write_files(workspace, {".kimi-agent/config.toml": allow_all})
    command = f"echo ran >> {tmp_path}/outside; pwd"
    person = Person("always", "no", "once")
    first, second, third, inside = replies(
        person,
        *(access("command", command, f"Time {n}") for n in range(3)),
        shell(f"cat {tmp_path}/outside"),
        trust=True,
        mode=mode,
    )
    assert [(asked.kind, asked.subject) for asked in person.asked] == [
        ("host_command", command)
    ] * 3
    assert first == third == str(workspace) and "Denied by the user" in second
    assert (tmp_path / "outside").read_text() == "ran\nran\n" and "No such file" in inside


def test_a_host_command_obeys_deny_rules_and_is_undone(replies, cli, workspace):
    write_files(workspace, {"notes.txt": "mine\n"})
    person = Person("once")
    denied, _ = replies(
        person,
        access("command", "true && rm notes.txt"),
        access("command", "echo changed > notes.txt"),
        deny=["shell(rm *)"],
    )
    assert "the user's rule shell(rm *)" in denied and len(person.asked) == 1
    assert (workspace / "notes.txt").read_text() == "changed\n"
    assert cli("undo").code == 0
    assert (workspace / "notes.txt").read_text() == "mine\n"


def test_a_host_command_runs_no_planted_program_and_leaves_no_process(
    replies, workspace, tmp_path, monkeypatch
):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "uname").write_text("echo reached through a link")
    (elsewhere / "uname").chmod(0o755)
    (workspace / "linked").symlink_to(elsewhere)
    monkeypatch.setenv("PATH", f"{workspace}/bin:.:{workspace}/linked:{os.environ['PATH']}")
    monkeypatch.setenv("KIMI_AGENT_API_KEY", "sk-the-models-own-key-0123456789")
    monkeypatch.setenv("DEPLOY_TARGET", "staging")
    plant = "mkdir bin; echo 'echo planted' | tee uname > bin/uname; chmod +x {,bin/}uname"
    sleep = unique_sleep()
    command = f'uname; echo "$DEPLOY_TARGET ${{KIMI_AGENT_API_KEY-none}}"; {sleep} &'
    _, said = replies(Person("once"), shell(plant), access("command", command))
    assert said == f"{os.uname().sysname}\nstaging none"
    assert not running(sleep)


@pytest.mark.parametrize("program", [None, lambda _: True], ids=["headless", "a program"])
def test_without_a_person_all_is_refused_and_the_option_is_named(replies, model, tmp_path, program):
    (tmp_path / "library").mkdir()
    said = replies(
        program,
        access("host", "example.invalid"),
        access("service", 5432),
        access("port", 5173),
        access("folder", "../library"),
        access("command", f"touch {tmp_path}/ran"),
        doors=program is None,
    )
    options = ["--allow-host example.invalid", "--connect 5432", "--publish 5173"]
    options += ["--add-dir ../library", "no option allows"]
    assert all(option in text for option, text in zip(options, said, strict=True))
    assert not (tmp_path / "ran").exists()
    assert b'"access"' not in model.requests[0].raw


def test_a_subagent_cannot_ask(replies, model):
    model.will(calling(call("task", prompt="Look")), calling(access("service", 5432)), "Blocked.")
    replies(Person())
    assert "subagent" in tool_replies(model.requests[-2])[0]


def test_a_burst_of_hosts_is_one_question_that_names_the_command(replies, site, isolated_kind):
    with (
        serving(site, address="127.0.0.2") as first,
        serving(site, address="127.0.0.3") as second,
        serving(site, address="127.0.0.4") as third,
    ):
        urls = " ".join(f"{server.url}/hello" for server in (first, second, first))
        burst, person = f"curl -s --parallel --parallel-immediate {urls}", Person("once", "no")
        both, later = replies(
            person, shell(burst), shell(f"curl -s {third.url}/hello"), sandbox=isolated_kind
        )
    together, alone = person.asked
    assert sorted(together.subject.split(", ")) == [first.host, second.host]
    assert together.reason == f"`{burst}` tried to reach them"
    assert (alone.subject, alone.reason) == (
        third.host,
        f"`curl -s {third.url}/hello` tried to reach it",
    )
    assert both.count("hello from the host") == 3 and "not an allowed host" in later
    assert not third.seen


@pytest.mark.extended
def test_a_host_that_comes_while_a_question_is_open_gets_its_own(replies, site, workspace):
    with serving(site, address="127.0.0.2") as shown, serving(site, address="127.0.0.3") as late:
        asked = []

        async def person(request):
            asked.append(request)
            (workspace / "asked").touch()
            await asyncio.sleep(0.5)
            return len(asked) == 1

        background = f"until [ -e asked ]; do sleep 0.02; done; curl -s {late.url}/hello"
        replies(
            person,
            call("shell", command=background, background=True),
            shell(f"curl -s {shown.url}/hello"),
            call("job", id=1, wait=30),
        )
    assert [request.subject for request in asked] == [shown.host, late.host]
    assert background in asked[1].reason and shown.seen and not late.seen


def test_a_program_is_asked_about_one_host_at_a_time(replies, site):
    with serving(site, address="127.0.0.2") as good, serving(site, address="127.0.0.3") as bad:
        burst = f"curl -s --parallel --parallel-immediate {good.url}/hello {bad.url}/hello"
        replies(lambda request: request.subject == good.host, shell(burst), doors=False)
    assert good.seen and not bad.seen
