"""Reviews: what the reviewer is shown, what it may do, and which findings reach the user."""

import asyncio
import json
import re

import pytest

from agent.protocol.events import ToolPrinted, UsageCounted
from agent.sandbox.spec import SandboxSpec
from agent.session.controller import FrontEnd, SessionController
from agent.session.options import SessionOptions
from agent.session.review.changes import find_changes
from agent.session.review.findings import check_report
from agent.session.review.running import review_changes
from agent.workspace.keys.masker import Masker
from rigs.script import Reply, call, calling
from tests.harness import UNSANDBOXED, git, say, shell, snapshot, tool_replies, write_files
from tests.support.fixing import BUGGY, UNITTEST
from tests.support.reviews import finding, report


@pytest.fixture
def changed(project):
    write_files(project, {"calc.py": BUGGY.replace("2 * a", "3 * a")})
    return project


@pytest.fixture
def review(cli):
    return lambda *options, **how: cli("review", *cli.endpoint, *UNSANDBOXED, *options, **how)


def checked(folder, text, secrets=()):
    spec = SandboxSpec(folder, secrets=secrets)
    return check_report(text, spec, find_changes(folder, None, secrets), Masker())


@pytest.mark.anyio
async def test_the_reviewer_runs_tests_on_a_copy_and_the_agent_gets_the_findings(
    agent, model, changed, kind, home
):
    meddling = [shell("rm test_calc.py; echo x > new.txt")]
    meddling += [call("write", path=str(changed / "other.py"), content="x")]
    model.will("Hello", calling(shell(UNITTEST), *meddling), report(finding()), "Mended")
    seen = []
    async with agent.session(sandbox=kind) as session:
        await say(session, "The author's words")
        before = snapshot(changed)
        found = (await review_changes(session, None, "arithmetic", seen.append)).review
        assert snapshot(changed) == before
        await say(session, "Mend 1")
    first, asked, answered, later = model.requests
    assert [(f.file, f.line, f.in_diff) for f in found.findings] == [("calc.py", 6, True)]
    assert asked.body["messages"][0] == first.body["messages"][0]
    assert b"+    return 3 * a" in asked.raw and b"arithmetic" in asked.raw
    assert b"author's words" not in asked.raw and "6 != 4" in tool_replies(answered)[0]
    assert b"1. calc.py:6 (high) double triples" in later.raw and b"6 != 4" not in later.raw
    assert [e.aside for e in seen if isinstance(e, UsageCounted)] == [True, True]
    assert not list(home.subagent_copies(changed).glob("*"))


@pytest.mark.anyio
async def test_an_interruption_leaves_nothing_behind(agent, model, changed, bwrap, home):
    def interrupt(event):
        if isinstance(event, ToolPrinted):
            asyncio.get_running_loop().call_later(0.2, session.interrupt)

    model.will(calling(shell("touch new; sleep 60")), "Hello")
    async with agent.session(sandbox="bwrap") as session:
        assert (await review_changes(session, None, "", interrupt)).review.status == "interrupted"
        assert (await say(session, "Hi")).text == "Hello"
    assert not (changed / "new").exists() and not list(home.subagent_copies(changed).glob("*"))


@pytest.mark.anyio
async def test_the_reviewer_cannot_ask_its_way_out_of_the_copy(agent, model, changed, bwrap, home):
    async def agree(request):
        return "once"

    escape = call("access", kind="command", target="touch escaped", reason="To test.")
    model.will(calling(escape), report())
    options = SessionOptions(changed, agent.flags | {"sandbox": "bwrap"})
    front_end = FrontEnd(lambda _: None, agree, asks_a_person=True)
    async with SessionController(options, home, front_end) as session:
        await review_changes(session, None, "", lambda _: None)
        assert session.agent.runtime.gate.asks_a_person
    assert "Refused" in tool_replies(model.requests[1])[0] and not (changed / "escaped").exists()


def test_a_wrong_line_goes_back_and_the_json_has_a_version(review, model, changed):
    model.will(report(finding(line=2)), f"Sorry.\n```json\n{report(finding())}\n```")
    done = review("--json")
    result = json.loads(done.stdout)
    assert "the code that you quote is at line 6" in model.requests[1].raw.decode()
    assert (done.code, result["version"], result["status"]) == (0, 1, "done")
    assert result["findings"] == [finding(in_diff=True)] and result["dropped"] == []
    assert result["base"] == result["head"] == git(changed, "rev-parse", "HEAD").strip()
    assert result["steps"] == 2 and result["cost_usd"] > 0


def test_a_finding_that_stays_wrong_is_dropped_and_named(review, model, changed):
    model.will(*[report(finding(title="\x1b[2Jtriples"), finding(file="gone.py"))] * 4)
    done = review()
    assert done.code == 0 and "1. calc.py:6: high: \\x1b[2Jtriples" in done.stdout
    assert "gone.py" not in done.stdout and "there is no file 'gone.py'" in done.stderr


