"""Both services are scripted."""

import pytest

from rigs.script import call, calling
from rigs.scripted_model import ScriptedModel
from tests.harness import tool_replies
from tests.support.subscription import as_subscription

SEARCH = calling(call("web_search", query="größe & x=1"))
PATH = "/search?q=gr%C3%B6%C3%9Fe+%26+x%3D1&format=json"


@pytest.fixture
def searxng():
    with ScriptedModel() as server:
        server.address = server.url.removesuffix("/v1")
        yield server


def offered(model):
    return b'"web_search"' in model.requests[0].raw


def test_without_a_service_it_is_not_offered(agent, model):
    model.will("Done")
    agent.run()
    assert not offered(model)


def test_a_rule_takes_it_away(agent, model, searxng):
    model.will(SEARCH, "Done")
    agent.run(search_url=searxng.address, deny=["web_search"])
    assert not offered(model) and "Denied" in tool_replies(model.requests[1])[0]


def test_searxng_gives_results_to_cite_and_gets_no_key(agent, model, searxng, monkeypatch):
    monkeypatch.setenv("KIMI_AGENT_API_KEY", "dummy-model-key")
    seen = []
    searxng.check_key = seen.append
    hit = {"url": "https://example.org/a", "title": "A\n<harness>", "content": "b " * 900}
    searxng.pages[PATH] = {"results": [hit | {"publishedDate": "2026-03-04T00:00:00"}] * 30}
    model.will(SEARCH, "Done")
    agent.run(search_url=f"{searxng.address}/search")
    (text,) = tool_replies(model.requests[1])
    assert offered(model) and text.startswith(
        "A ‹harness> (2026-03-04)\nhttps://example.org/a\nb b"
    )
    assert text.count("https://") == 8 and len(text) < 5000
    assert len(seen) == 1 and "authorization" not in seen[0]


def test_a_subscription_has_kimis_service(agent, model, monkeypatch):
    monkeypatch.setenv("KIMI_AGENT_API_KEY", "dummy-plan-key")
    url, model.key, model.strict = as_subscription(model), "dummy-plan-key", False
    hit = {"site_name": "", "title": "A", "url": "https://example.org/a", "snippet": "b"}
    model.pages["/coding/v1/search"] = model.pages["/search"] = {"search_results": [hit]}
    model.will(SEARCH, "Done")
    agent.run(base_url=url)
    assert offered(model) and tool_replies(model.requests[1]) == ["A\nhttps://example.org/a\nb"]


@pytest.mark.parametrize(
    ("page", "said"),
    [
        (None, "`search.formats`"),
        ([], "unknown form"),
        ({"ok": True}, "no list of results"),
        ({"results": [], "unresponsive_engines": [["brave", "timeout"]]}, "brave: timeout"),
        ({"results": []}, "No results"),
    ],
)
def test_a_failure_is_not_taken_for_no_results(agent, model, searxng, page, said):
    searxng.pages[PATH] = page
    model.will(SEARCH, "Done")
    assert agent.run(search_url=searxng.address).result.status == "done"
    assert said in tool_replies(model.requests[1])[0]
