"""`kimi-agent mcp add` and `remove`."""

import json
import shlex

import pytest

from agent.errors import UsageError
from agent.mcp.config import all_servers
from agent.mcp.files.editing import ServerFile
from agent.text.jsonc import JsonDocument
from tests.harness import make_repository, write_files
from tests.support.keys import KEY
from tests.support.mcp import ON_HOST, own_servers

URL = "https://example.invalid/mcp"
HTTP = {"type": "http", "url": URL}
NPX = {"command": "npx", "args": ["-y", "pkg"]}
KEYED = NPX | {"env": {"A": "1", "B": "x=y"}}
COMMENTED = """\
// Café's servers. "mcpServers": {
{
\t"inputs": [{"id": "}"}],
\t"mcpServers": {
\t\t/* The first. */ "one": {"command": "a//b"}, // Keep it.
\t\t"two": {"url": "http://a/"} // The last, with no comma.
\t},
\t"other": {"one": 1},
}
"""


@pytest.mark.parametrize(
    ("line", "entry"),
    [
        (f"add a {URL}", HTTP),
        (f"add a --url {URL}", HTTP),
        (f"add --transport http --auth oauth a {URL}", HTTP),
        (f"add a {URL} -t http -s user -H 'X-Key: k:1'", HTTP | {"headers": {"X-Key": "k:1"}}),
        (f"add --transport sse a {URL}", HTTP | {"type": "sse"}),
        ("add --transport stdio a -- npx -y pkg", NPX),
        ("add a npx -y pkg", NPX),
        ("add a 'npx -y pkg'", NPX),
        ("add a npx pkg --scope user", NPX | {"args": ["pkg"]}),
        ("add a --env A=1 --env B=x=y -- npx -y pkg", KEYED),
        ("add -e A=1 B=x=y a -- npx -y pkg", KEYED),
        ("add a -e TOKEN -- npx -y pkg", NPX | {"env": {"TOKEN": "${TOKEN}"}}),
        ("add a docker run -i -e A=1", {"command": "docker", "args": ["run", "-i", "-e", "A=1"]}),
        (f"add-json a '{json.dumps(HTTP)}'", HTTP),
        (f"add-json a '{json.dumps({'mcpServers': {'b': NPX}})}'", NPX),
    ],
)
def test_the_forms_of_other_agents_manuals_are_taken(cli, home, line, entry):
    added = cli("mcp", *shlex.split(line))
    assert added.code == 0, added.stderr
    assert json.loads(home.mcp_file.read_text()) == {"mcpServers": {"a": entry}}
    assert home.mcp_file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("line", "why"),
    [
        (f"add {URL}", "A name and a URL or a command are needed"),
        ("add b -t http example.invalid", "must be like http://"),
        (f"add b {URL} -H {KEY}", '--header "NAME: VALUE"'),
        (f"add b {URL} -e A=1", "--env is for a program"),
        (f"add a {URL}", "already has a"),
        ("add-json b {", "not valid JSON"),
        ('add-json b \'{"comand": "x"}\'', 'Did you mean "command"'),
        ("remove b", "There is no MCP server 'b'"),
        ("remvoe a", "Did you mean 'remove'"),
        ("login a", "a is a program"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(cli, home, line, why):
    own_servers(home, a=NPX)
    before = home.mcp_file.read_bytes()
    refused = cli("mcp", *shlex.split(line))
    assert refused.code == 2 and why in refused.stderr and KEY not in refused.stderr
    assert home.mcp_file.read_bytes() == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_keeps_its_comments_and_its_form(tmp_path, encoding, newline):
    def saved(text):
        return text.replace("\n", newline).encode(encoding)

    path = tmp_path / "mcp.json"
    path.write_bytes(saved(COMMENTED))
    ServerFile(path).add("né", {"url": URL})
    added = f', // The last, with no comma.\n\t\t"né": {{\n\t\t\t"url": "{URL}"\n\t\t}}'
    assert path.read_bytes() == saved(COMMENTED.replace(" // The last, with no comma.", added))
    ServerFile(path).remove("né")
    assert path.read_bytes() == saved(COMMENTED)
    ServerFile(path).remove("one")
    assert path.read_bytes() == saved(COMMENTED.replace('"one": {"command": "a//b"},', ""))


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("// Nothing yet.", "mcpServers"),
        ('{"inputs": [] /* None. */}', "mcpServers"),
        ('{"servers": {"a": {"command": "x"},},}', "servers"),
        ('{"mcpServers": { // None.\n}}', "mcpServers"),
        ('{"a": {"command": "x"}}', None),
    ],
)
def test_a_server_goes_where_the_file_has_its_others(tmp_path, text, key):
    path = tmp_path / "mcp.json"
    path.write_text(text)
    ServerFile(path).add("new", NPX)
    top = JsonDocument("", path.read_bytes()).value
    assert (top[key] if key else top)["new"] == NPX
    assert path.read_text().count("No") == text.count("No")
    ServerFile(path).remove("new")
    assert ServerFile(path).entry("new") is None


