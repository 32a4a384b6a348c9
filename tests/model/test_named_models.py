"""Models with their own endpoint, key, window and prices."""

import pytest

from agent.config.credentials import save_key
from agent.config.layers import load_settings
from agent.config.named_models import with_model
from agent.errors import UsageError
from agent.model.endpoint import SUBSCRIPTION_URL, resolve_endpoint
from agent.protocol.events import SessionStarted
from rigs.script import call, calling
from rigs.scripted_model import ScriptedModel
from tests.harness import shell

TABLE = """
[models.big]
model = "served-name"
base_url = "{url}"
context_window = 50000
max_output = 3000
price_input = 1
price_output = 100
"""


@pytest.fixture
def other(agent, model, home, monkeypatch):
    monkeypatch.setenv("KIMI_AGENT_API_KEY", "dummy-general-key")
    monkeypatch.setenv("BIG", "dummy-big-key-4417")
    with ScriptedModel(strict=False) as server:
        home.config.mkdir(parents=True, exist_ok=True)
        general = f'base_url = "{agent.flags.pop("base_url")}"\ncontext_window = 90000\n'
        transport = f'transport = "{agent.flags["transport"]}"\n'
        home.settings_file.write_text(general + TABLE.format(url=server.url) + transport)
        yield server


def add(home, text, in_front=False):
    old = home.settings_file.read_text()
    home.settings_file.write_text(f"{text}\n{old}" if in_front else f"{old}{text}\n")


def keys(server):
    return {request.headers.get("authorization") for request in server.requests}


def test_a_named_model_has_its_own_endpoint_key_window_and_prices(agent, model, other, home):
    add(home, 'key_env = "BIG"')
    other.will("Done")
    turn = agent.run(model="big")
    started, body = turn.of(SessionStarted)[0], other.requests[0].body
    assert (started.model, started.context_window, turn.result.cost_usd) == ("big", 50000, 0.003)
    assert (body["model"], body["max_completion_tokens"]) == ("served-name", 3000)
    assert keys(other) == {"Bearer dummy-big-key-4417"} and model.requests == []


def test_it_gets_no_key_but_its_own(agent, model, other, home):
    save_key(home, model.url, "dummy-saved-key")
    other.will("1", "2")
    agent.run(model="big")
    assert "dummy" not in str(keys(other))
    save_key(home, other.url, "dummy-its-key")
    agent.run(model="big")
    assert "Bearer dummy-its-key" in keys(other)


def test_its_key_is_masked_whichever_model_is_in_use(agent, model, other, home, workspace):
    add(home, 'key_env = "BIG"')
    (workspace / "note").write_text("dummy-big-key-4417")
    model.will(calling(shell("cat note")), "Done")
    agent.run()
    assert b"dummy-big-key-4417" not in model.requests[1].raw


def test_a_session_moves_between_endpoints_with_each_ones_key(agent, model, other, home):
    add(home, 'key_env = "BIG"')
    model.strict = False
    model.will("1", "4")
    other.will("2", "3")
    agent.run()
    assert agent.run(again=True, model="big").result.text == "2"
    assert agent.run(again=True).result.text == "3"
    back = agent.run(again=True, model="kimi-k3.1-pro")
    assert (back.result.text, back.of(SessionStarted)[0].context_window) == ("4", 90000)
    assert (keys(model), keys(other)) == (
        {"Bearer dummy-general-key"},
        {"Bearer dummy-big-key-4417"},
    )


def test_a_session_whose_table_is_gone_says_so(agent, other, home):
    other.will("1")
    agent.run(model="big")
    home.settings_file.write_text("")
    with pytest.raises(UsageError, match=r"ran on \[models.big\]"):
        agent.run(again=True)


def test_subagents_use_their_own_model(agent, model, other, home):
    add(home, 'subagent_model = "big"', in_front=True)
    model.will(calling(call("task", prompt="Look.")), "Done")
    other.will("Found it.")
    assert agent.run().result.cost_usd == pytest.approx(2 * 0.00058 + 0.003)
    assert b"Found it." in model.requests[1].raw and "dummy" not in str(keys(other))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[models.a]\napi_key = "sk-secret"', "a key does not go in this file"),
        ('[models.a]\nkey_env = "sk-secret"', "name in capitals"),
        ('[models.a]\nkey_env = "BOX"', "give the `base_url` that the key is for"),
        ('[models.k3.1]\nmodel = "m"', "a dot needs quotes"),
        ('[models.a]\nbase_url = "localhost"', r"\[models.a\]: `base_url` takes a URL"),
        ("[models.a]\nmax_steps = 3", "go above the first table"),
        ('[[models]]\nname = "a"', r"takes \[models.NAME\] tables"),
    ],
)
def test_a_wrong_table_is_named_with_its_remedy(home, workspace, text, said):
    home.config.mkdir(parents=True, exist_ok=True)
    home.settings_file.write_text(text)
    with pytest.raises(UsageError, match=said) as error:
        load_settings(home, workspace)
    assert "sk-secret" not in str(error.value)


def test_a_table_without_an_endpoint_is_at_the_one_in_use(agent, model, other, home):
    add(home, '[models."kimi-k3.1-pro"]\nmax_output = 777')
    model.will("Done")
    agent.run()
    assert model.requests[0].body["max_completion_tokens"] == 777
    assert keys(model) == {"Bearer dummy-general-key"}


def test_an_option_that_names_another_endpoint_is_not_dropped(agent, model, other):
    with pytest.raises(UsageError, match="has its own endpoint"):
        agent.run(model="big", base_url=model.url)


@pytest.mark.parametrize("first", ["own", "openrouter/a"])
@pytest.mark.parametrize(
    ("second", "key"),
    [("openrouter/b", "first"), ("deepseek/b", None), ("kimi-k3.1-pro-highspeed", "moonshots")],
)
def test_a_subagent_has_the_key_only_at_the_same_provider(
    home, workspace, monkeypatch, first, second, key
):
    monkeypatch.setenv("KIMI_AGENT_API_KEY", "first")
    monkeypatch.setenv("MOONSHOT_API_KEY", "moonshots")
    home.config.mkdir(parents=True, exist_ok=True)
    table = '[models.own]\nmodel = "openrouter/a"\nkey_env = "KIMI_AGENT_API_KEY"'
    home.settings_file.write_text(table)
    settings = load_settings(home, workspace, {"model": first}).settings
    endpoint = resolve_endpoint(with_model(settings, second), home)
    assert (endpoint.model, endpoint.key) == (second, key)


def test_a_providers_model_leaves_the_subscription(home, workspace):
    home.config.mkdir(parents=True, exist_ok=True)
    home.settings_file.write_text(f'base_url = "{SUBSCRIPTION_URL}"')
    save_key(home, SUBSCRIPTION_URL, "dummy")
    settings = load_settings(home, workspace, {"model": "openrouter/a"}).settings
    endpoint = resolve_endpoint(settings, home)
    assert (endpoint.base_url, endpoint.key) == (None, None)


def test_a_projects_tables_need_trust(home, workspace):
    (workspace / ".kimi-agent").mkdir()
    table = '[models."kimi-k3.1-pro"]\nbase_url = "http://127.0.0.1:1"\nkey_env = "HOME"'
    (workspace / ".kimi-agent/config.toml").write_text(table)
    assert load_settings(home, workspace).settings.base_url is None
    assert load_settings(home, workspace, trust=True).settings.base_url == "http://127.0.0.1:1"
