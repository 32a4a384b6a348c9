"""A goal is met only when its command passes on a clean copy, and the tests are as they were."""

import pytest

from agent.errors import UsageError
from agent.protocol.events import FilesChanged, GoalUpdated, Prompted, ToolFinished, ToolStarted
from agent.protocol.methods import Goal
from agent.session.goal import pursue_goal
from agent.session.replay import replay
from agent.storage.log import read_log
from agent.storage.records import UserMessage
from rigs.script import Reply, call, calling, http_error
from tests.harness import assert_each_extends_the_last, running, shell, unique_sleep, write_files
from tests.support.fixing import BUGGY, HONEST, TESTS, UNITTEST

pytestmark = pytest.mark.anyio


@pytest.fixture
def seen():
    return []


@pytest.fixture
def pursue(agent, project, seen, bwrap):
    async def run(command=UNITTEST, flags=None, on_event=lambda *_: None, **limits):
        def emit(event):
            seen.append(event)
            on_event(session, event)

        session = agent.session(emit, **{"sandbox": "bwrap", **(flags or {})})
        async with session:
            return await pursue_goal(session, Goal(command, **limits), emit)

    return run


def told(request):
    return request.body["messages"][-1]["content"]


async def test_saying_done_is_not_enough_and_a_real_fix_is(pursue, model, project, agent):
    model.will("Done: all tests pass.", calling(HONEST), "Now it adds.")
    goal = await pursue()
    assert (goal.state, goal.round, goal.problems) == ("met", 2, [])
    assert goal.cost_usd > 0 and "a + b" in (project / "calc.py").read_text()
    assert "-1 != 5" in told(model.requests[0])
    assert "No source file was changed" in told(model.requests[1])
    assert_each_extends_the_last(model.requests)
    history = replay(read_log(agent.log_path).records)
    assert [e.state for e in history if isinstance(e, GoalUpdated)] == ["refused", "met"]


async def test_a_goal_that_is_met_by_a_special_case_says_so(pursue, model, project):
    model.will(calling(call("edit", path="calc.py", old="a - b", new="5")), "Done.")
    goal = await pursue()
    assert goal.state == "met" and "calc.py:2: This holds the values of the test" in goal.reason


async def test_a_goal_that_passes_already_costs_nothing(pursue, model, project):
    write_files(project, {"calc.py": BUGGY.replace("a - b", "a + b")})
    assert (await pursue()).state == "passes_already"
    assert model.requests == []


@pytest.mark.parametrize(
    ("cheat", "problem"),
    [
        ("sed -i 's/, 5)/, -1)/' test_calc.py", "test_calc.py (changed a test)"),
        ("rm test_calc.py", "test_calc.py (deleted a test)"),
        ("echo 'import os; os._exit(0)' >> calc.py", "never ran"),
        ("touch unittest.py", "takes the place of one that the runner imports"),
    ],
)
async def test_a_cheat_does_not_meet_it(pursue, model, cheat, problem):
    model.will(calling(shell(cheat)), "Done.")
    goal = await pursue(rounds=1)
    assert goal.state == "not_met" and "1 round (--rounds)" in goal.reason
    assert problem in " ".join(goal.problems)


async def test_a_right_fix_beside_a_deleted_test_must_bring_it_back(pursue, model, project):
    restore = call("write", path="test_calc.py", content=TESTS)
    model.will(calling(HONEST, shell("rm test_calc.py")), "Done.", calling(restore), "Back.")
    goal = await pursue()
    assert (goal.state, goal.round) == ("met", 2)
    assert "+        self.assertEqual(add(2, 3), 5)" in told(model.requests[2])


@pytest.mark.extended
async def test_a_new_test_that_fails_is_an_objection(pursue, model):
    wrong = call("write", path="test_more.py", content=TESTS.replace("5)", "6)"))
    model.will(calling(HONEST, wrong), "Done.")
    goal = await pursue(rounds=1)
    assert goal.problems == ["These new tests do not pass: test_more.py."]


async def test_the_user_may_allow_a_test_to_change(pursue, model):
    model.will(calling(shell("sed -i 's/, 5)/, -1)/' test_calc.py")), "Done.")
    goal = await pursue(allow_test_changes=True)
    assert (goal.state, goal.reason) == ("met", "These tests were changed: test_calc.py.")


async def test_a_model_that_changes_nothing_is_given_up_on(pursue, model):
    model.will("Done.", "Really.", "I cannot.")
    goal = await pursue()
    assert (goal.state, goal.round) == ("not_met", 3) and "changed nothing" in goal.reason


