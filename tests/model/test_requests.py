import gc

import httpx
import pytest
from PIL import Image

from agent.protocol.events import Notice, ReasoningDelta, TextDelta
from agent.storage.usage import Usage
from rigs.script import Call, Reply, call, calling, http_error
from serving.router import SESSION_HEADER
from tests.harness import assert_each_extends_the_last, shell, tool_replies


def test_request_has_what_kimi_wants(agent, model, monkeypatch):
    monkeypatch.setenv("KIMI_AGENT_API_KEY", "dummy-key")
    model.will("Hello there.")
    turn = agent.run("Hi")
    (request,) = model.requests
    assert (turn.result.status, turn.result.text) == ("done", "Hello there.")
    assert request.headers["authorization"] == "Bearer dummy-key"
    assert request.body["messages"][-1] == {"role": "user", "content": "Hi"}
    assert {name: request.body[name] for name in request.body.keys() - {"messages", "tools"}} == {
        "model": "kimi-k3.1-pro",
        "stream": True,
        "stream_options": {"include_usage": True},
        "reasoning_effort": "high",
        "prompt_cache_key": turn.result.session,
        "max_completion_tokens": 131_072,
    }
    assert len(request.raw) < 9000
    assert [event.text for event in turn.of(ReasoningDelta)] == ["Let me think."]
    assert [event.text for event in turn.of(TextDelta)] == ["Hello ", "there."]


def test_sessions_that_share_a_pack_each_name_themselves_to_a_router(agent, model, workspace):
    (workspace / "a.py").write_text("print(1)\n")
    model.will("One", "Two")
    sessions = [agent.run(pack=True).result.session for _ in range(2)]
    assert len({request.body["prompt_cache_key"] for request in model.requests}) == 1
    assert [request.headers[SESSION_HEADER] for request in model.requests] == sessions


def test_reasoning_and_argument_bytes_are_replayed(agent, model):
    arguments = '{ "command" :"echo \\u00e9 é"}'
    model.will(calling(Call("shell", arguments), reasoning="First."), Reply("A", reasoning="Then."))
    agent.run()
    model.will("B")
    agent.run("More", again=True)
    first, second = [m for m in model.requests[-1].body["messages"] if m["role"] == "assistant"]
    assert first["tool_calls"][0]["function"]["arguments"] == arguments
    assert (first["reasoning_content"], second["reasoning_content"]) == ("First.", "Then.")
    assert_each_extends_the_last(model.requests)


def test_reasoning_is_echoed_under_the_key_it_came_in(agent, model):
    model.will(calling(call("read", path="."), reasoning_key="reasoning"), "Done")
    agent.run()
    replayed = model.requests[1].body["messages"][-2]
    assert {name: replayed[name] for name in replayed if "reasoning" in name} == {
        "reasoning": "Let me think."
    }


def test_effort_holds_for_a_session_unless_changed_on_purpose(agent, model, home):
    model.will("1", "2", "3")
    agent.run(effort="max")
    home.settings_file.write_text('effort = "low"')
    assert agent.run(again=True).of(Notice) == []
    (notice,) = agent.run(again=True, effort="low").of(Notice)
    assert "loses this session's prompt cache" in notice.text
    assert [r.body["reasoning_effort"] for r in model.requests] == ["max", "max", "low"]


def test_output_cap_is_clamped_to_the_window(agent, model):
    model.will(calling(call("read", path="."), usage=(140_000, 0, 20)), "Done", "Done")
    agent.run(context_window=200_000)
    assert 59_000 < model.requests[1].body["max_completion_tokens"] < 60_000
    agent.run(context_window=20_000)
    assert 15_000 < model.requests[2].body["max_completion_tokens"] < 19_000


def test_cap_shrinks_to_a_window_that_the_server_states(agent, model):
    stated = "Requested token count exceeds the model's maximum context length of 32768 tokens."
    model.will(http_error(400, "BadRequestError", stated), "Done")
    assert agent.run().result.status == "done"
    assert 25_000 < model.requests[1].body["max_completion_tokens"] < 32_000


