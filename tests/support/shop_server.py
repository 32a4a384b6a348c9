"""An MCP server of the 2025 protocol with prompts, resources, and the flaws of real servers."""

import json
import os
import sys

ORDERS = {"orders": ["order-7714"]}
ANY = {"type": "object"}
TOOLS = [
    {"name": "find", "description": "Finds [b]orders[/b].\x1b[2J", "inputSchema": ANY},
    {"name": "answer", "description": "Answers with its arguments.", "inputSchema": ANY},
    {"name": "roots", "description": "Asks for the roots.", "inputSchema": ANY},
    *json.loads(os.environ.get("MORE_TOOLS", "[]")),
]
ARGUMENTS = [{"name": "order", "required": True}, {"name": "reason"}]
LISTS = {
    "tools/list": {"tools": TOOLS},
    "prompts/list": {
        "prompts": [{"name": "refund", "description": "Refund an order.", "arguments": ARGUMENTS}]
    },
    "resources/list": {"resources": [{"uri": "shop://policy", "name": "The refund policy"}]},
    "resources/templates/list": {
        "resourceTemplates": [{"uriTemplate": "shop://orders/{id}", "name": "An order"}]
    },
    **json.loads(os.environ.get("LISTS", "{}")),
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words):
    return {"type": "text", "text": words}


def call(name, arguments):
    if name == "answer":
        return arguments
    if name == "roots":
        send(id="roots", method="roots/list")
        return {"content": [text(sys.stdin.readline())]}
    return {"content": [text("Found 1 order.")], "structuredContent": ORDERS}


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}, "prompts": {}, "resources": {}},
            "serverInfo": {"name": "shop", "version": "1"},
        }
    if method == "tools/call":
        return call(params["name"], params["arguments"])
    if method == "prompts/get":
        words = f"Refund this: {json.dumps(params['arguments'])}"
        return {"messages": [{"role": "user", "content": text(words)}]}
    if method == "resources/read":
        known = {"shop://policy": "30 days.", "shop://orders/7714": "One teapot."}
        return {"contents": [{"uri": params["uri"], "text": known[params["uri"]]}]}
    return LISTS[method]


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            try:
                send(id=request["id"], result=answer(request["method"], request.get("params")))
            except KeyError as error:
                send(id=request["id"], error={"code": -32601, "message": f"No {error}."})