def test_a_name_cannot_hide_the_servers_at_a_files_top(tmp_path):
    path = tmp_path / "mcp.json"
    path.write_text(before := '{"a": {"command": "x"}}')
    with pytest.raises(UsageError, match="Choose another name"):
        ServerFile(path).add("servers", NPX)
    assert path.read_text() == before


def test_in_a_worktree_the_file_that_sessions_read_is_changed(cli, model, workspace):
    make_repository(workspace, {"a": ""})
    model.will("Done")
    cli.run("Go", "--worktree", "side")
    worktree = f"{workspace}.kimi-worktrees/side"
    assert cli("mcp", "add", "-s", "project", "a", URL, cwd=worktree).code == 0
    assert "The servers are: a" in cli("mcp", "b", cwd=worktree).stderr
    assert cli("mcp", "remove", "a", cwd=worktree).code == 0
    assert "The servers are: none" in cli("mcp", "b", cwd=worktree).stderr


def test_a_broken_or_linked_file_is_not_written(cli, home, workspace, tmp_path):
    write_files(home.config, {"mcp.json": '{\n"mcpServers": {]}'})
    assert "line 2" in cli("mcp", "add", "a", URL).stderr
    assert home.mcp_file.read_text() == '{\n"mcpServers": {]}'
    (workspace / ".mcp.json").symlink_to(tmp_path / "outside")
    assert "links out" in cli("mcp", "add", "-s", "project", "a", URL).stderr
    assert not (tmp_path / "outside").exists()


def test_each_scope_has_its_file(cli, home, workspace, tmp_path):
    write_files(workspace, {"server.py": ""})
    local = cli("mcp", "add", "-s", "local", "a", "--", "python3", "server.py")
    assert "so it runs in the sandbox" in local.stdout and "unconfined" not in local.stdout
    assert all_servers(home, workspace, (), {}).servers["a"].entry.sandbox
    assert all_servers(home, workspace, (), {}).servers["a"].entry.args == (
        f"{workspace}/server.py",
    )
    assert not all_servers(home, tmp_path, (), {}).servers
    shared = cli("mcp", "add", "-s", "project", "a", "-e", f"API_KEY={KEY}", "python3", "server.py")
    assert "now holds a key" in shared.stdout and KEY not in shared.stdout
    assert '"server.py"' in (workspace / ".mcp.json").read_text()
    assert "--scope local or --scope project" in cli("mcp", "remove", "a").stderr
    assert cli("mcp", "remove", "a", "-s", "local").code == 0 == cli("mcp", "remove", "a").code
    assert json.loads((workspace / ".mcp.json").read_text()) == {"mcpServers": {}}


def test_adding_keeps_trust_but_gives_none_to_what_others_wrote(cli, workspace):
    for name in "ab":
        assert "not trusted" not in cli("mcp", "add", "-s", "project", name, URL).stdout
    assert "The servers are: a, b" in cli("mcp", "c").stderr
    with (workspace / ".mcp.json").open("a") as file:
        file.write("// Somebody changed it.")
    assert "not trusted" in cli("mcp", "add", "-s", "project", "c", URL).stdout
    assert "The servers are: none" in cli("mcp", "c").stderr


@pytest.mark.extended
def test_a_name_still_shows_that_server(cli, home):
    own_servers(home, test=ON_HOST, add=ON_HOST)
    for line in ("test", "test --sandbox none", "--sandbox none test", "get test", "test test"):
        assert "mcp__test__echo" in cli("mcp", *line.split()).stdout, line
    assert "mcp__add__echo" in cli("mcp", "get", "add").stdout
    assert cli("mcp", "list").stdout.count("ready, 8 tools") == 2
