"""LiteLLM's other routes, each against a scripted server that speaks its protocol."""

import json
import select

import pytest

from agent.errors import UsageError
from agent.protocol.events import Notice, SessionStarted
from agent.storage.usage import Usage
from rigs.script import Raw, Reply, call, calling, event_stream
from rigs.scripted_model import ScriptedModel
from tests.harness import Agent
from tests.model.shapes import chunk, fragment
from tests.support.groups import IMPORTS_LITELLM

pytestmark = IMPORTS_LITELLM


@pytest.fixture
def agent(model, workspace, home, monkeypatch):
    monkeypatch.setenv("KIMI_AGENT_API_KEY", "dummy-key")
    return Agent(model, workspace, home)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("moonshot/kimi-k3.1-pro", "reasoning_content"),
        ("openai/kimi-k3.1-pro", "reasoning_content"),
        ("openrouter/moonshotai/kimi-k3.1-pro", "reasoning"),
        ("openrouter/moonshotai/kimi-k3.1-pro:nitro", "reasoning"),
    ],
)
def test_kimi_keeps_its_effort_reasoning_and_price_on_any_route(agent, model, name, key):
    model.will(calling(call("read", path="."), reasoning_key=key), "Done")
    result = agent.run(model=name, effort="max").result
    assert (result.text, result.cost_usd) == ("Done", 0.00116)
    assert [request.body["reasoning_effort"] for request in model.requests] == ["max", "max"]


def anthropic_reply(stop_reason, *blocks):
    usage = {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 1}
    events = [{"type": "message_start", "message": {"id": "m", "content": [], "usage": usage}}]
    for index, (block, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 20}}
    return event_stream(*events, {"type": "message_delta", **ending}, {"type": "message_stop"})


def test_a_provider_with_its_own_protocol_gets_its_signed_thinking_back(agent, model):
    model.strict = False
    thinking = (
        {"type": "thinking", "thinking": ""},
        {"type": "thinking_delta", "thinking": "Look "},
        {"type": "thinking_delta", "thinking": "first."},
        {"type": "signature_delta", "signature": "signed"},
    )
    use = (
        {"type": "tool_use", "id": "toolu_1", "name": "shell", "input": {}},
        {"type": "input_json_delta", "partial_json": '{"command": "echo hi"}'},
    )
    text = ({"type": "text", "text": ""}, {"type": "text_delta", "text": "Done"})
    model.will(anthropic_reply("tool_use", thinking, use), anthropic_reply("end_turn", text))
    url = model.url.removesuffix("/v1")
    result = agent.run(model="anthropic/claude-sonnet-4-5", base_url=url).result
    assert (result.text, result.usage) == ("Done", Usage(2000, 1800, 40)) and result.cost_usd > 0
    assistant, reply = model.requests[1].body["messages"][-2:]
    assert assistant["content"][0] == {
        "type": "thinking",
        "thinking": "Look first.",
        "signature": "signed",
    }
    assert reply["content"][0]["content"] == "hi"


def test_unknown_provider_is_a_usage_error(agent):
    with pytest.raises(UsageError, match="no provider named 'nonesuch'"):
        agent.run(model="nonesuch/model", base_url=None)


def markers(value):
    return json.dumps(value).count('"cache_control"')


def test_claude_gets_cache_markers_where_anthropic_takes_them(agent, model):
    model.strict = False
    use = ({"type": "tool_use", "id": "t", "name": "read", "input": {}},)
    text = ({"type": "text", "text": ""}, {"type": "text_delta", "text": "Done"})
    model.will(anthropic_reply("tool_use", use), anthropic_reply("end_turn", text))
    agent.run(model="anthropic/claude-sonnet-4-5", base_url=model.url.removesuffix("/v1"))
    body = model.requests[1].body
    assert (markers(body["system"]), markers(body)) == (1, 3)
    assert body["messages"][-1]["content"][0]["cache_control"] == {"type": "ephemeral"}
    assert model.requests[1].headers["user-agent"].startswith("kimi-agent/")


