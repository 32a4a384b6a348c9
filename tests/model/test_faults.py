import socket

import pytest

from agent.protocol.events import Retrying
from agent.storage.usage import Usage
from rigs.script import Call, Raw, Reply, call, calling, event_stream, http_error
from tests.harness import tool_replies

TRANSIENT = {
    "overloaded": http_error(429, "engine_overloaded_error", "The engine is overloaded"),
    "per minute": http_error(429, "rate_limit_reached_error", "Request reached max RPM: 3"),
    "408": http_error(408, "timeout", "Timed out"),
    "500": http_error(500, "server_error", "Oops"),
    "html 504": Raw(504, "<html><h1>Gateway Time-out</h1></html>", "text/html"),
    "empty 200": Raw(200, "", "text/event-stream"),
    "empty reply": Reply(reasoning="", usage=None),
    "only reasoning": Reply(usage=None),
}
FINAL = {
    "quota": (http_error(429, "exceeded_current_quota_error", "Suspended"), "Top up"),
    "daily": (http_error(429, "rate_limit_reached_error", "Reached TPD rate limit"), "daily"),
    "filter": (http_error(400, "content_filter", "High risk"), "content filter"),
    "filtered reply": (Reply("Part", finish="content_filter"), "content filter"),
    "401": (http_error(401, "invalid_authentication_error", "Invalid"), "kimi-agent login"),
    "403": (http_error(403, "permission_denied_error", "No"), "kimi-agent login"),
    "404": (http_error(404, "resource_not_found_error", "No such model"), "--model"),
    "400": (http_error(400, "invalid_request_error", "Odd field"), "Odd field"),
    **{
        text: (http_error(400, "invalid_request_error", text), "does not fit")
        for text in [
            "Input token length too long",
            "max_tokens + prompt exceeds the model specification",
            "Your request exceeded model token limit",
            "The input (9000 tokens) is longer than the model's context length (1024 tokens).",
        ]
    },
}


@pytest.mark.parametrize("fault", TRANSIENT)
def test_passing_errors_are_retried_with_the_same_request(agent, model, fault):
    model.will(TRANSIENT[fault], "Done")
    turn = agent.run()
    assert (turn.result.status, turn.result.text, turn.result.steps) == ("done", "Done", 1)
    assert len(turn.of(Retrying)) == 1 and model.requests[0].raw == model.requests[1].raw


@pytest.mark.parametrize("fault", FINAL)
def test_lasting_errors_are_not_retried_and_name_the_remedy(agent, model, fault):
    response, remedy = FINAL[fault]
    model.improvise = lambda _: response
    result = agent.run().result
    assert result.status == "error" and remedy in result.error
    # A refused request may be tried without its optional fields, but never as it was.
    assert len({request.raw for request in model.requests}) == len(model.requests) <= 2


@pytest.mark.parametrize("fault", ["silence", "cut", "early_end", "garbage", "error_event"])
def test_broken_stream_is_retried_without_doubling_text_or_calls(agent, model, workspace, fault):
    append = call("shell", command="echo ran >> count")
    model.will(
        calling(append, text="Working.", fault=fault, fault_after=7),
        calling(append, text="Working."),
        Reply("The answer.", fault=fault, fault_after=3),
        "The answer.",
    )
    turn = agent.run(stream_idle_timeout=1 if fault == "silence" else 60)
    assert (turn.result.text, len(turn.of(Retrying))) == ("The answer.", 2)
    assert (workspace / "count").read_text() == "ran\n"
    assert model.requests[-1].raw.count(b"Working.") == 1


def test_retries_are_bounded(agent, model):
    model.will(*[TRANSIENT["500"]] * 6)
    result = agent.run().result
    assert "failed 6 times: HTTP 500" in result.error and "--continue" in result.error


def test_retry_after_is_honoured(agent, model):
    model.will(http_error(429, "rate_limit_reached_error", "RPM", retry_after="1"), "Done")
    assert agent.run().of(Retrying)[0].delay_seconds == 1
    assert model.requests[1].time - model.requests[0].time >= 1


def test_first_token_may_take_longer_than_a_silence(agent, model):
    model.will(Reply("Done", first_token_delay=1.5))
    turn = agent.run(stream_idle_timeout=1)
    assert turn.result.text == "Done" and turn.of(Retrying) == []


@pytest.mark.extended
def test_first_token_wait_has_a_bound_of_its_own(agent, model):
    model.will(Reply("Never", fault="silence", fault_after=1), "Done")
    assert "no token came in 2 s" in agent.run(first_token_timeout=2).of(Retrying)[0].reason


def test_a_billed_attempt_that_failed_is_still_counted(agent, model):
    model.will(Reply(), "Done")
    assert agent.run().result.usage == Usage(2000, 1800, 40)


def test_dead_endpoint_is_named(agent):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        error = agent.run(base_url=url).result.error
    assert url in error and "no connection" in error and "--base-url" in error


def test_refused_key_reaches_neither_message_nor_log(agent, model, monkeypatch):
    model.key = "right-key"
    monkeypatch.setenv("KIMI_AGENT_API_KEY", "dummy-wrong-key")
    error = agent.run().result.error
    assert "came from KIMI_AGENT_API_KEY" in error
    assert "dummy-wrong-key" not in error + agent.log_path.read_text()


@pytest.mark.parametrize("arguments", ['{"command": "touch ran', "[1]", '{"command": NaN}'])
def test_cut_or_invalid_arguments_are_not_run_and_replay_as_json(agent, model, arguments):
    model.will(calling(Call("shell", arguments), finish="length"), "Done")
    assert agent.run().result.status == "done"
    (reply,) = tool_replies(model.requests[1])
    assert "Not run" in reply and "output limit" in reply
    assert not (agent.workspace / "ran").exists()


def test_answer_cut_by_the_output_limit_is_continued(agent, model):
    model.will(Reply(finish="length"), Reply("One ", finish="length"), "two.")
    assert agent.run().result.text == "One two."


def test_many_identical_chunks_are_not_an_error(agent, model):
    chunks = Reply("same same ").chunks()
    model.will(event_stream(*chunks[:2], *[chunks[2]] * 150, *chunks[4:]))
    assert agent.run().result.text == "same " * 150
