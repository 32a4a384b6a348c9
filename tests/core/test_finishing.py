import pytest

from rigs.script import call, calling
from tests.harness import shell

CODE = call("write", path="cart.py", content="total = 1\n")
REMINDER = 'You changed "cart.py" and have run nothing since.'


def reminders(model):
    return sum(REMINDER in str(m.get("content")) for m in model.requests[-1].body["messages"])


@pytest.fixture(autouse=True)
def as_by_default(home, monkeypatch):
    monkeypatch.delenv("KIMI_AGENT_FINISHING_CHECK")


@pytest.mark.parametrize("calls", [[CODE], [shell("true"), CODE, call("read", path="cart.py")]])
def test_a_model_that_ran_nothing_since_is_reminded_once(agent, model, calls):
    again = call("edit", path="cart.py", old="1", new="2")
    model.will(calling(*calls), "Done", calling(again), "Untested")
    assert (agent.run().result.text, reminders(model)) == ("Untested", 1)


@pytest.mark.parametrize(
    ("calls", "flags"),
    [
        ([CODE, shell("false")], {}),
        ([call("write", path="README.md", content="Hi")], {}),
        ([call("edit", path="cart.py", old="a", new="b")], {}),
        ([CODE], {"finishing_check": False}),
        ([CODE], {"deny": ["shell"]}),
        ([CODE], {"mode": "ask", "allow": ["edit"]}),
        ([CODE], {"mode": "plan"}),
        ([CODE], {"max_steps": 3}),
        ([CODE], {"max_cost": 0.002}),
        ([CODE], {"hooks": [{"event": "turn_end", "command": "true"}]}),
    ],
)
def test_it_is_off_where_it_cannot_apply(agent, model, calls, flags):
    model.will(calling(*calls), "Done")
    assert (agent.run(**flags).result.status, len(model.requests)) == ("done", 2)


def test_it_is_off_in_fix(cli, model, workspace):
    (workspace / "cart.py").write_text("total = 0\n")
    model.will(calling(CODE), "Done")
    test = ("--test", "grep -q 1 cart.py", "--sandbox", "none", "--mode", "auto")
    assert cli("fix", *cli.endpoint, *test).code == 0 and reminders(model) == 0