def test_a_key_in_the_change_is_masked_and_can_still_be_reported(review, model, changed, home):
    def quote_the_line(request):
        line = re.search(r"(?m)^\+(token = .*)", request.body["messages"][-1]["content"])[1]
        return Reply(report(finding(file="client.py", line=1, code=line)))

    key = "q8Zr2LmX9vTb4KpW7sNc"
    write_files(changed, {".env": f"SHOP_TOKEN={key}\n", "client.py": f"token = '{key}'\n"})
    model.improvise = quote_the_line
    done = review("--json")
    assert [f["file"] for f in done.result["findings"]] == ["client.py"]
    (request,), (log,) = model.requests, home.sessions.glob("*/*.jsonl")
    assert key not in done.stdout + done.stderr + request.raw.decode() + log.read_text()


def test_no_report_is_no_clean_bill(review, model, changed):
    model.will(*["Looks good to me."] * 4)
    done = review()
    assert (done.code, done.stdout) == (3, "") and "no usable report" in done.stderr


def test_a_branch_is_compared_with_where_it_began(review, model, changed):
    git(changed, "switch", "-c", "work")
    git(changed, "commit", "-am", "Triple")
    git(changed, "switch", "main")
    write_files(changed, {"later.py": "on_main = 1\n"})
    git(changed, "add", ".")
    git(changed, "commit", "-m", "Later")
    git(changed, "switch", "work")
    assert "Nothing to review" in review().stdout and model.requests == []
    model.will(report(), report())
    assert review("--base", "main", "--json").result["files"] == ["calc.py"]
    assert "No findings in 1 file changed since main." in review("main").stdout


def test_bad_input_is_explained(review, model, changed, tmp_path):
    done = review("--base", "--output=x", "--json")
    assert done.code == 2 and "no branch or commit" in done.result["error"]
    assert done.result["version"] == 1
    (bare := tmp_path / "bare").mkdir()
    assert "no git repository" in review(cwd=bare).stderr and model.requests == []


def test_the_diff_has_new_and_renamed_files_and_no_secret(changed):
    write_files(changed, {"keys.txt": "old secret\n"})
    git(changed, "add", "keys.txt")
    git(changed, "commit", "-m", "Keys")
    git(changed, "mv", "test_calc.py", "test_sums.py")
    files = {"keys.txt": "new secret\n", "keys.new": "secret\n", "né w.py": "x = 1\n"}
    write_files(changed, files | {"a.bin": b"\0\1", ".gitignore": "junk\n", "junk": "junk"})
    git(changed, "config", "diff.external", "touch ran")
    git(changed, "config", "diff.noprefix", "true")
    changes = find_changes(changed, None, ("keys.*",))
    diff, is_whole = changes.fitted(10**6)
    assert is_whole and "secret" not in diff and "rename to test_sums.py" in diff
    assert {"a.bin", "né w.py"} <= set(changes.files) and "junk" not in changes.files
    assert changes.hunks("calc.py") == [range(3, 7)] and not (changed / "ran").exists()
    assert changes.hunks("né w.py") == [range(1, 2)]
    assert changes.fitted(200)[1] is False


def test_in_a_subfolder_and_before_the_first_commit(workspace):
    write_files(workspace, {"app/a.py": "a = 1\n", "top.py": "b = 1\n"})
    git(workspace, "init")
    git(workspace, "add", ".")
    changes = find_changes(workspace / "app", None, ())
    assert (changes.files, changes.folder, changes.base) == (["a.py"], "app/", None)
    assert changes.hunks("a.py") == [range(1, 2)]


@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        ({"line": 7}, "has 6 lines, so no line 7"),
        ({"line": 0, "code": ""}, "so no line 0"),
        ({"code": "return 4"}, "line 6 of calc.py is 'return 3 * a'"),
        ({"file": "../outside.py", "line": 1, "code": ""}, "no file"),
        ({"file": "link.py", "line": 1, "code": ""}, "no file"),
        ({"file": "keys.txt", "line": 1, "code": ""}, "no file"),
        ({"file": ".git/config", "line": 1, "code": ""}, "no file"),
        ({"file": "."}, "no file"),
        ({"severity": "huge"}, "severity"),
        ({"line": None}, "line"),
    ],
)
def test_each_finding_is_checked(changed, wrong, problem):
    write_files(changed, {"../outside.py": "x\n", "keys.txt": "x\n"})
    (changed / "link.py").symlink_to("../outside.py")
    outside_the_diff = finding(file=f"{changed}/test_calc.py", line="1", code="", severity="low")
    result = checked(changed, report(outside_the_diff, finding(**wrong)), ("keys.txt",))
    assert [(f.file, f.in_diff) for f in result.findings] == [("test_calc.py", False)]
    assert problem in result.problems[0]
