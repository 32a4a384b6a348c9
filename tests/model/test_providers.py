"""LiteLLM's other routes, each against a scripted server that speaks its protocol."""

import pytest

from agent.errors import UsageError
from agent.storage.usage import Usage
from rigs.script import call, calling, event_stream
from tests.harness import Agent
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
