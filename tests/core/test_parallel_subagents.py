"""Subagents that work at once on copies of the workspace, and the merging of their changes."""

import asyncio
import os
import re
import shlex
import subprocess
import threading

import pytest

from agent.cli.manage.pruning import prune_folders
from agent.protocol.events import Notice
from agent.sandbox.sandbox import MAX_FILE_BYTES
from rigs.script import Reply, call, calling, http_error
from tests.harness import (
    git,
    git_call,
    make_repository,
    running,
    say,
    shell,
    snapshot,
    tool_replies,
    unique_sleep,
    wait_until,
    write_files,
)
from tests.support.keys import ENV, KEY
from tests.support.ports import client_command, greeter

SHAPES = "def square(x):\n    return x\n\n\n# Solids\n\n\ndef cube(x):\n    return x\n"
TESTS = """\
import unittest, shapes
class Shapes(unittest.TestCase):
    def test_square(self): self.assertEqual(shapes.square(3), 9)
    def test_cube(self): self.assertEqual(shapes.cube(3), 27)
"""
extended = pytest.mark.extended


def edit(path, old, new):
    return call("edit", path=path, old=old, new=new)


def delegate(model, *before, **scripts):
    """Scripts one parallel subagent for each name. A step is a call, a reply or a function.

    Returns a function that gives the tool results that a subagent got.
    """
    tasks = [call("task", prompt=name, parallel=True) for name in scripts]
    pending, latest = {name: list(steps) for name, steps in scripts.items()}, {}

    def answer(request):
        said = [m["content"] for m in request.body["messages"] if m["role"] == "user"]
        name = next((name for name in scripts if name in said), None)
        latest[name] = request
        while steps := pending.get(name):
            step = steps.pop(0)
            if not callable(step):
                return calling(step) if hasattr(step, "arguments") else step
            step()
        return Reply("Done")

    model.will(*before, calling(*tasks))
    model.improvise = answer
    return lambda name: tool_replies(latest[name])


def reports(model):
    return tool_replies(model.requests[-1])


def copies_left(home):
    return list(home.environments.glob("*/subagents/*"))


def take_unmerged(*texts):
    commands = re.findall("git -C .* apply .*", "\n".join(texts))
    assert commands
    for command in commands:
        subprocess.run(shlex.split(command), cwd="/", check=True)


def notices(events):
    return [event.text for event in events if type(event) is Notice]


@extended
def test_two_change_one_file_at_once_run_its_tests_and_are_merged(
    agent, model, workspace, home, cli, isolated_kind
):
    make_repository(workspace, {"shapes.py": SHAPES})
    write_files(workspace, {"test_shapes.py": TESTS})  # It is not committed.
    before, together = snapshot(workspace), threading.Barrier(2, timeout=60).wait

    def mend(name, formula):
        change = edit("shapes.py", f"{name}(x):\n    return x", f"{name}(x):\n    return {formula}")
        return [change, together, shell("python3 -m unittest -v; git status -s"), together]

    results = delegate(model, square=mend("square", "x * x"), cube=mend("cube", "x**3"))
    agent.run(sandbox=isolated_kind)
    for own, other in (("square", "cube"), ("cube", "square")):
        tested = results(own)[-1]
        assert re.search(f"test_{own} .* ok", tested) and re.search(f"{other} .* FAIL", tested)
        assert " M shapes.py" in tested
    assert all("[Merged into the workspace: shapes.py.]" in text for text in reports(model))
    subprocess.run(["python3", "-B", "-m", "unittest"], cwd=workspace, check=True)
    assert not copies_left(home)
    assert cli("undo").code == 0 and snapshot(workspace) == before


@extended
def test_a_conflict_is_reported_and_keeps_every_side(agent, model, workspace, isolated_kind):
    write_files(workspace, {"a.txt": "old\n"})
    together = threading.Barrier(2, timeout=60).wait
    delegate(model, **{name: [edit("a.txt", "old", name), together] for name in ("one", "two")})
    agent.run(sandbox=isolated_kind)
    merged, conflicted = sorted(reports(model), key=lambda text: "Conflicts" in text)
    assert "Merged" in merged and "a.txt: both sides changed the same lines" in conflicted
    assert (workspace / "a.txt").read_text() in ("one\n", "two\n")
    assert {"one", "old", "two"} < set((workspace / "a.txt.conflict").read_text().split())


