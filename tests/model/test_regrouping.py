"""However a valid stream is cut, labelled and regrouped, it gives the same calls."""

import json
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from agent.model.stream.assembler import Assembler
from agent.model.transports.events import EventReader
from agent.protocol.events import TextDelta
from tests.model.shapes import chunk

TOOLS = ("read", "shell", "blender", "blender_look")
WORDS = st.text('ab {}[]"\\:,\n你😀', max_size=6)
KEYS = st.sampled_from(["a", "command"])
VALUES = st.recursive(
    WORDS | st.integers(0, 9),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)
# Without ids and indexes, a call that comes twice cannot be told from an echo.
CALLS = st.lists(
    st.tuples(st.sampled_from(TOOLS), st.dictionaries(KEYS, VALUES, max_size=2)),
    min_size=1,
    max_size=4,
    unique_by=lambda call: json.dumps(call),
)
INDEXES = {
    "right": lambda call, piece: call,
    "none": lambda call, piece: None,
    "zero": lambda call, piece: 0,
    "first only": lambda call, piece: None if piece else call,
    "one for each fragment": lambda call, piece: 100 * call + piece,
}
IDS = {
    "first only": lambda call, piece: None if piece else f"c{call}",
    "repeated": lambda call, piece: f"c{call}",
    "empty": lambda call, piece: "",
    "one for all": lambda call, piece: "c",
    "one for each fragment": lambda call, piece: f"c{call}_{piece}",
}


def cut(draw, whole):
    places = draw(st.sets(st.integers(0, len(whole)), max_size=4))
    return [whole[start:end] for start, end in pairwise(sorted({0, *places, len(whole)}))]


def fragments(draw, calls):
    indexes, ids = draw(st.sampled_from(sorted(INDEXES))), draw(st.sampled_from(sorted(IDS)))
    repeats_name = draw(st.booleans())
    if indexes == "one for each fragment":  # Something must tell a call's start.
        repeats_name, ids = False, "repeated" if ids == "one for each fragment" else ids
    each = []
    for number, (name, arguments) in enumerate(calls):
        text = json.dumps(arguments, ensure_ascii=draw(st.booleans()))
        pieces = draw(st.sampled_from([[], [""]])) + draw(
            st.sampled_from([cut(draw, text), [arguments]])
        )
        each.append(
            [
                {
                    "index": INDEXES[indexes](number, place),
                    "id": IDS[ids](number, place),
                    "function": {
                        "name": name if repeats_name or not place else None,
                        "arguments": piece,
                    },
                }
                for place, piece in enumerate(pieces)
            ]
        )
    if indexes == "right" and draw(st.booleans()):  # The calls are interleaved.
        return [own[place] for place in range(7) for own in each if place < len(own)]
    return [fragment for own in each for fragment in own]


def k2(calls):
    each = (
        f"<|tool_call_begin|>functions.{name}:{n}<|tool_call_argument_begin|>"
        f"{json.dumps(arguments)}<|tool_call_end|>"
        for n, (name, arguments) in enumerate(calls)
    )
    return f"<|tool_calls_section_begin|>{''.join(each)}<|tool_calls_section_end|>"


def k3(calls):
    def argument(key, value):
        kind, text = ("string", value) if isinstance(value, str) else ("object", json.dumps(value))
        return f'<|open|>argument key="{key}" type="{kind}"<|sep|>{text}<|close|>argument<|sep|>'

    each = (
        f'<|open|>call tool="{name}" index="{n}"<|sep|>'
        f"{''.join(map(argument, arguments, arguments.values()))}<|close|>call<|sep|>"
        for n, (name, arguments) in enumerate(calls, 1)
    )
    return f"<|open|>tools<|sep|>{''.join(each)}<|close|>tools<|sep|>"


@st.composite
def streams(draw):
    calls, markup = draw(CALLS), draw(st.sampled_from([None, None, None, None, k2, k3]))
    text = draw(st.sampled_from(["", "<think>Hm.</think>"])) + "I will."
    parts = cut(draw, text + (markup(calls) if markup else ""))
    if draw(st.booleans()):
        parts = [[{"type": "text", "text": part}] for part in parts]
    chunks = [chunk(content=part) for part in parts]
    if not markup:
        chunks += [chunk(tool_calls=group) for group in cut(draw, fragments(draw, calls))]
    chunks += draw(st.sampled_from([[], [chunk("stop")], [chunk("tool_calls")]]))
    events = [*(json.dumps(each, ensure_ascii=False) for each in chunks), "[DONE]"]
    end = 2 * draw(st.sampled_from(["\n", "\r\n"]))
    return calls, cut(draw, "".join(f"data: {event}{end}" for event in events).encode())


@settings(max_examples=300)
@given(streams())
def test_any_regrouping_of_a_stream_gives_the_same_calls(stream):
    calls, blocks = stream
    shown = []
    reader, assembler = EventReader(), Assembler(shown.append, TOOLS)
    for block in blocks:
        for received in reader.add(block):
            assembler.add(received)
    message = assembler.complete_message(1)
    assert [(call.name, json.loads(call.arguments)) for call in message.calls] == calls
    assert len({call.id for call in message.calls}) == len(calls)
    assert message.text == "".join(e.text for e in shown if type(e) is TextDelta) == "I will."
