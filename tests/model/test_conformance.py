"""The same sessions against real llama.cpp, SGLang and LiteLLM's proxy, through the command."""

import json
import signal
from contextlib import ExitStack

import pytest

from rigs.conformance.echo_model import ENDLESS
from rigs.conformance.servers import KEY, LiteLLMProxy, LlamaCpp, SGLang
from rigs.script import Reply, call, calling
from tests.harness import UNSANDBOXED, shell, wait_until, write_files
from tests.support.mcp import ON_HOST, own_servers

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

GREETING = 'Grüße, 世界! Is a < b && "c"?\n\nIt is.'
AWKWARD = '  {"a": "<é>\\n"}\n\t世界\n'
# Each cue after the first shows that something came back through the server's own template.
SCRIPT = {
    ("Greet me.",): Reply(GREETING, reasoning="A greeting is due."),
    ("A greeting is due.", "Why that?"): Reply("As I thought."),
    ("Change the files.",): calling(
        call("write", path="awkward", content=AWKWARD),
        call("write", path="empty", content=""),
        call("edit", path="old", old=" drop", new="", all=True),
        call("shell", command="echo $((6 * 7))nd", timeout=30),
        reasoning="Four calls at once.",
    ),
    ("Four calls at once.", "42nd"): Reply("All changed."),
    ("Use the MCP server.",): calling(call("mcp__plain")),
    ("Does echo.",): calling(
        call("mcp__plain__echo"), call("mcp__plain__echo", value="", more={"k": [1, None]})
    ),
    ('"more": {"k": [1, null]}',): Reply("Both echoed."),
    ("Print lists.",): calling(shell("seq 10001 11000")),
    ("Print lists.", "10999"): calling(shell("seq 20001 21000")),
    ("Print lists.", "Call no tool."): Reply("The lists were printed."),
    ("The lists were printed.",): Reply("That was all."),
    ("Never stop.",): ENDLESS,
    ("Never stop.", "Enough."): Reply("Stopped."),
    ("Outlast a restart",): calling(shell("echo once | tee -a runs | rev")),
    ("Outlast a restart", "ecno"): ENDLESS,
}


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with ExitStack() as stack:

        def start(kind, *arguments):
            server = kind(tmp_path_factory.mktemp(kind.__name__), *arguments)
            stack.callback(server.kill)
            server.start(SCRIPT)
            return server

        yield start


@pytest.fixture(scope="module")
def llama_cpp(started):
    return started(LlamaCpp)


@pytest.fixture(scope="module")
def sglang(started):
    return started(SGLang)


@pytest.fixture(scope="module")
def litellm_proxy(started):
    return started(LiteLLMProxy, started(LlamaCpp))


