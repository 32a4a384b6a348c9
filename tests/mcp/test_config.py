import json
from pathlib import Path

import pytest

from agent.mcp.config import project_servers
from agent.mcp.entry import expand, parse_entry
from rigs.script import call
from tests.harness import write_files
from tests.support.mcp import ON_HOST, PLAIN, added_tools, own_servers, project_plain

TEXT = """\
{ // "mine"
  "mcpServers": {
    /* it has "quotes", and
       lines */
    "my.db": {"command": "é", "args": ["a//b", "/*c*/", ",]",], "autoApprove": []},
    "off": {"type": "sse", "disabled": true},
  },
}
"""


def read(data):
    return project_servers(Path("/p"), [(".mcp.json", data)])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_json_as_editors_save_it(encoding, newline):
    found = read(TEXT.replace("\n", newline).encode(encoding))
    ((name, server),) = found.servers.items()
    assert (name, server.origin, found.problems) == ("my_db", "/p/.mcp.json, line 5", [])
    assert (server.entry.command, server.entry.args) == ("é", ("a//b", "/*c*/", ",]"))


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        (
            '{"command": "C:\\Users"}',
            "line 3, column 22: this is not valid JSON (Invalid \\escape)",
        ),
        ('{"command": "x" "args": []}', "line 3, column 23: this is not valid JSON (Expecting ','"),
        ('{"url": "a",\n"url": "b"}', 'line 4: "url" is given twice'),
        ('{"command": "x", "args": "-y"}', "Expected `array`, got `str` - at `args`"),
        ('{"command": "x", "arg": []}', 'no key "arg". Did you mean "args"?'),
        ('{"command": "x", "url": "y"}', 'line 3: the MCP server "bad" is left out: it needs'),
        ('{"type": "ws", "url": "y"}', '"type": "ws" is not supported'),
        ('{"type": "http", "url": ""}', 'its "url" is empty'),
        ('"npx"', "it must be an object"),
        pytest.param("[" * 100_000, "nested more than 32", id="deep"),
    ],
)
def test_a_mistake_is_named_with_its_place(entry, problem):
    found = read(f'{{"mcpServers": {{\n"good": {{"command": "x"}},\n"bad":{entry}}}}}'.encode())
    (told,) = found.problems
    assert told.startswith("/p/.mcp.json") and problem in told
    assert list(found.servers) == (["good"] if '"bad"' in told else [])


@pytest.mark.parametrize("data", [b"[]", b'{"mcpservers": {"a": {}}}', b"\0\1\2\0\0\3" * 9])
def test_another_kind_of_file_is_not_taken_for_an_empty_one(data):
    assert len(read(data).problems) == 1


def test_harmless_slips_cost_no_server():
    entry = parse_entry({"command": "x", "descrption": "y", "tool_timeout_sec": "60"})
    assert entry.tool_timeout_sec == 60
    assert parse_entry({"command": "x", "disabled": "true"}) is None


def test_a_file_in_the_form_of_plugins_loads(start, workspace, bwrap):
    entry = {"command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/server.py"]}
    text = json.dumps({"$schema": "x", "shop": entry})
    write_files(workspace, {".mcp.json": text, "server.py": PLAIN.read_text()})
    session = start(sandbox="bwrap")
    assert session.turn(call("mcp__shop__echo", value="hi"))[0].text == '{"value": "hi"}'
    assert session.notices == ""


def test_kimi_codes_file_needs_trust_like_ours(start, workspace, model):
    text = '{"mcpServers": {"a": {"url": "http://a.invalid/"}}}'
    write_files(workspace, {".kimi-code/mcp.json": text})
    for trust in (False, True):
        start(trust=trust).turn()
        assert ("mcp__a" in added_tools(model.requests[-1])) == trust


def test_kimi_codes_keys_are_obeyed(start):
    theirs = {"transport": "http", "url": "http://a/", "auth": "oauth", "toolTimeoutMs": 1500}
    entry = parse_entry(theirs | {"bearerTokenEnvVar": "TOKEN", "startupTimeoutMs": 60000})
    assert (entry.startup_timeout_sec, entry.tool_timeout_sec) == (60, 1.5)
    assert expand(entry, {"TOKEN": "abc"}).headers == {"Authorization": "Bearer abc"}
    chosen = ON_HOST | {"enabledTools": ["echo", "crash"], "disabledTools": ["crash"]}
    loaded, crash = start(given={"a": chosen}).turn(call("mcp__a"), call("mcp__a__crash"))
    assert loaded.text.startswith("Loaded: mcp__a__echo.\n") and "no tool" in crash.text


def test_a_broken_file_does_not_stop_a_session(start, home, model):
    write_files(home.config, {"mcp.json": '{\n"mcpServers": {]}'})
    session = start(given={"plain": ON_HOST, "bad": {"url": "ftp://x"}})
    session.turn()
    assert "mcp.json, line 2, column 16" in session.notices
    assert 'its "url" must be like' in session.notices
    assert list(added_tools(model.requests[0])) == ["mcp__plain"]


@pytest.mark.extended
def test_the_command_shows_each_servers_state(cli, home, workspace, bwrap):
    assert "There are no MCP servers" in cli("mcp").stdout
    noisy = "import sys; sys.exit('\\x1b[2Jno key\\u202e')"
    own_servers(home, mine=ON_HOST, dead={**ON_HOST, "args": ["-c", noisy]})
    project_plain(workspace)
    every = cli("mcp", "--trust", "--sandbox", "bwrap")
    assert every.code == 1 and every.stderr == ""
    assert "plain: ready, 8 tools\n  python3 server.py (in the sandbox)" in every.stdout
    assert "dead: failed" in every.stdout and "\n  no key\\u202e\n" in every.stdout
    one = cli("mcp", "mine")
    assert one.code == 0 and "mcp__mine__echo  Does echo.\n" in one.stdout
    assert "not trusted" in one.stderr
    assert "The servers are: mine, dead" in cli("mcp", "plain").stderr


def test_names_that_would_be_confused_are_refused():
    entries = {name: {"command": "x"} for name in ("a.b", "a__b", "数据", "文件")}
    found = read(json.dumps({"servers": entries}).encode())
    assert len(found.servers) == 3 and "it would be called a_b" in found.problems[0]