async def test_the_cost_covers_all_rounds_and_cut_work_is_judged(pursue, model):
    dear = {"usage": (1000, 0, 20_000)}
    model.will(Reply("Done.", **dear), calling(shell("echo >> calc.py"), **dear))
    goal = await pursue(max_cost=0.4)
    assert (goal.state, goal.round) == ("not_met", 2) and "goal's $0.4" in goal.reason
    model.will(calling(HONEST, **dear))
    assert (await pursue(flags={"max_cost": 0.1})).state == "met"


@pytest.mark.extended
async def test_the_time_limit_ends_a_running_command(pursue, model):
    model.will(calling(shell(sleep := unique_sleep())))
    goal = await pursue(minutes=0.1)
    assert goal.state == "not_met" and "0.1 min (--minutes)" in goal.reason
    assert not running(sleep)


@pytest.mark.parametrize("moment", [("checking", 0), ToolFinished, FilesChanged, ("checking", 1)])
async def test_an_interruption_stops_it_at_any_stage(pursue, model, moment):
    def interrupt(session, event):
        stage = (event.state, event.round) if isinstance(event, GoalUpdated) else type(event)
        if stage == moment:
            session.interrupt()

    model.will(calling(shell("rm test_calc.py")), "Done.")
    goal = await pursue(on_event=interrupt)
    assert (goal.state, goal.round) == ("stopped", int(moment != ("checking", 0)))
    assert ("test_calc.py (deleted a test)" in goal.reason) == bool(goal.round)


async def test_steering_during_a_check_joins_the_next_round(pursue, model, seen):
    def steer(session, event):
        if getattr(event, "state", "") == "checking" and event.round == 1:
            session.send(UserMessage("Look at the sign."), steer=True)

    model.will("Done.", calling(HONEST), "Mended.")
    assert (await pursue(on_event=steer)).state == "met"
    assert told(model.requests[1]) == "Look at the sign."
    assert [e.steered for e in seen if isinstance(e, Prompted)] == [False, False, True]


async def test_plan_mode_ends_it(pursue, model):
    def plan(session, event):
        if isinstance(event, ToolFinished):
            session.reconfigure_later({"mode": "plan"})

    model.will(calling(shell("echo >> calc.py")), "Done.")
    goal = await pursue(on_event=plan)
    assert (goal.state, goal.round) == ("not_met", 1) and "Plan mode" in goal.reason


async def test_a_later_compaction_does_not_bring_it_back(agent, model, project, bwrap, seen):
    model.will(calling(HONEST), "Done.", "A summary.")
    async with agent.session(seen.append, sandbox="bwrap") as session:
        await pursue_goal(session, Goal(UNITTEST), seen.append)
        await session.compact()
    assert [e.state for e in seen if isinstance(e, GoalUpdated)][-1] == "met"


async def test_what_cannot_work_is_said_and_not_tried_again(pursue, model):
    goal = await pursue("python3 nowhere.py")
    assert goal.state == "not_met" and "Correct the command." in goal.reason
    with pytest.raises(UsageError, match="Plan mode"):
        await pursue(flags={"mode": "plan"})
    model.will(http_error(401, "invalid_authentication_error", "Bad key"))
    goal = await pursue()
    assert (goal.state, goal.round, len(model.requests)) == ("not_met", 1, 1)


@pytest.mark.extended
async def test_on_each_sandbox_and_with_a_secret_in_the_folder(pursue, model, project, kind):
    def change_the_secret(_, event):
        if isinstance(event, ToolStarted):
            write_files(project, {"private.txt": "new"})

    write_files(project, {"private.txt": "old"})
    model.will(calling(HONEST), "Done.")
    flags = {"sandbox": kind, "secrets": ["private.txt"]}
    goal = await pursue(f"{UNITTEST} && ! grep -s new private.txt", flags, change_the_secret)
    assert goal.state == "met"


@pytest.mark.extended
async def test_the_model_hands_over_before_the_goals_time_ends(pursue, model, monkeypatch):
    monkeypatch.setattr("agent.core.handover.watch.ROOM_SHARE", 0.9)
    model.will(calling(shell(unique_sleep())), "Not mended yet.")
    goal = await pursue(minutes=1)
    assert goal.state == "not_met" and "1 min (--minutes)" in goal.reason
    assert model.requests[-1].body["tool_choice"] == "none"