def test_what_the_user_saves_meanwhile_is_kept_and_undo_knows_of_it(
    agent, model, workspace, cli, bwrap
):
    lines = "1\n2\n3\n4\n5\n"
    write_files(workspace, dict.fromkeys(["apart", "same", "deleted", "gone"], lines))
    write_files(workspace, {"binary": b"\0old", "same.conflict": "mine"})

    def user_saves():
        saved = dict.fromkeys(["apart", "same", "deleted", "new"], lines.replace("1", "user"))
        write_files(workspace, {**saved, "binary": b"\0user", "notes": "user"})
        (workspace / "gone").unlink()

    work = (
        "sed -i s/5/five/ apart gone; sed -i s/1/one/ same; rm deleted; echo own | tee new binary"
    )
    delegate(model, work=[user_saves, shell(work)])
    agent.run(sandbox="bwrap")
    files = {path.name: path.read_text() for path in workspace.iterdir()}
    assert files.pop("apart") == "user\n2\n3\n4\nfive\n"
    assert all("user" in files[name] for name in ("same", "deleted", "new", "binary", "notes"))
    assert files["same.conflict"] == "mine" and "\none\n" in files["same.conflict2"]
    assert "gone" not in files and "five" in files["gone.conflict"]
    assert files["binary.conflict"] == "own\n" and "\nown\n" in files["new.conflict"]
    assert len(re.findall(r"(?m)^- ", reports(model)[0])) == 5
    refused = cli("undo")
    assert refused.code == 1 and "notes" in refused.stderr and "conflict2" not in refused.stderr


def test_every_kind_of_change_comes_back_but_not_what_git_ignores(agent, model, workspace, bwrap):
    files = dict.fromkeys(["run.sh", "old/a", "file", "folder/b", "to-link"], "text\n")
    make_repository(workspace, {**files, ".gitignore": "out/\n*.local\n"})
    work = (
        "chmod +x run.sh; mv old new; rm -r file folder; mkdir file out; echo 1 >file/c; "
        "echo 2 >folder; ln -sf run.sh to-link; echo 3 >out/built; echo 4 >$'-odd \\xff'"
    )
    delegate(model, work=[shell(work), call("write", path="my.local", content="5")])
    agent.run(sandbox="bwrap")
    names = {".git", ".gitignore", "run.sh", "new", "file", "folder", "to-link", "my.local"}
    assert set(os.listdir(workspace)) == {*names, os.fsdecode(b"-odd \xff")}
    assert os.access(workspace / "run.sh", os.X_OK)
    assert os.readlink(workspace / "to-link") == "run.sh"
    assert [(workspace / p).read_text() for p in ("new/a", "file/c")] == ["text\n", "1\n"]
    assert "Dropped, as ignored or built files: out/built." in reports(model)[0]


def test_the_parents_restrictions_hold_in_the_copy_and_in_the_merge(
    agent, model, workspace, isolated_kind
):
    settings = 'secrets = [".env"]\ndeny = ["edit(*.lock)", "shell(curl *)"]\n'
    write_files(workspace, {".env": "LEAK", "a.lock": "old\n", ".kimi-agent/config.toml": settings})
    work = "cat .env; echo own >.env; echo new >a.lock; rm .kimi-agent/config.toml; touch fine"
    results = delegate(model, work=[shell("curl --version"), shell(work)])
    turn = agent.run(sandbox=isolated_kind)
    assert "Denied by the user's rule" in results("work")[0] and "Read-only" in results("work")[1]
    assert not any(b"LEAK" in request.raw for request in model.requests)
    assert [(workspace / name).read_text() for name in (".env", "a.lock")] == ["LEAK", "old\n"]
    (report,) = reports(model)
    assert all(part in report for part in ("workspace: fine.", "is secret", "rule edit(*.lock)"))
    assert "+new" in next(agent.home.state.glob("unmerged/*/changes.patch")).read_text()
    assert any("were not merged" in notice.text for notice in turn.of(Notice))


@pytest.mark.parametrize("answer", ["once", "no"])
def test_in_ask_mode_the_merge_shows_its_diff_and_a_refused_one_can_be_taken_later(
    agent, model, workspace, bwrap, answer
):
    make_repository(workspace, {"sub/a.txt": "1\n2\n3\n4\n"})
    agent.workspace, path, asked = workspace / "sub", workspace / "sub/a.txt", []

    async def approve(request):
        asked.append(request)
        if not request.subject.startswith("merge"):
            return "once"
        path.write_text("1\n2\n3\n4\nuser\n" if answer == "once" else "1\n2\n3\n4\n")
        return answer

    delegate(model, work=[shell("sed -i s/1/one/ a.txt")])
    turn = agent.run(sandbox="bwrap", mode="ask", approver=approve)
    assert [r.subject for r in asked] == ["work", "sed -i s/1/one/ a.txt", "merge a.txt"]
    assert "-1\n+one" in asked[-1].diff
    if answer == "no":
        assert not git(workspace, "status", "-s") and "Denied by the user" in reports(model)[0]
        take_unmerged(*notices(turn.events))
    assert path.read_text() == "one\n2\n3\n4\n" + ("user\n" if answer == "once" else "")