@pytest.fixture(params=["llama_cpp", "sglang", "litellm_proxy"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def key(home, monkeypatch):
    monkeypatch.setenv("KIMI_AGENT_API_KEY", KEY)


def at(server):
    return "run", "--base-url", server.url, "--model", server.model, *UNSANDBOXED, "--json"


def of(finished, kind):
    return [event for event in finished.events if event["type"] == kind]


def joined(finished, kind):
    return "".join(event["text"] for event in of(finished, kind))


def answer(finished):
    assert (finished.code, finished.result["status"]) == (0, "done"), finished.result
    return finished.result["text"].strip()


def read_until(process, kind):
    for line in process.stdout:
        event = json.loads(line)
        assert event["type"] != "result", event
        if event["type"] == kind:
            return
    pytest.fail(process.stderr.read().decode())


def streaming(cli, server, prompt):
    process = cli.start(*at(server), prompt, bufsize=0)
    read_until(process, "text_delta")
    wait_until(server.is_generating)
    return process


def test_text_streams_whole_and_is_counted(cli, server):
    finished = cli(*at(server), "Greet me.")
    assert answer(finished) == joined(finished, "text_delta").strip() == GREETING
    assert len(of(finished, "text_delta")) > 1 and not of(finished, "retry")
    (usage,) = of(finished, "usage")
    assert not usage["estimated"] and usage["usage"]["input"] > 1500 > usage["usage"]["output"] > 20


def test_reasoning_comes_apart_and_goes_back_with_a_cached_prompt(cli, server):
    first = cli(*at(server), "Greet me.")
    assert joined(first, "reasoning_delta").strip() == "A greeting is due."
    second = cli(*at(server), "--continue", "Why that?")
    assert answer(second) == "As I thought."
    assert second.result["usage"]["cached"] > first.result["usage"]["input"] / 2


@pytest.mark.parametrize("transport", ["direct", "litellm"])
def test_parallel_calls_keep_empty_and_awkward_strings(cli, server, workspace, transport):
    write_files(workspace, {"old": "keep drop this drop\n"})
    finished = cli(*at(server), "--transport", transport, "Change the files.")
    assert answer(finished) == "All changed."
    assert [event["is_error"] for event in of(finished, "tool_result")] == [False] * 4
    files = {path.name: path.read_text() for path in workspace.iterdir()}
    assert files == {"awkward": AWKWARD, "empty": "", "old": "keep this\n"}


def test_mcp_tools_load_and_take_no_arguments(cli, server, home):
    own_servers(home, plain=ON_HOST)
    finished = cli(*at(server), "Use the MCP server.")
    assert answer(finished) == "Both echoed."
    echoed = [json.loads(event["text"]) for event in of(finished, "tool_result")[1:]]
    assert echoed == [{}, {"value": "", "more": {"k": [1, None]}}]


@pytest.mark.parametrize("window", [(), ("--context-window", 100_000)], ids=["unknown", "too high"])
def test_an_overflow_is_compacted(cli, server, window):
    finished = cli(*at(server), *window, "Print lists.")
    assert answer(finished) == "That was all."
    assert [event["by_model"] for event in of(finished, "compacted")] == [True]
    assert len(of(finished, "tool_result")) > 1, "The first list fits, so the model should see it."


def test_an_interruption_stops_the_server_and_the_session_goes_on(cli, server):
    process = streaming(cli, server, "Never stop.")
    process.send_signal(signal.SIGINT)
    assert cli.finish(process).result["status"] == "interrupted"
    wait_until(lambda: not server.is_generating(), seconds=5)
    assert answer(cli(*at(server), "--continue", "Enough.")) == "Stopped."


@pytest.mark.parametrize("name", ["llama_cpp", "sglang", "litellm_proxy", "behind the proxy"])
def test_a_session_outlasts_a_restart_in_mid_reply(request, cli, workspace, monkeypatch, name):
    monkeypatch.delenv("KIMI_AGENT_RETRY_DELAY")
    monkeypatch.delenv("KIMI_AGENT_RETRY_TIMEOUT")
    server = request.getfixturevalue("litellm_proxy" if name == "behind the proxy" else name)
    parts = [server.behind] if isinstance(server, LiteLLMProxy) else []
    parts += [] if name == "behind the proxy" else [server]
    prompt = f"Outlast a restart of {name}."
    process = streaming(cli, server, prompt)
    for part in parts:
        part.kill()
    try:
        read_until(process, "retry")
    finally:
        for part in parts:
            part.start(SCRIPT | {(prompt, "ecno"): Reply("Still here.")})
    assert answer(cli.finish(process, timeout=300)) == "Still here."
    assert (workspace / "runs").read_text() == "once\n"


def test_a_reply_that_sglang_aborts_is_asked_for_again(cli, sglang):
    process = streaming(cli, sglang, "Never stop.")
    sglang.request("POST", "/abort_request", {"abort_all": True}).raise_for_status()
    read_until(process, "retry")
    read_until(process, "text_delta")


def test_sglangs_grammar_is_on(sglang):
    """Under a plain schema, it keeps the model from writing the empty string."""
    properties = {name: {"type": "string"} for name in ("path", "content")}
    schema = {"type": "object", "properties": properties, "required": [*properties]}
    body = {
        "model": sglang.model,
        "messages": [{"role": "user", "content": "Change the files."}],
        "tools": [{"type": "function", "function": {"name": "write", "parameters": schema}}],
        "max_completion_tokens": 500,
    }
    reply = sglang.request("POST", "/v1/chat/completions", body).raise_for_status().json()
    calls = reply["choices"][0]["message"]["tool_calls"]
    written = [json.loads(each["function"]["arguments"]).get("content") for each in calls]
    assert written[0] == AWKWARD and "" not in written
