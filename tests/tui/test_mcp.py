"""/mcp, and servers' prompts as slash commands."""

import json

import pytest

from rigs.script import call, calling
from tests.harness import tool_replies
from tests.support.mcp import ON_HOST, SHOP, own_servers, project_servers
from tests.support.oauth_server import protected_server

pytestmark = [pytest.mark.anyio, pytest.mark.extended]


async def test_a_server_shows_what_it_offers_and_its_prompt_is_a_command(ui, model, home):
    own_servers(home, shop=SHOP | {"env": {"MORE_TOOLS": '[{"name": "bad", "inputSchema": 1}]'}})
    model.will("Refunded.")
    async with ui() as user:
        await user.enter("/mcp")
        await user.sees("starts when needed")
        await user.press("enter")
        await user.sees("3 tools · 1 prompt · 2 resources · 1 left out")
        for text in ("Finds [b]orders[/b].", "The tool bad is left out"):
            await user.sees(text)
        await user.press("end")
        await user.sees("shop://policy")
        assert "\x1b" not in user.screen
        await user.press("escape")
        await user.sees("MCP servers")
        await user.press("escape", *"/mcp_")
        await user.sees("/mcp__shop__refund  ORDER [REASON]: Refund an order.")
        await user.press("tab")
        await user.turn(" 7714", "Refunded.")
        await user.enter("/mcp__shop__refund ")
        await user.sees("needs ORDER")
    assert model.requests[-1].body["messages"][-1]["content"] == 'Refund this: {"order": "7714"}'


async def test_a_failure_is_explained_and_can_be_tried_again(ui, home, tmp_path):
    script = tmp_path / "late.py"
    script.write_text("import sys; sys.exit('[red]no database\\x1b[2J')")
    with protected_server() as issuer:
        own_servers(home, late=ON_HOST | {"args": [str(script)]}, safe={"url": issuer.server_url})
        async with ui() as user:
            await user.enter("/mcp safe")
            await user.sees("needs a login")
            await user.sees("kimi-agent mcp login safe")
            await user.press("escape")
            await user.enter("/mcp late")
            await user.sees("[red]no database")
            script.write_text(open(SHOP["args"][0]).read())  # noqa: SIM115
            await user.press("r")
            await user.sees("ready · 3 tools")


async def test_a_server_that_was_added_meanwhile_joins_the_session(ui, model, home, workspace):
    project_servers(workspace, theirs=ON_HOST)
    model.will(calling(call("mcp__shop__find")), "Found.")
    async with ui() as user:
        await user.enter("/mcp")
        await user.sees("This session has no MCP servers")
        await user.sees("The servers in .mcp.json wait for /trust")
        home.mcp_file.write_text(json.dumps({"mcpServers": {"shop": SHOP, "bad": {}}}))
        await user.enter("/mcp")
        await user.sees('"bad"')
        await user.sees("starts when needed")
        await user.press("escape")
        await user.turn("Find it", "Found.")
    assert "order-7714" in tool_replies(model.requests[-1])[0]
