import asyncio

import pytest

from agent.context.request import INTERRUPTED, NOT_RUN
from agent.protocol.events import ReasoningDelta, TextDelta, ToolFinished, ToolStarted
from rigs.script import Reply, call, calling
from tests.harness import assert_each_extends_the_last, running, shell, tool_replies, unique_sleep


def test_reads_run_together_and_everything_else_in_order(agent, model, workspace):
    (workspace / "a").write_text("old")
    read, write = call("read", path="a"), call("write", path="a", content="new")
    model.will(calling(call("search", pattern="old"), read, write, shell("cat a"), read), "Done")
    turn = agent.run()
    order = [(type(e), e.index) for e in turn.of(ToolStarted | ToolFinished)]
    assert order[:2] == [(ToolStarted, 0), (ToolStarted, 1)]
    assert order[4:] == [(kind, n) for n in (2, 3, 4) for kind in (ToolStarted, ToolFinished)]
    replies = tool_replies(model.requests[1])
    assert replies == ["a:1:old", "1\told", "Replaced a (1 line).", "new", "1\tnew"]


def test_repeated_ids_pair_within_their_own_message_and_are_left_alone(agent, model):
    model.will(calling(shell("echo one")), "Done", calling(shell("echo two")), "Done")
    agent.run()
    agent.run(again=True)
    replies = [m for m in model.requests[-1].body["messages"] if m["role"] == "tool"]
    assert [(m["tool_call_id"], m["content"]) for m in replies] == [
        ("shell:0", "one"),
        ("shell:0", "two"),
    ]


def test_unknown_tool_gets_the_list_of_tools(agent, model):
    model.will(calling(call("bash", command="ls")), "Done")
    agent.run()
    assert "The tools are: shell, job, read" in tool_replies(model.requests[1])[0]


def test_cancelled_after_reasoning_only_sends_no_empty_message(agent, model):
    model.will(Reply("Never", fault="silence", fault_after=2), "Done")
    assert agent.run(interrupt_on=ReasoningDelta).result.status == "interrupted"
    assert agent.run(again=True).result.status == "done"
    assert "assistant" not in [message["role"] for message in model.requests[1].body["messages"]]


def test_text_written_before_an_interruption_is_kept(agent, model):
    model.will(Reply("Half done", fault="silence", fault_after=3), "Done")
    assert agent.run(interrupt_on=TextDelta).result.text == "Half"
    agent.run(again=True)
    assert b'"content":"Half"' in model.requests[1].raw
    assert_each_extends_the_last(model.requests)


@pytest.mark.extended
def test_time_limit_ends_a_running_command_and_every_call_gets_a_result(agent, model):
    sleep = unique_sleep()
    model.will(calling(shell(sleep), shell("touch ran")), "Done")
    result = agent.run(timeout=2).result
    assert result.status == "limit" and "--timeout" in result.error and not running(sleep)
    agent.run(again=True)
    assert tool_replies(model.requests[1]) == [INTERRUPTED, NOT_RUN]
    assert not (agent.workspace / "ran").exists()


@pytest.mark.parametrize(
    ("limit", "flag"), [({"max_steps": 2}, "--max-steps"), ({"max_cost": 0.001}, "--max-cost")]
)
def test_step_and_cost_limits_count_one_command(agent, model, limit, flag):
    model.will(*[calling(shell(f"echo {n}")) for n in range(3)], "Done")
    result = agent.run(**limit).result
    assert (result.status, result.steps, len(model.requests)) == ("limit", 2, 2)
    assert flag in result.error
    assert agent.run(again=True, **limit).result.status == "done"


@pytest.mark.parametrize(
    "cycle", [["echo a"], ["echo a", "echo b"], ["echo failed in 0.$RANDOM's'"]]
)
def test_a_loop_gets_a_warning_and_then_a_hard_stop(agent, model, cycle):
    model.will(*[calling(shell(command)) for command in cycle * 80])
    result = agent.run().result
    assert result.status == "limit" and "loop" in result.error
    assert result.steps == 6 * len(cycle)
    warned = [b"Warning: you have repeated" in request.raw for request in model.requests]
    assert warned.index(True) == 3 * len(cycle)


def test_the_same_call_with_changing_results_is_no_loop(agent, model):
    model.will(*[calling(shell("echo >> count; wc -l count"))] * 12, "Done")
    assert agent.run().result.status == "done"
    assert b"Warning" not in model.requests[-1].raw


def test_replies_that_always_hit_the_output_limit_end_the_turn(agent, model):
    model.will(*[Reply(finish="length")] * 10)
    assert agent.run().result.status == "limit" and len(model.requests) == 4


@pytest.mark.parametrize("mode", ["ask", "plan"])
def test_headless_run_denies_what_needs_approval_and_tells_the_model(agent, model, mode):
    calls = shell("touch a"), call("write", path="a", content=""), call("git", args=["status"])
    model.will(calling(*calls, call("read", path=".")), "Done")
    assert agent.run(mode=mode).result.status == "done"
    *denied, listing = tool_replies(model.requests[1])
    assert all(reply.startswith("Denied") for reply in denied) and listing == "(empty folder)"


def test_an_approver_decides_in_ask_mode(agent, model, workspace):
    async def approver(request):
        await asyncio.sleep(0)
        return "once" if request.subject == "touch yes" else "no"

    model.will(calling(shell("touch yes"), shell("touch no")), "Done")
    agent.run(mode="ask", approver=approver)
    assert [path.name for path in workspace.iterdir()] == ["yes"]


def test_plan_mode_runs_commands_on_a_read_only_workspace(agent, model, isolated_kind):
    model.will(calling(shell("echo looked; touch a")), "Done")
    agent.run(mode="plan", sandbox=isolated_kind)
    (reply,) = tool_replies(model.requests[1])
    assert reply.startswith("looked") and "Read-only file system" in reply


def test_resuming_does_not_leave_plan_mode(agent, model, workspace):
    model.will("A plan.", calling(call("write", path="a", content="")), "Done")
    agent.run(mode="plan")
    agent.run(again=True, mode=None)
    assert not (workspace / "a").exists()
