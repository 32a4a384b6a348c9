"""A request is mended where an endpoint refuses a part of it."""

import asyncio
import json

import pytest
from PIL import Image

from agent.protocol.events import Notice
from rigs.script import Reply, call, calling
from tests.harness import say, shell
from tests.model.shapes import saying, serve

READ = calling(call("read", path="a.png"))
OBJECTIONS = {
    '"gemma3:27b" does not support thinking': lambda body: "reasoning_effort" in body,
    "reasoning_effort must be one of low, medium, high": lambda b: b["reasoning_effort"] == "max",
    "Unknown field: max_completion_tokens": lambda body: "max_completion_tokens" in body,
    "Invalid max_tokens value, the valid range is [1, 8192]": lambda body: (
        body["max_completion_tokens"] > 8192
    ),
    "Tool call id was shell:0 but must be a-z, A-Z, 0-9, with a length of 9.": lambda body: (
        '"shell:0"' in json.dumps(body)
    ),
    "text content blocks must be non-empty": lambda body: '"content": ""' in json.dumps(body),
    "Bad request": lambda body: "reasoning_effort" in body,
}


@pytest.fixture(autouse=True)
def picture(workspace):
    Image.new("RGB", (8, 8)).save(workspace / "a.png")


def pictures(body):
    return json.dumps(body).count("data:image")


@pytest.mark.parametrize("message", OBJECTIONS)
def test_what_is_refused_is_changed_once_and_for_all(agent, model, message):
    steps = [calling(shell(f"echo {n}")) for n in range(2)]
    serve(model, lambda body: OBJECTIONS[message](body) and saying(message), *steps, Reply("Done"))
    assert agent.run(model="gemma3:27b", effort="max", max_output=32000).result.text == "Done"
    assert len(model.requests) == 4


def test_the_user_is_told_that_the_effort_is_left_out(agent, model):
    refused = saying('"gemma3:27b" does not support thinking')
    serve(model, lambda body: "reasoning_effort" in body and refused, Reply("Done"))
    assert "takes no effort" in agent.run(model="gemma3:27b").of(Notice)[0].text


def test_a_change_that_did_not_help_is_forgotten(agent, model):
    model.will(saying("reasoning_effort is odd"), saying("No", 401), "Done")

    async def twice():
        async with agent.session() as session:
            return [(await say(session, "Go")).status for _ in range(2)]

    assert asyncio.run(twice()) == ["error", "done"]
    assert model.requests[-1].body["reasoning_effort"] == "high"


def test_images_move_to_a_user_message_where_a_result_may_hold_none(agent, model):
    def objection(body):
        results = [message for message in body["messages"] if message["role"] == "tool"]
        return pictures(results) and saying("Image URLs are only allowed for the role 'user'")

    serve(model, objection, READ, Reply("Done"))
    assert agent.run().result.text == "Done" and pictures(model.requests[-1].body) == 1


def test_images_are_left_out_where_a_refusal_does_not_name_them(agent, model):
    serve(model, lambda body: pictures(body) and saying("Bad request"), READ, Reply("Done"))
    turn = agent.run()
    assert turn.result.text == "Done" and "refuses images" in turn.of(Notice)[0].text


def test_too_many_images_cost_only_the_older_ones(agent, model):
    refused = saying("At most 1 image(s) may be provided in one request.")
    serve(model, lambda body: pictures(body) > 1 and refused, READ, READ, Reply("Done"))
    assert agent.run().result.text == "Done" and pictures(model.requests[-1].body) == 1


def test_one_bad_image_does_not_end_the_later_ones(agent, model):
    model.will(READ, saying("Could not process image"), READ, "Done")
    assert agent.run().result.text == "Done"
    assert [pictures(request.body) for request in model.requests] == [0, 1, 0, 1]


def test_a_model_without_tools_is_named_as_that(agent, model):
    model.will(saying("gemma3:27b does not support tools"))
    assert "needs tool calls" in agent.run(model="gemma3:27b").result.error


def test_max_output_caps_the_reply(agent, model):
    model.will("Done")
    agent.run(max_output=2000)
    assert model.requests[0].body["max_completion_tokens"] == 2000
