"""Errors carry a kind, so that no client or script has to read their wording."""

import asyncio
import contextlib

import pytest

from agent.protocol.client import connect
from agent.protocol.wire import RpcError
from rigs.script import http_error
from tests.harness import UNSANDBOXED, wait_until


@pytest.mark.anyio
async def test_an_interrupted_request_says_so_in_a_field(daemon, home, workspace, model):
    settings = {"base_url": model.url, "sandbox": "none", "mode": "auto"}
    with contextlib.closing(await connect(home)) as client:
        opened = await client.call("session.open", workspace=str(workspace), settings=settings)
        session = opened["session"]
        with pytest.raises(RpcError) as ordinary:
            await client.call("session.rewind", session=session)
        assert ordinary.value.tag is None
        command = "touch began; sleep 60"
        running = asyncio.create_task(
            client.call("session.shell", session=session, command=command)
        )
        await asyncio.to_thread(wait_until, (workspace / "began").exists)
        await client.call("session.interrupt", session=session)
        with pytest.raises(RpcError) as interrupted:
            await running
        assert (interrupted.value.code, interrupted.value.tag) == (2, "interrupted")


@pytest.mark.parametrize(
    ("status", "name", "kind"),
    [
        (401, "invalid_authentication_error", "credentials"),
        (429, "exceeded_current_quota_error", "quota"),
        (400, "content_filter", "content_filter"),
        (404, "resource_not_found_error", "model"),
    ],
)
def test_a_result_names_the_kind_of_the_endpoints_error(cli, model, status, name, kind):
    model.will(http_error(status, name, "No"))
    assert cli("run", "Hello", "--json", *UNSANDBOXED, *cli.endpoint).result["error_kind"] == kind


@pytest.mark.parametrize("command", [["run", "Hello"], ["fix", "--test", "false", "--reruns", 0]])
def test_no_key_is_a_credentials_error_and_a_wrong_option_is_not(cli, command):
    assert cli(*command, "--json", *UNSANDBOXED).result["error_kind"] == "credentials"
    assert cli(*command, "--json", "--no-such-option").result["error_kind"] == "usage"
