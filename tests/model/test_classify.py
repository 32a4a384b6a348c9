"""Errors as servers word them, and what each means."""

import json

import pytest

from agent.model.classify import classify, stated_input, stated_limit
from agent.model.failures import Kind

OVERFLOWS = [
    (400, "Input length (18039 tokens) exceeds the maximum allowed length (16000 tokens).", 16000),
    (500, "Context size has been exceeded.", None),
    (400, "request (9000 tokens) exceeds the available context size (8192 tokens)", 8192),
    (
        400,
        "Trying to keep the first 18039 tokens when context the overflows. However, the model is "
        "loaded with context length of only 16000 tokens, which is not enough.",
        16000,
    ),
    (400, "This endpoint's maximum context length is 16000 tokens. You requested 18039", 16000),
    (400, "The input (9000 tokens) is longer than the model's context length (1024 tokens).", 1024),
    (400, "prompt is too long: 210000 tokens > 200000 maximum", 200000),
    (400, "input length and max_tokens exceed context limit: 180000 + 32000 > 200000", 200000),
    (400, "Your request exceeded model token limit: 262144 (requested: 270000)", 262144),
    (400, "The input token count (1100000) exceeds the maximum number allowed (1048576).", 1048576),
    (400, "'max_tokens' is too large: 32000. The maximum context length is 32,768 tokens", 32768),
    (422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8193.", 8193),
    (401, "Your current plan supports only k3 up to 256K context.", 262144),
    (413, "Request too large on tokens per minute (TPM): Limit 6000, Requested 9000", 6000),
    (429, "Request too large for gpt-4o on tokens per min: Limit 30000, Requested 31538", 30000),
    (400, "Input is too long for requested model.", None),
]
OTHERS = [
    (500, "Failed to process prompt: not enough free memory", Kind.TRANSIENT),
    (500, "Timeout: exceeded 30000 ms while waiting for the first token", Kind.TRANSIENT),
    (408, "Deadline exceeded while processing the prompt", Kind.TRANSIENT),
    (429, "Rate limit exceeded: 20 per minute, 1000 per day", Kind.RATE_LIMIT),
    (429, "You reached the usage limit of 3 requests per minute", Kind.RATE_LIMIT),
    (503, "content filter service temporarily unavailable", Kind.BUSY),
    (400, "max_tokens is too large: 131072. This model supports at most 16384", Kind.REJECTED),
    (400, "tools[0].name: string too long. Expected a maximum length of 64", Kind.REJECTED),
    (400, "image exceeds 5 MB maximum", Kind.REJECTED),
    (500, "image input is not supported - hint: provide the mmproj", Kind.REJECTED),
    (404, "No endpoints found that support image input", Kind.REJECTED),
    (404, "No endpoints found that support tool use.", Kind.NO_TOOLS),
    (400, "gemma3:27b does not support tools", Kind.NO_TOOLS),
    (400, '"auto" tool choice requires --enable-auto-tool-choice', Kind.NO_TOOLS),
    (500, "context deadline exceeded", Kind.TRANSIENT),
    (503, "Loading model", Kind.BUSY),
    (429, "The engine is currently overloaded", Kind.BUSY),
    (429, "Too many tokens, please wait before trying again.", Kind.RATE_LIMIT),
    (429, "You exceeded your current quota: input tokens per minute", Kind.RATE_LIMIT),
    (403, "You've reached your concurrent request limit.", Kind.RATE_LIMIT),
    (403, "You've reached your weekly usage limit. Upgrade your plan.", Kind.QUOTA),
    (400, "Your credit balance is too low", Kind.QUOTA),
    (400, "Budget has been exceeded! Current cost: 11, Max budget: 10", Kind.QUOTA),
    (402, "We're unable to verify your membership benefits at this time.", Kind.TRANSIENT),
    (401, "Your current subscription does not have access to k3.1-pro-highspeed.", Kind.PLAN),
    (401, "The token has exceeded its lifetime", Kind.KEY),
    (400, "API key not valid. Please pass a valid API key.", Kind.KEY),
    (400, "total message size 5943865 exceeds limit 2097152", Kind.BODY_TOO_LARGE),
    (400, "The request was rejected because it was considered high risk", Kind.FILTERED),
    (404, "The model `m` does not exist", Kind.NOT_FOUND),
    (404, "No worker available for model 'm'", Kind.TRANSIENT),
]


def envelopes(message):
    return [
        {"error": {"message": message}},
        {"error": message},
        {"object": "error", "message": message},
        {"detail": message},
        [{"error": {"message": message}}],
        {"error": {"message": "Provider returned error", "metadata": {"raw": message}}},
    ]


@pytest.mark.parametrize(("status", "message", "window"), OVERFLOWS)
def test_an_overflow_is_known_with_the_window_that_it_states(status, message, window):
    for body in [*map(json.dumps, envelopes(message)), message]:
        failure = classify(status, body)
        assert (failure.kind, stated_limit(failure.words, 32000)) == (Kind.OVERFLOW, window)


@pytest.mark.parametrize(("status", "message", "kind"), OTHERS)
def test_other_errors_are_sorted_by_their_meaning(status, message, kind):
    assert {classify(status, json.dumps(body)).kind for body in envelopes(message)} == {kind}


def test_a_validators_quote_of_the_conversation_is_not_read_as_the_error():
    fault = {"loc": ["body", "x"], "msg": "Field required", "input": "context length exceeded"}
    failure = classify(422, {"detail": [fault]})
    assert failure.kind is Kind.REJECTED and "context" not in str(failure)


def test_a_wait_that_only_the_message_names_is_read():
    assert classify(429, b"Rate limit reached. Please try again in 1.5s.").retry_after == 1.5


@pytest.mark.parametrize(
    ("size", "words", "fits"),
    [
        (
            8600,
            "12288 tokens. You requested 15200: 8600 from the input and 6600 for the reply",
            True,
        ),
        (8600, "exceed context limit: 8,600 + 6,600 > 12,288", True),
        (12000, "exceed context limit: 12000 + 6600 > 12288", False),
        (9000, "request (9000 tokens) exceeds the available context size (12288 tokens)", False),
    ],
)
def test_an_input_that_fits_without_the_cap_is_found(size, words, fits):
    assert stated_input(words, 6600, 12288) == (size if fits else None)
