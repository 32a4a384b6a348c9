"""Servers that behave as public bug reports describe. Each is scripted from its report."""

import json
from itertools import pairwise

import pytest

from agent.protocol.events import Compacted, Notice
from rigs.script import Call, Raw, Reply, calling, event_stream
from tests.harness import shell
from tests.model.shapes import chunk, command, fragment, refusal, saying, serve, streaming

APPEND = command("echo ran >> count")


@pytest.fixture(autouse=True)
def lenient(model):
    model.strict = False


def test_an_upstream_failure_that_looks_like_a_stop_is_retried_and_named(agent, model):
    """earendil-works/pi 8511, of OpenRouter."""
    failed = chunk("stop", content="")
    failed["choices"][0]["native_finish_reason"] = "network_error"
    model.will(event_stream(failed), "Done")
    assert agent.run().result.text == "Done"
    model.improvise = lambda _: event_stream(failed)
    assert "network_error" in agent.run().result.error


def test_a_finish_after_every_chunk_ends_nothing(agent, model, workspace):
    """1jehuang/jcode 1326, of Open WebUI."""
    pieces = [fragment(index=0, id="a", name="shell", arguments="")]
    pieces += [fragment(index=0, arguments=part) for part in (APPEND[:11], APPEND[11:])]
    model.will(event_stream(*(c for p in pieces for c in (chunk(**p), chunk("stop")))), "Done")
    assert agent.run().result.text == "Done"
    assert (workspace / "count").read_text() == "ran\n"


def test_a_call_that_is_sent_again_under_its_id_runs_once(agent, model, workspace):
    """NousResearch/hermes-agent 5384, of codex-lb."""
    whole = fragment(index=0, id="a", name="shell", arguments=APPEND)
    model.will(streaming(whole, whole), "Done")
    assert agent.run().result.text == "Done"
    assert (workspace / "count").read_text() == "ran\n"


def test_an_error_in_a_field_that_event_streams_lack_is_read(agent, model):
    """coddy-project/coddy-agent 106, of llama.cpp."""
    error = {"code": 400, "message": "the request exceeds the available context size."}
    overflow = Raw(200, f"error: {json.dumps(error)}\n\ndata: [DONE]\n\n", "text/event-stream")
    model.will(calling(shell("true")), overflow, "A summary.", "Done")
    turn = agent.run()
    assert turn.result.text == "Done" and turn.of(Compacted)


def test_a_reply_of_only_reasoning_is_not_sent_back_without_content(agent, model):
    """QwenLM/qwen-code 3421, of Ollama."""

    def objection(body):
        has_null = any(message.get("content") is None for message in body["messages"])
        return has_null and saying("invalid message content type: <nil>")

    serve(
        model, objection, streaming({"content": "", "reasoning": "Done."}), Reply("A"), Reply("B")
    )
    assert agent.run().result.text == "A"
    assert agent.run(again=True).result.text == "B"


def test_an_outage_that_comes_as_400_is_waited_out(agent, model):
    """Alishahryar1/free-claude-code 1057, of NVIDIA NIM."""
    detail = "Function id '87ea0ddc': DEGRADED function cannot be invoked"
    outage = refusal(400, {"status": 400, "title": "Bad Request", "detail": detail})
    model.will(outage, outage, "Done")
    assert agent.run().result.text == "Done"
    assert len({request.raw for request in model.requests}) == 1


def test_a_bad_call_that_the_server_reports_as_a_bad_request_is_asked_for_again(agent, model):
    """OpenHands/OpenHands 10048, of Groq."""
    error = {
        "message": "tool call validation failed: parameters for tool edit did not match schema: "
        "errors: [missing properties: 'path']",
        "type": "invalid_request_error",
        "code": "tool_use_failed",
    }
    model.will(calling(shell("true")), refusal(400, {"error": error}), "Done")
    assert agent.run().result.text == "Done"
    assert model.requests[1].raw == model.requests[2].raw


def test_a_field_that_a_validator_lists_is_left_out_from_then_on(agent, model):
    """cline/cline 582, of Mistral."""
    fault = {"type": "extra_forbidden", "loc": ["body", "stream_options"], "msg": "Extra inputs"}
    refused = refusal(422, {"object": "error", "message": {"detail": [fault]}})
    serve(model, lambda b: "stream_options" in b and refused, calling(shell("true")), Reply("Done"))
    assert agent.run().result.text == "Done"
    assert len(model.requests) == 3 and "reasoning_effort" in model.requests[-1].body


def test_reasoning_that_is_refused_is_left_out(agent, model):
    """Kilo-Org/kilocode 10375, of Cerebras."""
    message = "messages.2.assistant.reasoning_content: property is unsupported"
    refused = refusal(400, {"message": message, "code": "wrong_api_format"})

    def objection(body):
        return any("reasoning_content" in m for m in body["messages"]) and refused

    for key in ("reasoning", "reasoning_content"):
        serve(model, objection, calling(shell("true"), reasoning_key=key), Reply("Done"))
        assert agent.run().result.text == "Done"


def test_a_user_message_behind_a_result_gets_a_reply_between(agent, model):
    """mistralai/mistral-vibe 578, of Mistral on vLLM."""

    def objection(body):
        roles = pairwise(message["role"] for message in body["messages"])
        return ("tool", "user") in roles and saying("Unexpected role 'user' after role 'tool'")

    serve(model, objection, calling(shell("true")), Reply("Done"))
    assert agent.run(max_steps=1).result.status == "limit"
    assert agent.run("Something else", again=True).result.text == "Done"
    assert "Something else" in model.requests[-1].body["messages"][-1]["content"]


def test_a_cut_call_does_not_spoil_later_requests(agent, model):
    """OpenHands/OpenHands 13949, of llama.cpp."""

    def objection(body):
        calls = (call for message in body["messages"] for call in message.get("tool_calls", ()))
        is_cut = any(call["function"]["arguments"] == "{" for call in calls)
        return is_cut and saying("Failed to parse tool call arguments as JSON", 500)

    serve(model, objection, calling(Call("shell", "{")), Reply("Done"))
    assert agent.run().result.text == "Done" and len(model.requests) == 2


def test_too_little_credit_for_the_cap_stops_at_once_and_says_so(agent, model):
    """Gitlawb/openclaude 1125, of OpenRouter."""
    message = (
        "This request requires more credits, or fewer max_tokens. You requested up to 131072 "
        "tokens, but can only afford 27342."
    )
    model.will(refusal(402, {"error": {"message": message, "code": 402}}))
    turn = agent.run()
    assert "more credits" in turn.result.error and "Top up" in turn.result.error
    assert not turn.of(Compacted) and not turn.of(Notice)
