"""Nothing here connects: these only work out where a request would go."""

import pytest

from agent.config.credentials import save_key
from agent.config.settings import Settings
from agent.errors import UsageError
from agent.model.endpoint import MOONSHOT_CHINA_URL, MOONSHOT_URL, resolve_endpoint, route

OWN = "http://127.0.0.1:1/v1"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ("kimi-k3.1-pro", "direct", MOONSHOT_URL)),
        ({"base_url": "http://127.0.0.1:1"}, ("kimi-k3.1-pro", "direct", OWN)),
        ({"base_url": OWN, "model": "moonshotai/K"}, ("moonshotai/K", "direct", OWN)),
        ({"base_url": OWN, "model": "/weights/K"}, ("/weights/K", "direct", OWN)),
        ({"base_url": OWN, "model": "openai/x"}, ("openai/x", "litellm", OWN)),
        ({"model": "openrouter/a/b"}, ("openrouter/a/b", "litellm", None)),
        ({"model": "moonshot/k", "transport": "direct"}, ("k", "direct", MOONSHOT_URL)),
    ],
)
def test_route(settings, expected):
    assert route(Settings(**settings)) == expected


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        (MOONSHOT_URL, True),
        (MOONSHOT_CHINA_URL, True),
        ("http://api.moonshot.ai/v1", False),
        ("https://api.moonshot.ai.example.invalid/v1", False),
        ("https://example.invalid/api.moonshot.ai", False),
    ],
)
def test_moonshots_key_is_for_moonshots_hosts_only(home, monkeypatch, url, sent):
    monkeypatch.setenv("MOONSHOT_API_KEY", " dummy-key\n")
    assert resolve_endpoint(Settings(base_url=url), home).key == ("dummy-key" if sent else None)


def test_saved_key_is_for_its_own_origin_only(home):
    save_key(home, OWN, "dummy-key")
    assert resolve_endpoint(Settings(base_url=OWN), home).key == "dummy-key"
    assert resolve_endpoint(Settings(base_url="http://127.0.0.1:2/v1"), home).key is None


def test_no_key_for_moonshot_lists_the_ways_forward(home):
    with pytest.raises(UsageError, match=r"kimi-agent login.*--base-url.*--model local"):
        resolve_endpoint(Settings(), home)


def test_a_key_that_cannot_be_a_header_is_refused_unshown(home, monkeypatch):
    monkeypatch.setenv("KIMI_AGENT_API_KEY", "dummy\nX-Injected: 1")
    with pytest.raises(UsageError, match="KIMI_AGENT_API_KEY has a space") as error:
        resolve_endpoint(Settings(), home)
    assert "dummy" not in str(error.value)
