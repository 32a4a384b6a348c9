import threading

import pytest

from agent.protocol.events import Planned, Refusal, ToolStarted, UsageCounted
from agent.protocol.events import Reply as Words
from rigs.script import Reply, call, calling, http_error
from tests.harness import assert_each_extends_the_last, shell, tool_replies, write_files


def task(prompt, **options):
    return call("task", prompt=prompt, **options)


def test_subagents_run_together_from_the_shared_prefix(agent, model):
    together = threading.Barrier(3, timeout=20)

    def answer(request):
        last = request.body["messages"][-1]
        if last["role"] == "tool":
            return Reply("All done")
        together.wait()
        return Reply(f"Found {last['content']}")

    model.will(calling(shell("echo context")), calling(task("a"), task("b"), task("c")))
    model.improvise = answer
    turn = agent.run()
    _, parent, *subagents, last = model.requests
    for request in [*subagents, last]:
        assert_each_extends_the_last([parent, request])
    assert {request.headers["x-session-id"] for request in model.requests} == {turn.result.session}
    assert tool_replies(last)[1:] == ["Found a", "Found b", "Found c"]
    assert (turn.result.text, turn.result.steps, turn.result.usage.output) == ("All done", 6, 120)
    assert [bool(event.aside) for event in turn.of(UsageCounted)] == [0, 0, 1, 1, 1, 0]


def test_a_fresh_subagent_knows_only_its_task_and_the_instructions(agent, model, workspace):
    write_files(workspace, {"a.py": "PACKED = 1", "AGENTS.md": "Be brief."})
    model.will(calling(task("Count", fresh=True)), "Seven", "Done")
    agent.run("PRIVATE", pack=True)
    first, subagent, last = model.requests
    assert [r.body["reasoning_effort"] for r in model.requests] == ["high", "low", "high"]
    assert subagent.headers["x-session-id"] != first.headers["x-session-id"]
    assert subagent.body["prompt_cache_key"] == first.headers["x-session-id"]
    assert b"PRIVATE" not in subagent.raw and b"PACKED" not in subagent.raw
    assert b"Be brief." in subagent.raw and str(workspace).encode() in subagent.raw
    assert_each_extends_the_last([first, last])


def test_a_subagent_only_reads_and_starts_no_subagent(agent, model, workspace):
    write_files(workspace, {"a": "text", "hidden": "LEAK"})
    tries = [
        call("write", path="b", content=""),
        shell("touch b"),
        task("More"),
        call("ask", question="?"),
    ]
    model.will(
        calling(task("Look")),
        calling(*tries, call("read", path="hidden"), call("read", path="a")),
        "Seen",
        "Done",
    )
    turn = agent.run(deny=["read(hidden)"])
    *refused, read = tool_replies(model.requests[2])
    assert [text.split()[0] for text in refused] == ["Denied:", "Denied:", "A", "A", "hidden"]
    assert read == "1\ttext" and not (workspace / "b").exists()
    assert [event.name for event in turn.of(ToolStarted)] == ["task"]


def test_a_writing_subagent_asks_as_its_parent_would_and_can_be_undone(
    agent, model, workspace, cli
):
    asked = []

    async def approve(request):
        asked.append(request.subject)
        return "no" if "two" in request.subject else "once"

    model.will(
        calling(task("Make", write=True)),
        calling(shell("touch one"), shell("touch two")),
        "Made",
        "Done",
    )
    agent.run(mode="ask", approver=approve)
    assert asked == ["Make", "touch one", "touch two"]
    assert tool_replies(model.requests[-1]) == ["Made\n[It ran: shell touch one]"]
    assert [path.name for path in workspace.iterdir()] == ["one"]
    assert cli("undo").code == 0 and not any(workspace.iterdir())


@pytest.mark.parametrize("limit", [{"max_steps": 3}, {"max_cost": 0.0015}])
def test_subagents_spend_the_parents_budget(agent, model, limit):
    model.will(calling(task("Look")), *(calling(call("read", path=str(n))) for n in range(9)))
    assert agent.run(**limit).result.status == "limit" and len(model.requests) == 3


def test_a_subagent_that_compacts_still_knows_that_it_is_one(agent, model):
    reading = calling(call("read", path="a"), usage=(28_000, 0, 20))
    model.will(calling(task("Look")), reading, "Summary", "Seen", "Done")
    agent.run(context_window=32_768)
    assert all(part in model.requests[3].raw for part in (b"compacted", b"now a subagent", b"Look"))


def test_a_report_that_reached_the_output_limit_arrives_whole(agent, model):
    model.will(calling(task("Look")), Reply("First, ", finish="length"), "second", "Done")
    agent.run()
    assert tool_replies(model.requests[-1]) == ["First, second"]


def test_a_failed_subagent_does_not_end_the_turn(agent, model):
    model.will(calling(task("Look")), http_error(400, "invalid_request_error", "Odd"), "Done")
    assert (
        agent.run().result.text == "Done"
        and "did not finish" in tool_replies(model.requests[-1])[0]
    )


def test_the_plan_is_announced_and_checked(agent, model):
    model.will(
        calling(call("plan", steps=["a", "b\nc"], done=1), call("plan", steps=["a"], done=2)),
        "Done",
    )
    assert agent.run().of(Planned) == [Planned(("a", "b c"), 1)]
    assert "no higher" in tool_replies(model.requests[-1])[1]


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (None, "Nobody is here"),
        (Words("Red"), "says: Red"),
        (Refusal("Neither"), "says: Neither"),
        ("no", "no answer"),
    ],
)
def test_asking_the_user(agent, model, answer, told):
    async def respond(request):
        assert (request.kind, request.subject, request.options) == (
            "question",
            "Which?",
            ("Red", "Blue"),
        )
        return answer

    model.will(calling(call("ask", question="Which?", options=["Red", "Blue"])), "Done")
    agent.run(approver=respond if answer else None)
    assert told in tool_replies(model.requests[-1])[0]
