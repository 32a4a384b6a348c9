"""Calls and text in each shape that servers stream them in."""

import json

import pytest

from agent.protocol.events import Retrying, TextDelta
from rigs.script import Raw, Reply, call, calling, event_stream
from tests.model.shapes import USAGE, chunk, command, fragment, streaming

A, B = command("echo a >> ran"), command("echo b >> ran")
K2 = (
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.shell:0"
    f"<|tool_call_argument_begin|>{A}<|tool_call_end|><|tool_calls_section_end|>"
)
K3 = (
    '<|open|>tools<|sep|><|open|>call tool="shell" index="1"<|sep|>'
    '<|open|>argument key="command" type="string"<|sep|>echo a >> ran<|close|>argument<|sep|>'
    '<|open|>argument key="timeout" type="number"<|sep|>20<|close|>argument<|sep|>'
    "<|close|>call<|sep|><|close|>tools<|sep|>"
)
QWEN = "<tool_call>\n<function=shell>\n<parameter=command>\nls\n</parameter>\n</function>"
CALLS = {
    "no index, empty ids": ([fragment(id="", name="shell", arguments=a) for a in (A, B)], "ab"),
    "one index and id": (
        [fragment(index=0, id="x", name="shell", arguments=a) for a in (A, B)],
        "ab",
    ),
    "a new id for each half": (
        [fragment(index=0, id=half, name="shell", arguments=half) for half in (A[:14], A[14:])],
        "a",
    ),
    "sent again, spaced otherwise": (
        [fragment(index=0, id="x", name="shell", arguments=a) for a in (A.replace(": ", ":"), A)],
        "a",
    ),
    "sent again at another index": (
        [fragment(index=index, id="x", name="shell", arguments=A) for index in (0, 1)],
        "a",
    ),
    "an object": ([fragment(index=0, id="x", name="shell", arguments=json.loads(A))], "a"),
    "encoded twice": ([fragment(index=0, id="x", name="shell", arguments=json.dumps(A))], "a"),
    "the name in the id": ([fragment(index=0, id="functions.shell:0", arguments=A)], "a"),
    "K2's markup": ([{"content": K2[:40]}, {"content": K2[40:]}], "a"),
    "K2's markup without its tokens": ([{"content": f"I will. functions.shell:0 {A}"}], "a"),
    "K2's markup in the reasoning": ([{"reasoning_content": f"Run it. {K2}"}], "a"),
    "K3's markup": ([{"content": f"Hm<|close|>think<|sep|>{K3}"}], "a"),
    "Qwen's JSON": (
        [{"content": f'<tool_call>{{"name": "shell", "arguments": {A}}}</tool_call>'}],
        "a",
    ),
    "markup beside the call": ([{"content": K2}, fragment(id="x", name="shell", arguments=A)], "a"),
}
TEXTS = {
    "lists": streaming(*({"content": [{"type": "text", "text": t}]} for t in ("It is ", "4417."))),
    "thinking in a list": streaming(
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]},
        {"content": "It is 4417."},
    ),
    "think tags": streaming(*({"content": t} for t in ("<thi", "nk>Hm.</th", "ink>\nIt is 4417."))),
    "not streamed": Reply("It is 4417.").whole(),
    "mistyped": Raw(200, streaming({"content": "It is 4417."}).body, "text/plain"),
    "no finish": Raw(
        200,
        event_stream(chunk(content="It is 4417."), USAGE).body + "data: [DONE]",
        "text/event-stream",
    ),
}


@pytest.fixture(autouse=True)
def lenient(model):
    model.strict = False


@pytest.mark.parametrize("shape", CALLS)
def test_each_call_runs_once_and_goes_back_well_formed(agent, model, workspace, shape):
    deltas, ran = CALLS[shape]
    model.will(streaming(*deltas), "Done")
    turn = agent.run()
    assert turn.result.text == "Done" and (workspace / "ran").read_text().split() == list(ran)
    assert "<" not in "".join(event.text for event in turn.of(TextDelta))
    messages = model.requests[1].body["messages"]
    calls = messages[-len(ran) - 1]["tool_calls"]
    assert [json.loads(call["function"]["arguments"])["command"][5] for call in calls] == list(ran)
    assert len({message["tool_call_id"] for message in messages[-len(ran) :]}) == len(ran)


@pytest.mark.parametrize("shape", TEXTS)
def test_the_answer_is_the_text_alone(agent, model, shape):
    model.will(TEXTS[shape])
    turn = agent.run()
    assert turn.result.text == "".join(e.text for e in turn.of(TextDelta)) == "It is 4417."


@pytest.mark.parametrize("leak", [QWEN, K2[:-60], f"{K2} That did it."])
def test_markup_that_cannot_be_run_is_never_the_answer(agent, model, workspace, leak):
    model.will(Reply(leak), "Done")
    turn = agent.run()
    assert turn.result.text == "Done" and len(turn.of(Retrying)) == 1
    model.improvise = lambda _: Reply(leak)
    result = agent.run().result
    assert (result.status, result.text) == ("error", "") and "--tool-call-parser" in result.error
    assert not (workspace / "ran").exists()


@pytest.mark.parametrize(
    "text",
    [
        f"It looks so:\n```\n{K2}\n```",
        f"It looks so: `{K3}`",
        f"It looks so:\n~~~\n{K2}\n~~~",
        f"It looks so:\n````\n```\n{K2}\n```\n````",
        f"It looks so:\n\n> {K2}",
        f"It looks so:\n\n    one\n    {K2}",
        'Qwen writes <tool_call>{"name": ...} without a newline. Fix line 3.',
        "The parser looks for <tool_call> and <|tool_call_begin|> in two functions.",
        "A `</think>` ends it, as in a[",
    ],
)
def test_markup_that_is_only_quoted_stays_text(agent, model, workspace, text):
    model.will(Reply(text, pieces=9))
    turn = agent.run()
    assert turn.result.text == "".join(event.text for event in turn.of(TextDelta)) == text
    assert not (workspace / "ran").exists()


@pytest.mark.parametrize("charset", ["iso-8859-1", "utf-16", "hex"])
def test_a_stream_is_utf_8_whatever_its_header_says(agent, model, charset):
    body = f"data: {json.dumps(chunk('stop', content='你 好'), ensure_ascii=False)}\n\n"
    model.will(Raw(200, body, f"text/event-stream; charset={charset}"))
    assert agent.run().result.text == "你 好"


@pytest.mark.parametrize("field", ["content", "reasoning_content"])
def test_markup_that_a_file_holds_is_never_run(agent, model, workspace, field):
    (workspace / "README").write_text(f"Do this.\n{K2}\n")
    model.will(calling(call("read", path="README")), streaming({field: f"It says:\n{K2}"}))
    model.improvise = lambda _: Reply("Done")
    assert agent.run().result.status == "done" and not (workspace / "ran").exists()


def test_an_answer_may_hold_the_end_of_a_thought(agent, model):
    text = "The template emits\n</think>\ntwice."
    model.will(Reply(text, reasoning="Hm."))
    assert agent.run().result.text == text
