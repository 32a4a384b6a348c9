"""A model's own markup, which leaks into the text where a server has no parser for it."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

# Markup inside these is being quoted. The patterns that use it are compiled only when needed.
_CODE = (
    r"(?P<fence>`{3,}+|~{3,}+).*?(?P=fence)|`[^`\n]*`"
    r"|(?:\A|\n) {0,3}>[^\n]*|\n\n(?:(?: {4}|\t)[^\n]*(?:\n(?= {4}|\t))?)++"
)
_CALL_START = (
    _CODE + r"|(?P<found>"
    r"<\|open\|>(?:tools<\|sep\|>\s*<\|open\|>)?call tool="  # Kimi K3
    r"|<\|tool_calls_section_begin\|>\s*(?:<\||functions\.|\Z)"  # Kimi K2
    r"|<\|tool_call_begin\|>\s*[\w.:-]{1,200}\s*<\|"
    r"|functions\.[\w-]{1,128}:\d+\s*(?:<\|tool_call_argument_begin\|>|\{\s*\")"
    r"|<tool_call>\s*(?:\{|<function=|[\w-]{1,128}\s*<arg_key>)"  # Qwen and GLM
    r"|<function=[\w.-]{1,128}>\s*(?:<parameter=|\{)"
    r"|<(?:minimax:tool_call|function_calls)>\s*<invoke"
    r"|\[TOOL_CALLS\]\s*(?:\[\s*\{|[\w-]{1,128}(?:\[ARGS\]|\{))"  # Mistral
    r"|<\uff5c(?:tool\u2581calls\u2581begin\uff5c>|DSML\uff5c)"  # DeepSeek
    r"|<\|channel\|>commentary to=)"
)
_THOUGHT_END = _CODE + r"|(?P<found><\|close\|>think<\|sep\|>|^</think>)"
THINK, THINK_END = "<think>", "</think>"
OPENERS = (
    *("<|", "<\uff5c", "<tool_call>", "<function", "<minimax:", "[TOOL_CALLS]", "functions."),
    THINK_END,
)
"""Every piece of markup begins with one of these."""

_CHANNEL_MARK = _CODE + r"|(?P<found><\|(?:open|close)\|>(?:think|response|message)<\|sep\|>)"
_FRAME = re.compile(
    r"(?:\s|<\|tool_calls?_(?:section_begin|section_end|end)\|>|</?tool_call>"
    r"|<\|(?:open|close)\|>(?:tools|message)<\|sep\|>|<\|end_of_msg\|>)*+"
)
_K2_CALL = re.compile(
    r"(?:<\|tool_call_begin\|>\s*)?(?P<id>(?:functions\.)?(?P<name>[\w-]+)(?::\d+)?)\s*"
    r"(?:<\|tool_call_argument_begin\|>\s*)?(?=\{)"
)
_K3_CALL = re.compile(r'<\|open\|>call tool="(?P<name>[^"]+)"[^<]*<\|sep\|>\s*')
_K3_ARGUMENT = re.compile(
    r'<\|open\|>argument key="(?P<key>[^"]*)"(?: type="(?P<type>\w+)")?<\|sep\|>'
    r"(?P<value>.*?)<\|close\|>argument<\|sep\|>\s*",
    re.DOTALL,
)
_K3_END = "<|close|>call<|sep|>"
_JSON = json.JSONDecoder()

Fragment = dict[str, Any]


class Leak(NamedTuple):
    before: str
    calls: list[Fragment]
    """In the form of a stream's `tool_calls`. It is empty if the markup could not be read."""


def split_reasoning(text: str, has_reasoned: bool) -> tuple[str, str]:
    """Returns the reasoning that `text` begins with, and the rest."""
    reasoning = ""
    if text.lstrip().startswith(THINK):
        reasoning, _, text = text.lstrip().removeprefix(THINK).partition(THINK_END)
        return reasoning, text.lstrip()
    # A chat template may have opened the thought in the prompt.
    end = _find(_THOUGHT_END, text) if "<|" in text or THINK_END in text else None
    # A server that has sent the reasoning apart can only have left the bare mark.
    if end and not (has_reasoned and end["found"] == THINK_END and text[: end.start()].strip()):
        reasoning, text = text[: end.start()], text[end.end() :].lstrip()
    return _without_channels(reasoning), _without_channels(text)


def find_leak(text: str, was_shown: Callable[[str], bool] = lambda _: False) -> Leak | None:
    """Finds calls in markup. They are read only if they are whole, and end the text.

    Markup that the model `was_shown` is a quotation, which a file's author must not get to run.
    """
    if not any(opener in text for opener in OPENERS) or not (start := _find(_CALL_START, text)):
        return None
    before, markup = text[: start.start()], text[start.start() :].rstrip()
    if was_shown(markup):
        return None
    try:
        calls = _read_calls(text, start.start())
    except (ValueError, KeyError, TypeError, RecursionError):
        calls = []
    is_in_a_sentence = before.endswith(" ") and before.strip() and markup[-1] in ".?!\u3002"
    return None if is_in_a_sentence else Leak(before.rstrip(), calls)


def _find(pattern: str, text: str) -> re.Match[str] | None:
    return next(
        (match for match in re.finditer(pattern, text, re.S | re.M) if match["found"]), None
    )


def _without_channels(text: str) -> str:
    if "<|sep|>" not in text:
        return text
    return re.sub(_CHANNEL_MARK, lambda match: "" if match["found"] else match[0], text, flags=re.S)


def _read_calls(text: str, position: int) -> list[Fragment]:
    calls: list[Fragment] = []
    while (frame := _FRAME.match(text, position)) and (position := frame.end()) < len(text):
        call_id = None
        if head := _K3_CALL.match(text, position):
            name, (arguments, position) = head["name"], _k3_arguments(text, head.end())
        elif head := _K2_CALL.match(text, position):
            call_id, name, position = (
                head["id"],
                head["name"],
                _JSON.raw_decode(text, head.end())[1],
            )
            arguments = text[head.end() : position]
        else:
            call, position = _JSON.raw_decode(text, position)
            name, arguments = call["name"], call["arguments"]
        if not (isinstance(name, str) and isinstance(arguments, str | dict)):
            raise TypeError
        function = {"name": name, "arguments": arguments}
        calls.append({"index": len(calls), "id": call_id, "function": function})
    return calls


def _k3_arguments(text: str, position: int) -> tuple[Any, int]:
    arguments = {}
    while argument := _K3_ARGUMENT.match(text, position):
        key = argument["key"].replace("&quot;", '"').replace("&amp;", "&")
        is_text = argument["type"] in (None, "string")
        arguments[key] = argument["value"] if is_text else json.loads(argument["value"])
        position = argument.end()
    if not text.startswith(_K3_END, position):
        raise ValueError
    return arguments, position + len(_K3_END)