@pytest.mark.parametrize(
    "flags",
    [{"model": "openrouter/anthropic/claude-sonnet-4.5"}, {"model": "claude-sonnet-4-5"}],
    ids=["litellm", "direct"],
)
def test_a_gateway_gets_markers_and_its_reasoning_back_and_its_cost_is_used(agent, model, flags):
    model.strict = False
    thought = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    sealed = {"type": "reasoning.encrypted", "index": 1, "data": "sealed"}
    details = [
        thought | {"text": "Look "},
        thought | {"text": "first."},
        thought | {"signature": "s"},
    ]
    usage = {"usage": {"prompt_tokens": 9, "completion_tokens": 1, "cost": 0.25}}
    model.will(
        event_stream(
            *(chunk(reasoning_details=[detail]) for detail in [*details, sealed]),
            chunk("tool_calls", **fragment(id="a", name="read", arguments='{"path": "."}')),
            usage,
        ),
        event_stream(chunk("stop", content="Done"), usage),
    )
    assert agent.run(**flags).result.cost_usd == 0.5
    messages = model.requests[1].body["messages"]
    whole = thought | {"text": "Look first.", "signature": "s"}
    assert messages[-2]["reasoning_details"] == [whole, sealed] and markers(messages) == 3


def test_the_users_price_wins_over_a_reported_cost(agent, model):
    usage = {"usage": {"prompt_tokens": 1000, "completion_tokens": 0, "cost": 0.25}}
    model.will(event_stream(chunk("stop", content="Done"), usage))
    assert agent.run(price_input=1, price_output=1).result.cost_usd == 0.001


def test_openais_key_does_not_go_to_another_provider(agent, model, monkeypatch):
    monkeypatch.delenv("KIMI_AGENT_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-openai-key")
    model.strict, model.improvise = False, lambda _: Reply("Done")
    for name in ("deepseek/m", "groq/m", "together_ai/m", "openrouter/a/m", "openai/m"):
        agent.run(model=name)
    sent = ["dummy-openai-key" in str(request.headers) for request in model.requests]
    assert sent[-1] and not any(sent[:-1])


def as_ollama(model, running):
    facts = {"general.architecture": "llama", "llama.context_length": 20_000}
    model.strict = False
    model.pages |= {
        "/models": {"data": [{"id": "m:latest"}]},
        "/api/show": {"model_info": facts},
        "/api/generate": {"done": True},
        "/api/ps": {"models": [{"name": "m:latest", "context_length": running}]},
    }


def test_ollama_is_told_its_window_and_no_other_server_is_asked(agent, model, monkeypatch):
    as_ollama(model, 4096)
    elsewhere = ScriptedModel()
    monkeypatch.setenv("OLLAMA_API_BASE", elsewhere.url)
    model.root = "/api"
    model.pages["/show"] = model.pages["/api/show"]
    reply = {"model": "m", "message": {"role": "assistant", "content": "Done"}, "done": True}
    model.will(Raw(200, json.dumps(reply) + "\n", "application/x-ndjson"))
    assert agent.run(model="ollama/m").result.text == "Done"
    assert model.requests[0].body["options"]["num_ctx"] == 20_000
    with elsewhere.socket:
        assert select.select([elsewhere], [], [], 0.2)[0] == []


@pytest.mark.parametrize("transport", ["direct", "litellm"])
def test_ollamas_small_window_is_kept_to_and_told_where_it_cannot_be_set(agent, model, transport):
    as_ollama(model, 4096)
    model.improvise = lambda _: Reply("Done")
    turn = agent.run(model="m", transport=transport, context_window=32_000)
    assert turn.of(SessionStarted)[0].context_window == 4096
    assert "--model ollama/m" in turn.of(Notice)[0].text
