"""Ports out of the sandbox, and services into it."""

import asyncio
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from agent.config.settings import check_value
from agent.errors import UsageError
from agent.protocol.events import Notice
from rigs.script import calling
from tests.harness import shell, tool_replies, wait_until, write_files
from tests.support.ports import (
    ECHO_SERVER,
    client_command,
    echo_command,
    exchange,
    free_port,
    greeter,
    is_listening,
)


@pytest.fixture(autouse=True)
def echo_server(workspace):
    write_files(workspace, {"echo.py": ECHO_SERVER})


def in_session(agent, work, **flags):
    """Runs `work(session, run)` in an open session, and returns the notices."""
    events = []

    async def main():
        async with agent.session(events.append, **flags) as session:

            async def run(command):
                return (await session.run_command(command)).text

            await work(session, run)

    asyncio.run(main())
    return [event.text for event in events if isinstance(event, Notice)]


def reply_from(port, *arguments):
    return asyncio.to_thread(exchange, port, *arguments)


@pytest.mark.always_on_docker
def test_a_published_port_carries_bytes_both_ways_and_opens_nothing_beside_it(agent, isolated_kind):
    outside, neighbour, data = free_port(), free_port(), os.urandom(3 * 2**20)

    async def work(session, run):
        await run(f"{echo_command(5173)}; {echo_command(neighbour)}")
        assert await reply_from(outside, data) == data + b"bye"
        replies = await asyncio.gather(*(reply_from(outside, b"%d" % n) for n in range(20)))
        assert replies == [b"%dbye" % n for n in range(20)]
        assert not is_listening(neighbour)
        ours = psutil.Process().net_connections("tcp")
        bound = {c.laddr.ip for c in ours if c.status == "LISTEN" and c.laddr.port == outside}
        assert "127.0.0.1" in bound and bound <= {"127.0.0.1", "::1"}
        assert "refused" in await run(client_command(outside))

    notices = in_session(agent, work, sandbox=isolated_kind, publish=[f"5173:{outside}"])
    assert notices == [f"Published: port 5173 of the sandbox is at http://localhost:{outside}"]
    assert not is_listening(outside)


@pytest.mark.always_on_docker
def test_a_service_is_reached_and_nothing_beside_it(agent, isolated_kind):
    with (
        greeter("the database") as port,
        greeter("its neighbour") as other,
        greeter("another address", "127.0.0.2", port),
    ):

        async def work(session, run):
            assert await run(client_command(port)) == "the database"
            assert await run(client_command(port, "localhost")) == "the database"
            assert "refused" in await run(client_command(other))
            assert "refused" in await run(client_command(port, "127.0.0.2"))
            through_the_proxy = await run(f"curl -s --noproxy '' http://127.0.0.1:{other}")
            assert "not an allowed host" in through_the_proxy

        in_session(agent, work, sandbox=isolated_kind, connect=[port])


def test_both_doors_are_shut_by_default_and_to_an_untrusted_project(agent, isolated_kind):
    inside = free_port()
    with greeter("the database") as port:
        settings = f"publish = [{inside}]\nconnect = [{port}]\n"
        write_files(agent.workspace, {".kimi-agent/config.toml": settings})

        async def work(session, run):
            await run(echo_command(inside))
            assert not is_listening(inside)
            said = await run(client_command(port))
            assert "refused" in said and "--connect PORT" in said

        notices = in_session(agent, work, sandbox=isolated_kind)
    assert "ignored: publish, connect" in notices[0]


def test_a_service_can_be_on_another_host_and_take_another_port(agent, bwrap):
    with greeter("far", "127.0.0.2") as far, greeter("near", port=far):

        async def work(session, run):
            assert await run(client_command(far)) == "far"
            assert await run(client_command(6000)) == "near"

        services = [f"127.0.0.2:{far}", f"6000:localhost:{far}"]
        assert in_session(agent, work, sandbox="bwrap", connect=services) == []


def test_a_name_cannot_be_aimed_at_this_machine(agent, bwrap):
    with greeter("private") as port:

        async def work(session, run):
            async def answer(*_, **__):
                return [(0, 0, 0, "", ("127.0.0.1", port))]

            asyncio.get_running_loop().getaddrinfo = answer
            said = await run(client_command(port))
            assert "private" not in said and "leads to a local address" in said

        in_session(agent, work, sandbox="bwrap", connect=[f"db.invalid:{port}"])


