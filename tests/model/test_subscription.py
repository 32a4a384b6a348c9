"""A Kimi subscription, against a server that is scripted from its docs."""

import pytest

from agent.protocol.events import Notice, SessionStarted
from agent.protocol.quota import Quota
from agent.protocol.transcript import Transcript
from tests.model.shapes import saying
from tests.support.subscription import as_subscription


@pytest.fixture
def agent(agent, model):
    agent.flags["base_url"] = as_subscription(model)
    return agent


@pytest.mark.parametrize(
    ("name", "sent"),
    [("kimi-k3.1-pro", "k3.1-pro"), ("kimi-k3.1-pro-highspeed", "k3.1-pro-highspeed"), ("k3",) * 2],
)
def test_it_gets_its_own_model_names_and_our_own_client_name(agent, model, name, sent):
    model.will("Done")
    agent.run(model=name)
    (request,) = model.requests
    assert request.body["model"] == sent and request.body["reasoning_effort"] == "high"
    assert request.headers["user-agent"].startswith("kimi-agent/")


def test_usage_is_shown_in_place_of_dollars(agent, model):
    model.will("Done")
    turn, transcript = agent.run(), Transcript()
    assert turn.of(SessionStarted)[0].context_window == 262_144 and turn.result.cost_usd is None
    assert turn.result.quotas == (
        Quota("5-hour", 100, "2027-01-02T15:04:05+00:00"),
        Quota("weekly", 12, "2027-01-07T00:00:00+00:00"),
    )
    for event in [*turn.events, turn.result]:
        transcript.apply(event)
    assert transcript.spending.cost == "5-hour 100%, weekly 12%"


@pytest.mark.parametrize("told", [None, [], {"usage": {"limit": "0"}}, {"limits": [{}]}])
def test_usage_that_is_not_told_costs_nothing_else(agent, model, told):
    model.pages["/usages"] = told
    model.will("Done")
    result = agent.run().result
    assert (result.text, result.quotas) == ("Done", ())


@pytest.mark.parametrize(
    ("status", "message", "said"),
    [
        (403, "You've reached your 5-hour usage limit.", ["quota is used up", "(resets ", " Jan"]),
        (401, "Your current subscription does not have access to it.", ["a larger plan"]),
        (401, "The API Key appears to be invalid or may have expired.", ["Kimi Code console"]),
    ],
)
def test_its_errors_are_put_in_plain_words(agent, model, monkeypatch, status, message, said):
    monkeypatch.setenv("KIMI_AGENT_API_KEY", "dummy-key")
    model.will(saying(message, status))
    error = agent.run().result.error
    assert all(words in error for words in said), error


def test_a_name_that_it_would_answer_with_another_model_is_pointed_out(agent, model):
    model.will("Done")
    assert "lists no k3.1-por" in agent.run(model="k3.1-por").of(Notice)[0].text