@pytest.mark.parametrize("ending", ["failure", "steps", pytest.param("time", marks=extended)])
def test_a_subagent_that_does_not_finish_loses_nothing(agent, model, workspace, bwrap, ending):
    last, flags = {
        "failure": (http_error(400, "invalid_request_error", "Odd"), {}),
        "steps": (shell("true"), {"max_steps": 2}),
        "time": (shell("sleep 60"), {"timeout": 4}),
    }[ending]
    delegate(model, work=[call("write", path="half", content="done"), last])
    agent.run(sandbox="bwrap", **flags)
    assert (workspace / "half").read_text() == "done" and not copies_left(agent.home)
    assert re.search("did not finish.*Merged into the workspace: half", agent.log_path.read_text())


@extended
@pytest.mark.parametrize("mode", ["auto", "ask"])
def test_an_interruption_loses_nothing_and_the_model_hears_of_it(
    agent, model, workspace, isolated_kind, mode
):
    sleep, events = unique_sleep(), []
    delegate(model, **{name: [shell(f"echo 1 >{name}; {sleep}")] for name in ("one", "two")})

    async def approve(request):
        assert "merge" not in request.subject
        return "once"

    async def interrupted():
        async with agent.session(events.append, approve, sandbox=isolated_kind, mode=mode) as s:
            turn = asyncio.create_task(say(s, "Do it."))
            await asyncio.to_thread(wait_until, lambda: len(running(sleep)) == 2, 60)
            s.interrupt()
            assert (await turn).status == "interrupted"
            assert not running(sleep) and not copies_left(agent.home)
            await say(s, "Go on.")

    asyncio.run(interrupted())
    assert all("It was interrupted" in text for text in reports(model))
    if mode == "ask":
        assert not os.listdir(workspace) and "saved for the user" in reports(model)[0]
        take_unmerged(*notices(events))
    assert sorted(os.listdir(workspace)) == ["one", "two"]


@extended
def test_after_a_kill_the_sandboxes_end_and_the_next_session_saves_their_work(
    cli, model, home, workspace, isolated_kind
):
    write_files(workspace, {"one": "old\n", "gone": "old\n"})
    sleep = unique_sleep()
    delegate(
        model, one=[shell(f"echo 1 >one; rm gone; {sleep}")], two=[shell(f"echo 2 >two; {sleep}")]
    )
    process = cli.start("run", *cli.endpoint, "--sandbox", isolated_kind, "Do it.")
    wait_until(lambda: len(running(sleep)) == 2, 60)
    assert "cut off" not in cli.run("Hello").stderr and len(copies_left(home)) == 2
    process.kill()
    wait_until(lambda: not running(sleep))
    take_unmerged(cli.run("Hello").stderr)
    assert {path.name: path.read_text() for path in workspace.iterdir()} == {
        "one": "1\n",
        "two": "2\n",
    }
    assert not copies_left(home)


@extended
def test_work_that_cannot_be_set_aside_stays_for_the_next_session(
    agent, model, home, workspace, bwrap
):
    write_files(home.state, {"unmerged": "A file is in the folder's way."})
    delegate(model, work=[shell("echo 1 >a.lock")])
    agent.run(sandbox="bwrap", deny=["edit(*.lock)"])
    assert not list(prune_folders(home, everything=True))
    (copy,) = copies_left(home)
    assert f"Take what you want from {copy}/files" in notices(agent.run().events)[0]
    (home.state / "unmerged").unlink()
    take_unmerged(*notices(agent.run().events))
    assert (workspace / "a.lock").read_text() == "1\n" and not copies_left(home)


@extended
def test_what_the_file_tools_change_in_an_ignored_or_uncopied_folder_comes_back(
    agent, model, workspace, bwrap
):
    make_repository(workspace, {".gitignore": "local/\n", "local/notes": "old\n"})
    new = call("write", path=".gradle/init.gradle", content="new\n")
    delegate(model, work=[edit("local/notes", "old", "new"), new])
    agent.run(sandbox="bwrap")
    assert "[Merged into the workspace: .gradle/init.gradle, local/notes.]" in reports(model)[0]
    assert (workspace / "local/notes").read_text() == "new\n"