def test_images_reach_the_model_as_data_urls(agent, model, workspace):
    Image.new("RGB", (8, 8)).save(workspace / "a.png")
    model.will(calling(call("read", path="a.png"), call("read", path=".")), "Black.")
    agent.run()
    assert model.requests[1].raw.count(b"data:image/png;base64,") == 1
    assert "8 x 8" in str(tool_replies(model.requests[1])[0])


def test_tokens_cache_hits_and_dollars_are_counted(agent, model):
    model.will(*[calling(call("shell", command=f"echo {n}")) for n in range(3)], "Done")
    result = agent.run().result
    assert (result.steps, result.usage, result.cost_usd) == (4, Usage(4000, 3600, 80), 0.00232)
    assert result.usage_estimated is not True


@pytest.mark.parametrize("shape", ["flat", "in_choice"])
def test_older_usage_shapes_are_read(agent, model, shape):
    model.will(Reply("Done", usage_shape=shape))
    assert agent.run().result.usage == Usage(1000, 900, 20)


def test_missing_usage_is_estimated_and_marked(agent, model):
    model.will(Reply("Done", usage=None))
    result = agent.run().result
    assert result.usage_estimated is True
    assert 800 < result.usage.input < 2500 and result.usage.output > 0 and result.cost_usd > 0


@pytest.mark.parametrize(
    ("flags", "cost"),
    [
        ({"model": "kimi-k3.1-pro-highspeed"}, 0.00098),
        ({"model": "moonshotai/Kimi-K3.1-Pro"}, 0.00058),
        ({"price_input": 1, "price_cached": 0.5, "price_output": 100}, 0.00255),
    ],
)
def test_price_follows_the_model_unless_settings_give_one(agent, model, flags, cost):
    model.will("Done")
    assert agent.run(**flags).result.cost_usd == cost
    assert model.requests[0].body["model"] == flags.get("model", "kimi-k3.1-pro")


def test_unknown_price_under_max_cost_is_said_at_the_start(agent, model):
    model.will("Done")
    turn = agent.run(model="my-model", max_cost=1)
    assert "--max-cost cannot be enforced" in turn.events[0].text
    assert turn.result.cost_usd is None and turn.result.status == "done"


def test_moonshots_key_is_not_sent_to_another_host(agent, model, monkeypatch):
    monkeypatch.setenv("MOONSHOT_API_KEY", "dummy-moonshot-key")
    model.will("1", "2")
    agent.run()
    agent.run(model="moonshot/kimi-k3.1-pro")
    assert [request.body["model"] for request in model.requests] == ["kimi-k3.1-pro"] * 2
    assert "dummy-moonshot-key" not in str([request.headers for request in model.requests])


def test_output_cap_stays_useful_after_a_long_prompt_and_a_resume(agent, model):
    model.will(Reply("1", usage=(70_000, 0, 20)), "2")
    agent.run("word " * 56_000, context_window=131_072)
    agent.run(again=True)
    first, resumed = (request.body["max_completion_tokens"] for request in model.requests)
    assert 15_000 < first < 61_072 and 60_000 < resumed < 61_072


def test_an_endpoint_that_refuses_images_does_not_end_the_session(agent, model, workspace):
    Image.new("RGB", (8, 8)).save(workspace / "a.png")
    refusal = http_error(400, "invalid_request_error", "This model does not support image input")
    model.will(calling(call("read", path="a.png")), refusal, "Done")
    assert agent.run().result.text == "Done"
    assert "cannot see it" in tool_replies(model.requests[-1])[0]


def test_sent_requests_do_not_pile_up_between_collections(agent, model):
    def held():
        return sum(type(thing) is httpx.Request for thing in gc.get_objects())

    model.will(*(calling(shell(f"echo {n}")) for n in range(12)), "Done")
    gc.collect()
    gc.disable()
    try:
        before = held()
        assert agent.run().result.text == "Done"
        assert held() - before <= 2
    finally:
        gc.enable()
