"""Configures MCP servers, and reads which of their tools a request offers."""

import json
import sys
from pathlib import Path

from tests.harness import write_files

PLAIN = Path(__file__).with_name("plain_server.py")
ON_HOST = {"command": sys.executable, "args": [str(PLAIN)]}
SHOP = {"command": sys.executable, "args": [str(PLAIN.with_name("shop_server.py"))]}


def own_servers(home, **servers):
    write_files(home.config, {"mcp.json": json.dumps({"mcpServers": servers})})


def project_servers(workspace, name=".mcp.json", **servers):
    write_files(workspace, {name: json.dumps({"mcpServers": servers})})


def project_plain(workspace, **entry):
    write_files(workspace, {"server.py": PLAIN.read_text()})
    project_servers(workspace, plain={"command": "python3", "args": ["server.py"], **entry})


def added_tools(request):
    added = (tool["function"] for m in request.body["messages"] for tool in m.get("tools", ()))
    return {function["name"]: function for function in added}