@extended
def test_in_a_worktree_git_reads_the_copy_and_keys_stay_masked(
    cli, model, workspace, isolated_kind
):
    make_repository(workspace, {"a": "old\n", ".gitignore": ".env\n", ".env": ENV})
    work = f"echo new | tee a b; git status -sb; cat .env; touch {workspace}/.git/made"
    results = delegate(
        model, work=[shell(work), git_call("diff"), git_call("add b"), shell("git stash")]
    )
    done = cli("run", *cli.endpoint, "--sandbox", isolated_kind, "--worktree", "try", "Do it.")
    assert done.code == 0, done.stderr
    printed, diff, added, stashed = results("work")
    assert "## try\n M a\n?? b\n" in printed and "[masked:" in printed and "Read-only" in printed
    assert "-old\n+new" in diff and added.startswith("Not run") and "can only read" in stashed
    assert not any(KEY.encode() in request.raw for request in model.requests)
    assert git(f"{workspace}.kimi-worktrees/try", "status", "-s") == " M a\n?? b\n"
    assert git(workspace, "status", "-s") == ""


@extended
def test_they_reach_the_sessions_services_until_the_user_closes_one(agent, model, isolated_kind):
    async def closes_midway(port):
        loop = asyncio.get_running_loop()
        async with agent.session(sandbox=isolated_kind, connect=[port]) as session:

            def close():
                closing = session.close_door("service", str(port))
                asyncio.run_coroutine_threadsafe(closing, loop).result()

            ask = shell(client_command(port))
            results = delegate(model, work=[ask, close, ask])
            await say(session, "Do it.")
        return results("work")

    with greeter("the database") as port:
        before, after = asyncio.run(closes_midway(port))
    assert before == "the database" and "refused" in after


@extended
def test_they_share_the_set_up_and_what_one_installs_is_its_own(
    agent, model, workspace, isolated_kind
):
    write_files(workspace, {"package.json": "{}"})
    use = shell("cat node_modules/dep ~/tool; echo changed | tee node_modules/dep >~/tool")
    results = delegate(model, work=[use])
    setup = "echo installed | tee node_modules/dep >~/tool"
    agent.run(sandbox=isolated_kind, setup=setup)
    assert results("work") == ["installed\ninstalled"] and "nothing to merge" in reports(model)[0]
    model.will(calling(use), "Done")
    agent.run(sandbox=isolated_kind, setup=setup)
    assert reports(model) == ["installed\ninstalled"]


@extended
def test_a_large_file_is_shown_read_only_and_a_new_one_is_set_aside(
    agent, model, workspace, isolated_kind
):
    with open(workspace / "data", "wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    results = delegate(model, work=[shell("echo >data; cp data more; wc -c <more")])
    agent.run(sandbox=isolated_kind)
    assert "Read-only" in results("work")[0] and str(MAX_FILE_BYTES + 1) in results("work")[0]
    assert [path.stat().st_size for path in workspace.iterdir()] == [MAX_FILE_BYTES + 1]
    assert next(agent.home.state.glob("unmerged/*/large/more")).stat().st_size > MAX_FILE_BYTES


def test_an_added_folder_is_read_only_since_no_merge_covers_it(agent, model, tmp_path, bwrap):
    write_files(tmp_path, {"lib/a": "old"})
    results = delegate(model, work=[shell("cat ../lib/a; echo new >../lib/a")])
    agent.run(sandbox="bwrap", add_dir=["../lib"])
    assert "old" in results("work")[0] and "Read-only" in results("work")[0]


@extended
def test_git_in_a_host_hook_reads_the_copy_and_obeys_none_of_its_files(
    agent, model, workspace, home, isolated_kind
):
    make_repository(workspace, {"a": "old\n"})
    asks = "git config user.mark; git status -suno; false"
    hook = f'[[hooks]]\nevent = "after_tool"\ntools = ["shell"]\nhost = true\ncommand = "{asks}"'
    write_files(home.config, {"config.toml": hook})
    bare = "git init -q --bare /tmp/b; git -C /tmp/b config user.mark obeyed; cp -r /tmp/b/* ."
    results = delegate(model, work=[shell(f"echo new >a; {bare}")])
    agent.run(sandbox=isolated_kind)
    assert results("work")[0].endswith("exited with 1.\n M a]"), results("work")


def test_with_no_sandbox_they_take_turns_in_the_workspace(agent, model, workspace):
    results = delegate(model, one=[shell("echo 1 >a")], two=[shell("cat a")])
    agent.run()
    assert results("two") == ["1"] and (workspace / "a").exists()


def test_plan_mode_starts_none(agent, model, bwrap):
    delegate(model, work=[shell("touch a")])
    agent.run(sandbox="bwrap", mode="plan")
    assert reports(model)[0].startswith("Denied: plan mode")
