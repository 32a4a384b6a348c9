"""The screens of /goal, /review and /btw."""

import pytest

from agent.errors import UsageError
from agent.tui.commands.goal import parse_goal
from rigs.daemon_client import until
from rigs.script import Reply, calling, http_error
from tests.harness import shell, write_files
from tests.support.fixing import BUGGY, HONEST, UNITTEST
from tests.support.reviews import finding, report

pytestmark = pytest.mark.anyio

WAITING = "until test -e ../go; do sleep 0.05; done"


async def test_a_goal_goes_on_without_the_terminal_and_its_verdicts_stay(ui, model, project, home):
    model.will("All done!", calling(shell(WAITING), HONEST), "Mended")
    async with ui() as user:
        await user.enter(f"/goal --max-cost 2 {UNITTEST}")
        await user.sees("round 2/10 · $0.00/$2 · 0/30 min")
        await user.sees("✗ check round 1 of 10 did not meet the goal")
        session = user.app.link.session
    (project / "../go").touch()
    await until(lambda: "Worker" in home.log_file.read_text())  # It has ended.
    async with ui(resume=session) as user:
        await user.sees("✓ Goal met after 2 rounds")
        await user.sees("round 2/10", present=False)
        await user.enter(f"/goal {UNITTEST}")
        await user.sees("passes already")


async def test_escape_stops_a_goal(ui, model, project):
    model.will(calling(shell(WAITING)), "Hello")
    async with ui() as user:
        await user.enter(f"/goal {UNITTEST}")
        await user.sees("until test")
        await user.enter("/goal status")
        await user.sees("This is round 1.")
        await user.press("escape")
        await user.sees("✗ Goal stopped after 1 round")
        await user.sees("round 1/10", present=False)
        await user.turn("Hi", "Hello")
        await user.enter("/goal python3 nowhere.py")
        await user.sees("✗ Goal not started")
        await user.sees("can't open file")


def test_options_come_first_and_the_command_stays_as_typed():
    line = """--rounds=3 --protect 'a b' --allow-test-changes pytest -k "a or b" --rounds 9"""
    assert parse_goal(line) == {
        "rounds": 3,
        "protect": ["a b"],
        "allow_test_changes": True,
        "command": 'pytest -k "a or b" --rounds 9',
    }
    assert parse_goal('--max-cost $1.5 "make test"') == {"max_cost": 1.5, "command": "make test"}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--rounds 0 true", "whole number above 0"),
        ("--minutes nan true", "a number above 0"),
        ("--max-cost", "needs a value"),
        ("--cost 2 true", "no option --cost"),
        ("--rounds 2", "Give the command"),
    ],
)
def test_a_wrong_goal_is_explained(line, words):
    with pytest.raises(UsageError, match=words):
        parse_goal(line)


async def test_findings_are_shown_as_text_and_stay(ui, model, project):
    write_files(project, {"calc.py": BUGGY.replace("2 * a", "3 * a")})
    model.will(calling(shell(UNITTEST)), report(finding(title="[red]*a* <b> \x1b[2J")))
    async with ui() as user:
        await user.enter("/review --base nowhere")
        await user.sees("no branch or commit 'nowhere'")
        await user.enter("/review")
        await user.sees("1 finding (1 high) in 1 file with uncommitted changes.")
        await user.sees("1. [red]*a* <b> \\x1b[2J")
        await user.sees("calc.py:6 · high")
        assert "shell python3 -m unittest" in user.screen and "$0.00" in user.lines[-1]
        session = user.app.link.session
    async with ui(resume=session) as user:
        await user.sees("calc.py:6 · high")


async def test_a_projects_own_review_command_still_runs(ui, model, workspace):
    write_files(workspace, {".claude/commands/review.md": "Use our checklist."})
    model.will("Checked")
    async with ui() as user:
        await until(lambda: user.app.state.commands)
        await user.turn("/review", "Checked")
    assert b"Use our checklist." in model.requests[0].raw


async def test_a_side_question_during_a_turn(ui, model, workspace):
    refusal = http_error(401, "invalid_authentication_error", "Bad [key]")
    late = Reply("A late answer", first_token_delay=1)
    model.will(calling(shell(WAITING)), "It **waits** \x1b[2J", refusal, late, "Over")
    async with ui() as user:
        await user.enter("Go")
        await user.sees("until test")
        for question, answer in [("what [now]?", "It waits \\x1b[2J"), ("and?", "Bad [key]")]:
            await user.enter(f"/btw {question}")
            await user.sees(answer)
            assert f"btw: {question}" in user.screen
            await user.press("escape")
            await user.sees(answer, present=False)
        await user.enter("/btw slow?")
        await user.sees("Asking…")
        await user.press("escape")
        await user.sees("A late answer")
        (workspace / "../go").touch()
        await user.sees("Over")
        await user.idle()
        assert user.app.state.transcript.spending.requests == 4


@pytest.mark.extended
@pytest.mark.parametrize("key", ["enter", "escape"])
async def test_closing_a_side_answer_never_answers_the_question_behind_it(ui, model, key):
    model.will(calling(shell("touch made"), first_token_delay=0.5), "Aside", "Over")
    async with ui(mode="ask") as user:
        await user.enter("Go")
        await until(lambda: model.requests)
        await user.enter("/btw why?")
        await user.sees("Aside")
        await until(lambda: user.app.questions in user.app.screen_stack[0].focused.ancestors)
        await user.press("1", key)
        await user.sees("Aside", present=False)
        await user.settle()
        assert user.app.state.approvals and not user.app.composer.text
        await user.press("1")
        await user.sees("Over")
