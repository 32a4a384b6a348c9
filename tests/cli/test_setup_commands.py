"""`login`, `doctor` and `demo`."""

import pytest

from agent.config.credentials import saved_key
from rigs.script import call, calling
from tests.harness import UNSANDBOXED
from tests.support.subscription import as_subscription
from tests.support.turns import FIX


def test_after_login_a_run_needs_no_options(cli, model, home):
    model.key = "dummy-key"
    login = cli("login", *cli.endpoint, stdin=b"dummy-key\n")
    assert login.code == 0 and "dummy-key" not in login.stdout + login.stderr
    assert home.credentials_file.stat().st_mode & 0o777 == 0o600
    model.will("Done")
    assert cli("run", "Go", *UNSANDBOXED).stdout == "Done\n"
    cli("login", "--forget")
    assert cli("run", "Go", *UNSANDBOXED).code == 4


def test_after_login_to_a_subscription_a_run_shows_usage(cli, model, home):
    model.key = "dummy-key"
    url = as_subscription(model)
    assert cli("login", "--subscription", "--base-url", url, stdin=b"dummy-key").code == 0
    model.will("Done")
    shown = cli("run", "Go", *UNSANDBOXED).stderr
    assert "12% of the weekly quota used" in shown and "$" not in shown


def test_a_subscriptions_key_is_saved_for_its_service(cli, home):
    assert cli("login", "--subscription", "--no-check", stdin=b"dummy-key").code == 0
    assert saved_key(home, "https://api.kimi.com") == "dummy-key"
    assert "https://api.kimi.com/coding/v1" in home.settings_file.read_text()


def test_login_for_a_named_model_changes_no_default(cli, model, home):
    home.config.mkdir(parents=True, exist_ok=True)
    home.settings_file.write_text(table := f'[models.own]\nbase_url = "{model.url}"\n')
    assert cli("login", "--model", "own", stdin=b"dummy-key").code == 0
    assert (saved_key(home, model.url), home.settings_file.read_text()) == ("dummy-key", table)
    assert "own" in cli("config").stdout


@pytest.mark.parametrize(("key", "code"), [(b"wrong-key", 4), (b"", 2), (b"two words", 2)])
def test_login_saves_nothing_for_a_bad_key(cli, model, home, key, code):
    model.key = "dummy-key"
    assert cli("login", *cli.endpoint, stdin=key).code == code
    assert not home.credentials_file.exists() and not home.settings_file.exists()


def verdicts(finished):
    rows = [line.split() for line in finished.stdout.splitlines() if not line.startswith(" ")]
    return {row[1]: row[0] for row in rows}


def test_doctor_passes_a_working_set_up_without_spending_tokens(docker, cli, model):
    finished = cli("doctor", *cli.endpoint)
    subjects = ("log", "settings", "endpoint", "key", "Docker", "image", "sandbox")
    assert (finished.code, verdicts(finished)) == (0, dict.fromkeys(subjects, "ok"))
    assert model.requests == []


@pytest.mark.parametrize(
    ("arguments", "env", "subject", "remedy", "code"),
    [
        ([], {"KIMI_AGENT_API_KEY": "wrong-key"}, "key", "Replace it", 4),
        (["--base-url", "http://127.0.0.1:1"], {}, "endpoint", "--base-url", 4),
        (["--image", "no-such-image"], {}, "image", "docker pull no-such-image", 5),
        (["--sandbox", "docker"], {"DOCKER_HOST": "unix:///no/such.sock"}, "Docker", "start", 5),
        ([], {"KIMI_AGENT_EFFORT": "x"}, "settings", "low, high or max", 2),
    ],
)
def test_doctor_names_the_fault_and_its_remedy(
    docker, cli, model, arguments, env, subject, remedy, code
):
    model.key = "dummy-key"
    env = {"KIMI_AGENT_API_KEY": "dummy-key", **env}
    finished = cli("doctor", *cli.endpoint, *arguments, env=env)
    assert [name for name, verdict in verdicts(finished).items() if verdict == "FAIL"] == [subject]
    assert finished.code == code and remedy in finished.stdout


def test_demo_shows_steps_diff_and_the_real_result(cli, model, isolated_kind):
    model.will(calling(FIX), "Fixed.")
    env = {"KIMI_AGENT_BASE_URL": model.url}
    finished = cli("demo", "--sandbox", isolated_kind, env=env)
    assert finished.code == 0 and "edit geometry.py" in finished.stderr
    assert all(
        text in finished.stdout for text in ("+    return width * height", "Fixed, and verified")
    )
    messages = str(model.requests[0].body["messages"])
    assert not any(hint in messages for hint in ("width * height", "multipl", "product"))
    assert list(cli.workspace.iterdir()) == []


@pytest.mark.extended
def test_demo_believes_only_the_original_test(cli, model):
    cheat = [calling(call("write", path="test_geometry.py", content="")), *["It is fixed."] * 4]
    model.will(*cheat * 4)
    finished = cli("demo", *cli.endpoint, *UNSANDBOXED)
    assert finished.code == 1 and "Not fixed" in finished.stdout


def test_demo_starts_afresh_when_the_model_keeps_to_a_wrong_idea(cli, model):
    def writing(sign):
        code = f"def rectangle_area(width, height):\n    return width {sign} height\n"
        return calling(call("write", path="geometry.py", content=code))

    model.will(writing("/"), *["Dividing is right."] * 4, writing("*"), "Done.")
    assert cli("demo", *cli.endpoint, *UNSANDBOXED).code == 0
    assert "Dividing" not in str(model.requests[-1].body["messages"])
