"""Structured results, roots, resources, prompts, and tools that are not valid."""

import json
import sys

import pytest

from agent.protocol.events import CommandsOffered
from rigs.script import call
from tests.harness import say, write_files
from tests.support.mcp import SHOP, added_tools, own_servers

ORDERS = {"orders": ["order-7714"]}
BUILT_WITH_THE_SDK = """
from typing import Annotated
from mcp.server.mcpserver import ListRoots, MCPServer, Resolve
from mcp.types import ListRootsResult

server = MCPServer("new")

def ask() -> ListRoots:
    return ListRoots()

@server.tool()
def roots(given: Annotated[ListRootsResult, Resolve(ask)]) -> list[str]:
    return [str(root.uri) for root in given.roots]

@server.resource("note://{name}")
def note(name: str) -> str:
    return f"About {name}."

@server.prompt()
def greet(name: str) -> str:
    return f"Greet {name}."

server.run()
"""


def shop_with(**variables):
    return {"shop": SHOP | {"env": {name: json.dumps(v) for name, v in variables.items()}}}


def answering(data, *texts):
    content = [{"type": "text", "text": text} for text in texts]
    return call("mcp__shop__answer", content=content, structuredContent=data)


def last_prompt(model):
    return [m for m in model.requests[-1].body["messages"] if m["role"] == "user"][-1]["content"]


def test_the_model_gets_structured_data_unless_the_text_holds_it(start):
    indented = json.dumps(ORDERS, indent=2)
    results = start(given={"shop": SHOP}).turn(
        call("mcp__shop__find"),
        answering(ORDERS, indented),
        answering(ORDERS, f"Found: {indented}"),
        answering({"result": "5"}, "5"),
        answering({"result": [1, 2]}, "1", "2"),
        answering({"count": 1}, "Page 1."),
    )
    assert [result.text for result in results] == [
        'Found 1 order.\n{"orders": ["order-7714"]}',
        *(indented, f"Found: {indented}", "5", "1\n2", 'Page 1.\n{"count": 1}'),
    ]


def test_a_result_may_have_only_structured_data(start):
    (result,) = start(given={"shop": SHOP}).turn(
        call("mcp__shop__answer", structuredContent=ORDERS)
    )
    assert json.loads(result.text) == ORDERS and not result.is_error


def test_a_server_that_asks_for_roots_during_a_call_gets_the_workspace(start, workspace):
    (result,) = start(given={"shop": SHOP}).turn(call("mcp__shop__roots"))
    (root,) = json.loads(result.text)["result"]["roots"]
    assert root["uri"] == workspace.as_uri()


@pytest.mark.parametrize(
    "properties", [{"$ref": {"type": "string"}}, {"code": {"enum": [f"c{n}" for n in range(1500)]}}]
)
def test_a_schema_that_moonshot_refuses_spoils_no_request(start, model, properties):
    odd = {"name": "odd", "inputSchema": {"type": "object", "properties": properties}}
    _, found = start(given=shop_with(MORE_TOOLS=[odd])).turn(
        call("mcp__shop"), call("mcp__shop__find")
    )
    assert "order-7714" in found.text and "mcp__shop__odd" in added_tools(model.requests[-1])


def test_a_tool_that_is_not_valid_is_mended_or_left_out(start, model):
    flawed = [
        {"name": "bare"},
        {"name": "untyped", "inputSchema": {"properties": {"a": {"type": "string"}}}},
        {"name": "odd_hint", "inputSchema": {"type": "object"}, "annotations": "safe"},
        {"name": "wrong", "inputSchema": "none"},
        {"description": "It has no name."},
        None,
    ]
    loaded, found = start(given=shop_with(MORE_TOOLS=flawed)).turn(
        call("mcp__shop"), call("mcp__shop__find")
    )
    tools = {name.removeprefix("mcp__shop__") for name in added_tools(model.requests[-1])}
    assert {"bare", "untyped", "odd_hint"} < tools and "wrong" not in tools
    assert "The tool wrong is left out, since it is not valid MCP: inputSchema" in loaded.text
    assert "order-7714" in found.text


def test_broken_prompts_and_resources_leave_the_tools_working(start):
    broken = {"prompts/list": {"prompts": 3}, "resources/list": {}}
    loaded, found = start(given=shop_with(LISTS=broken)).turn(
        call("mcp__shop"), call("mcp__shop__find")
    )
    assert "Its prompts cannot be listed" in loaded.text and "order-7714" in found.text


def test_resources_are_listed_and_read(start):
    reader = "mcp__shop__read_resource"
    loaded, listed, policy, order, missing = start(given={"shop": SHOP}).turn(
        call("mcp__shop"),
        call(reader),
        *(call(reader, uri=f"shop://{path}") for path in ("policy", "orders/7714", "none")),
    )
    assert reader in loaded.text
    assert "shop://policy  The refund policy\nshop://orders/{id}  An order" in listed.text
    assert policy.text.endswith("30 days.") and order.text.endswith("One teapot.")
    assert missing.is_error and "shop://none" in missing.text


def test_a_servers_own_tool_keeps_the_readers_name(start):
    its_own = {"name": "read_resource", "inputSchema": {"type": "object"}}
    theirs, ours = start(given=shop_with(MORE_TOOLS=[its_own])).turn(
        call("mcp__shop__read_resource"), call("mcp__shop__read_resource_")
    )
    assert "Found 1 order." in theirs.text and "shop://policy" in ours.text


def test_a_prompt_is_a_slash_command(start, model):
    session = start(given={"shop": SHOP})
    for typed, arguments in {
        "7714": {"order": "7714"},
        "7714 it's broken": {"order": "7714", "reason": "it's broken"},
        "reason='too late' order=1": {"reason": "too late", "order": "1"},
    }.items():
        model.will("Done.")
        session.run(say(session.session, f"/mcp__shop__refund {typed}"))
        assert last_prompt(model) == f"Refund this: {json.dumps(arguments)}"
    (offered,) = [event for event in session.events if isinstance(event, CommandsOffered)]
    assert offered.commands == {"mcp__shop__refund": "ORDER [REASON]: Refund an order."}


def test_a_wrong_prompt_is_explained_and_costs_no_request(start, model):
    session = start(given={"shop": SHOP})
    for typed, why in {
        "/mcp__shop__refund": "needs ORDER",
        "/mcp__shop__refnud 1": "prompts: /mcp__shop__refund",
        "/mcp__": "The servers are: shop",
    }.items():
        assert why in session.run(say(session.session, typed)).error
    assert not model.requests
    assert "order-7714" in session.turn(call("mcp__shop__find"))[0].text


@pytest.mark.extended
def test_all_of_it_works_with_the_sdks_server(start, cli, model, home, workspace):
    write_files(workspace, {"new.py": BUILT_WITH_THE_SDK})
    own_servers(home, new={"command": sys.executable, "args": [str(workspace / "new.py")]})
    roots, note = start().turn(
        call("mcp__new__roots"), call("mcp__new__read_resource", uri="note://tea")
    )
    assert roots.text == workspace.as_uri() and note.text.endswith("About tea.")
    model.will("Hello.")
    assert cli.run("/mcp__new__greet Ada Lovelace").code == 0
    assert last_prompt(model) == "Greet Ada Lovelace."
    shown = cli("mcp", "new").stdout
    assert "ready, 1 tool, 1 prompt, 1 resource" in shown and "/mcp__new__greet  NAME" in shown
    wrong = cli.run("/mcp__new__greet")
    assert wrong.code == 2 and "needs NAME" in wrong.stderr
