"""A window that nobody gave is learnt, and compaction makes progress within it."""

import itertools

import pytest
from PIL import Image

from agent.model.failures import ModelFailure
from agent.model.transports.http import Connections
from agent.protocol.events import Compacted, Notice, SessionStarted, UsageCounted
from rigs.flood import endless, flooding
from rigs.script import Reply, call, calling
from tests.harness import shell
from tests.model.shapes import refusal, saying

WINDOW = 16_000
REFUSALS = {
    "SGLang": saying(
        "Input length (18039 tokens) exceeds the maximum allowed length (16000 tokens)."
    ),
    "llama.cpp": saying("Context size has been exceeded."),
    "LM Studio": refusal(
        400,
        {
            "error": "Trying to keep the first 18039 tokens when context the overflows. However, "
            "the model is loaded with context length of only 16000 tokens, which is not enough."
        },
    ),
    "OpenRouter": saying(
        "This endpoint's maximum context length is 16000 tokens. However, you requested about "
        "18039 tokens"
    ),
    "no words": refusal(400, {}),
}


def serve_within(model, refused, calls):
    """Makes the calls, one a step, and refuses a request that is over the window."""
    calls = iter(calls)

    def answer(request):
        usage = (len(request.raw) // 4, 0, 20)
        if usage[0] > WINDOW:
            return refused
        if request.body.get("tool_choice") == "none":
            return Reply("A summary.", usage=usage)
        step = next(calls, None)
        return calling(step, usage=usage) if step else Reply("Done", usage=usage)

    model.improvise = answer


def printing(steps, lines=1500):
    return [shell(f"seq {10001 + n} {10000 + n + lines}") for n in range(steps)]


@pytest.mark.parametrize("server", REFUSALS)
def test_an_overflow_is_compacted_however_it_is_worded(agent, model, server):
    serve_within(model, REFUSALS[server], printing(7))
    turn = agent.run()
    assert (turn.result.text, turn.result.steps, len(turn.of(Compacted))) == ("Done", 8, 1)


def test_a_stated_window_is_told_and_not_exceeded_again(agent, model):
    serve_within(model, REFUSALS["SGLang"], printing(20))
    turn = agent.run()
    assert turn.result.text == "Done" and turn.of(UsageCounted)[-1].context_window == WINDOW
    assert Notice("The endpoint's window is 16,000 tokens.") in turn.events
    assert sum(len(request.raw) // 4 > WINDOW for request in model.requests) == 1


@pytest.mark.parametrize(
    "listed", [{"max_model_len": WINDOW}, {"context_length": WINDOW}, {"meta": {"n_ctx": WINDOW}}]
)
def test_the_window_is_read_from_the_list_of_models(agent, model, listed):
    model.pages["/models"] = {"data": [{"id": "other"}, {"id": "kimi-k3.1-pro", **listed}]}
    model.will("1", "2")
    assert agent.run().of(SessionStarted)[0].context_window == WINDOW
    assert model.requests[0].body["max_completion_tokens"] < WINDOW
    assert agent.run(context_window=20_000).of(SessionStarted)[0].context_window == 20_000


def test_an_overflow_that_mentions_images_does_not_end_them(agent, model, workspace):
    for name in "ab":
        Image.new("RGB", (8, 8)).save(workspace / f"{name}.png")
    refused = saying(
        "This model's maximum context length is 16000 tokens. However, you requested 18162 tokens "
        "(18077 of text input, 85 of image input)."
    )
    serve_within(
        model, refused, [call("read", path="a.png"), *printing(7), call("read", path="b.png")]
    )
    turn = agent.run()
    assert turn.of(Compacted) and model.requests[-1].raw.count(b"data:image/png") == 1
    assert not any("refuses images" in notice.text for notice in turn.of(Notice))


def test_a_refusal_that_a_smaller_request_meets_too_compacts_nothing(agent, model):
    model.will(*(calling(step, usage=(9000, 0, 20)) for step in printing(2)))
    model.improvise = lambda _: saying("Your account is under review")
    turn = agent.run()
    assert "under review" in turn.result.error and not turn.of(Compacted)


def test_long_instructions_are_fitted_to_the_window(agent, model, workspace):
    (workspace / "AGENTS.md").write_text("Keep it short and clear.\n" * 1840)
    serve_within(model, REFUSALS["SGLang"], printing(8, lines=620))
    turn = agent.run(context_window=WINDOW)
    assert turn.result.text == "Done" and len(turn.of(Compacted)) <= 2
    assert "AGENTS.md" in turn.of(Notice)[0].text


def test_compaction_that_makes_no_progress_stops_and_names_the_cause(agent, model, workspace):
    (workspace / "AGENTS.md").write_text("Keep it short and clear.\n" * 2080)
    steps = (shell(f"seq {10001 + n} {11500 + n}") for n in itertools.count())
    serve_within(model, REFUSALS["SGLang"], steps)
    turn = agent.run()
    assert "AGENTS.md" in turn.result.error and "--context-window 16000" in turn.result.error
    assert len(turn.of(Compacted)) <= 4


@pytest.mark.anyio
async def test_an_endless_stream_in_place_of_the_list_is_not_read():
    connections = Connections()
    with flooding(endless(b"data: {}\n\n")) as url, pytest.raises(ModelFailure, match="JSON"):
        await connections.fetch_json(f"{url}/models", None)
    await connections.close()
