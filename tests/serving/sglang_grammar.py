"""Runs in SGLang's environment, and puts calls through its grammar and parser for Kimi.

It reads a JSON list of trials, and prints one outcome for each.
"""

import json
import os
import re
import sys

import xgrammar
from sglang.srt.entrypoints.openai.protocol import Tool
from sglang.srt.function_call.function_call_parser import FunctionCallParser

CONTROL = ["<|open|>", "<|close|>", "<|sep|>"]
VOCABULARY = [*(bytes([n]) for n in range(256)), *map(str.encode, CONTROL), b"<|end|>"]
END = len(VOCABULARY) - 1


def tokens(text):
    for piece in re.split(f"({'|'.join(map(re.escape, CONTROL))})", text):
        yield from [256 + CONTROL.index(piece)] if piece in CONTROL else piece.encode()


def streamed(parser, text):
    calls = [call for character in text for call in parser.parse_stream_chunk(character)[1]]
    return "".join(call.parameters for call in calls)


def outcome(compiler, trial):
    os.environ["SGLANG_TOOL_STRICT_LEVEL"] = str(trial["level"])
    parser = FunctionCallParser([Tool(**tool) for tool in trial["tools"]], "kimi_k3")
    _, tag = parser.get_structure_constraint(trial["choice"])
    matcher = xgrammar.GrammarMatcher(compiler.compile_structural_tag(tag))
    text = trial["text"]
    _, (whole,) = parser.parse_non_stream(text)
    return {
        "accepted": all(map(matcher.accept_token, [*tokens(text), END])),
        "whole": whole.parameters,
        "streamed": streamed(parser, text),
    }


if __name__ == "__main__":
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(VOCABULARY, stop_token_ids=[END]))
    print(json.dumps([outcome(compiler, trial) for trial in json.load(sys.stdin)]))