def test_a_server_on_ipv6_alone_is_reached(agent, bwrap):
    outside = free_port()

    async def work(session, run):
        if "00000000000000000000000000000001" not in await run("cat /proc/net/if_inet6"):
            pytest.skip("This machine has no IPv6.")
        await run(echo_command(3000, "::1"))
        assert await reply_from(outside) == b"hellobye"
        assert await reply_from(outside, b"again", "::1") == b"againbye"

    in_session(agent, work, sandbox="bwrap", publish=[f"3000:{outside}"])


def test_connections_wait_while_the_servers_queue_is_full(agent, bwrap):
    outside = free_port()

    async def work(session, run):
        await run(f"{echo_command(3000)}; echo $! > pid; kill -STOP $!")
        with ThreadPoolExecutor(8) as pool:  # Its queue holds six.
            answers = pool.map(exchange, [outside] * 8)
            await run("sleep 0.2; kill -CONT $(cat pid)")
            assert await asyncio.to_thread(list, answers) == [b"hellobye"] * 8

    in_session(agent, work, sandbox="bwrap", publish=[f"3000:{outside}"])


def test_doors_outlive_a_restart_of_the_sandbox(agent, bwrap):
    outside = free_port()
    with greeter("the database") as port:

        async def work(session, run):
            await session.reconfigure({"mode": "plan"})
            await session.reconfigure({"mode": "auto"})
            await run(echo_command(3000))
            assert await reply_from(outside) == b"hellobye"
            assert await run(client_command(port)) == "the database"

        notices = in_session(agent, work, sandbox="bwrap", publish=f"3000:{outside}", connect=port)
    assert len(notices) == 1


def test_a_port_in_use_and_a_service_that_is_down_are_named_and_the_run_goes_on(
    agent, model, bwrap
):
    down = free_port()
    model.will(calling(shell(client_command(down))), "Done.")
    with greeter("mine") as taken:
        turn = agent.run(sandbox="bwrap", publish=[f"3000:{taken}"], connect=[down, 80])
        assert exchange(taken, b"") == b"mine"
    assert turn.result.status == "done"
    low, in_use, is_down = (notice.text for notice in turn.of(Notice))
    assert "only root may use it" in low and "--connect SANDBOX_PORT:localhost:80" in low
    assert f"as {taken} on this machine: address already in use" in in_use
    assert "--publish 3000:HOST_PORT" in in_use
    assert f"The service localhost:{down} does not answer: Connection refused" in is_down
    assert is_down in tool_replies(model.requests[-1])[0]
    assert f"127.0.0.1:{down} in the sandbox reaches" in model.requests[0].raw.decode()


def test_a_port_with_no_server_says_so_and_works_once_there_is_one(agent, bwrap):
    outside = free_port()

    async def work(session, run):
        await run("true")
        assert await reply_from(outside) == b""
        await run(echo_command(3000))
        assert await reply_from(outside) == b"hellobye"

    notices = in_session(agent, work, sandbox="bwrap", publish=[f"3000:{outside}"])
    assert "nothing listens on port 3000 in the sandbox" in notices[-1]


def test_a_service_is_never_published_too(agent, bwrap):
    port = free_port()

    async def work(session, run):
        await run("true")
        assert not is_listening(port)

    (notice,) = in_session(agent, work, sandbox="bwrap", publish=[port], connect=[port])
    assert f"Port {port} is taken" in notice


@pytest.mark.parametrize("flags", [{"sandbox": "none"}, {"sandbox": "bwrap", "network": "full"}])
def test_a_sandbox_on_the_hosts_own_loopback_needs_no_relay(agent, bwrap, flags):
    same, moved, far = free_port(), free_port(), free_port()
    with greeter("the database") as port:

        async def work(session, run):
            await run(echo_command(same))
            assert await reply_from(same) == await reply_from(moved) == b"hellobye"
            assert await run(client_command(port)) == "the database"
            assert not is_listening(far)
            with pytest.raises(UsageError, match="cannot be closed"):
                await session.close_door("port", str(same))

        published, services = [same, f"{same}:{moved}"], [port, f"127.0.0.2:{far}"]
        refused, *notices = in_session(agent, work, publish=published, connect=services, **flags)
    assert f"connect to 127.0.0.2:{far} itself" in refused
    assert all(notice.startswith("Published") for notice in notices)


def test_a_door_stays_as_the_user_left_it_when_the_session_reopens(agent, bwrap, monkeypatch):
    with greeter("from the settings") as closed, greeter("from the user") as opened:
        monkeypatch.setenv("KIMI_AGENT_CONNECT", str(closed))

        async def work(session, run):
            assert await run(client_command(closed)) == "from the settings"
            await session.open_door("service", str(opened))
            await session.close_door("service", str(closed))
            for _ in range(2):
                assert "refused" in await run(client_command(closed))
                assert await run(client_command(opened)) == "from the user"
                await session.reconfigure({"base_url": agent.flags["base_url"]})

        in_session(agent, work, sandbox="bwrap")


@pytest.mark.extended
def test_a_port_that_the_user_moved_is_not_said_to_be_in_use_again(agent, bwrap):
    other = free_port()

    async def work(session, run):
        await session.open_door("port", f"7000:{other}")
        for _ in range(2):
            assert await run("echo quiet") == "quiet" and is_listening(other)
            await session.reconfigure({"base_url": agent.flags["base_url"]})

    with greeter("mine") as taken:
        notices = in_session(agent, work, sandbox="bwrap", publish=[f"7000:{taken}"])
    assert sum("already in use" in notice for notice in notices) == 1


def test_set_up_gets_no_service(agent, reply, bwrap):
    with greeter("the database") as port:
        setup = f"{client_command(port)} > ~/seen || echo nothing > ~/seen"
        said = reply(
            f"cat ~/seen; {client_command(port)}", sandbox="bwrap", setup=setup, connect=port
        )
    assert said == "nothing\nthe database"


def test_a_client_that_stops_reading_holds_up_no_command_and_frees_its_connection(agent, bwrap):
    outside = free_port()
    connections = "grep -c ':0BB8 0100007F:.... 01' /proc/net/tcp"

    def flood():
        client = socket.create_connection(("127.0.0.1", outside), timeout=0.3)
        with pytest.raises(TimeoutError):
            for _ in range(1000):
                client.sendall(bytes(2**20))
        return client

    async def work(session, run):
        await run(echo_command(3000))
        with await asyncio.to_thread(flood):
            assert await run(connections) == "1"
            assert await reply_from(outside) == b"hellobye"
        while (await run(connections)).startswith("1"):
            await asyncio.sleep(0.05)

    in_session(agent, work, sandbox="bwrap", publish=[f"3000:{outside}"])


def test_doors_close_after_a_kill(cli, model, isolated_kind, workspace):
    outside = free_port()
    model.will(calling(shell(f"{echo_command(3000)}; touch ready; sleep 60")))
    options = ("--sandbox", isolated_kind, "--publish", f"3000:{outside}")
    process = cli.start("run", *cli.endpoint, *options, "Serve")
    wait_until((workspace / "ready").exists)
    with socket.create_connection(("127.0.0.1", outside), timeout=30) as client:
        client.sendall(b"x")
        assert client.recv(1) == b"x"
        process.kill()
        assert client.recv(1) == b""
    process.wait()
    assert not is_listening(outside)


@pytest.mark.parametrize(
    ("name", "given", "stored"),
    [
        ("publish", [5173, "3000:13000", "80:80"], ("5173", "3000:13000", "80")),
        ("publish", "5173, 8080", ("5173", "8080")),
        ("connect", 5432, ("5432",)),
        ("connect", ["localhost:5432", "DB.lan:6379"], ("5432", "db.lan:6379")),
        ("connect", ["[::1]:5432", "15432:[::1]:5432"], ("[::1]:5432", "15432:[::1]:5432")),
    ],
)
def test_entries_as_people_write_them(name, given, stored):
    assert check_value(name, given, "test") == stored


@pytest.mark.parametrize(
    ("name", "given"),
    [
        *(("publish", text) for text in ("0", "65536", "web", "80:", "0.0.0.0:80:80", "٣٠٠٠")),
        *(("connect", text) for text in ("db", "db:", "*.lan:80", "5432:5432", "::1", "1:2:3")),
        ("connect", "postgres://user:hunter2@db:5432"),
    ],
)
def test_a_wrong_entry_is_refused_with_the_form(name, given):
    with pytest.raises(UsageError, match=r"takes .*PORT.*, such as") as error:
        check_value(name, given, "test")
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("given", ["web", ["web"], ("web",)])
def test_a_wrong_entry_is_shown_as_it_was_written(given):
    with pytest.raises(UsageError, match=r", not 'web'\.$"):
        check_value("publish", given, "test")
