"""`fix` and `batch` as CI runs them."""

import json
import signal

import pytest
from markdown_it import MarkdownIt

from agent.fix.folder import ResultFolder
from rigs.script import calling
from tests.harness import UNSANDBOXED, running, shell, unique_sleep, wait_until, write_files
from tests.support.fixing import BUGGY, HONEST, TESTS, UNITTEST, doing
from tests.support.pages import Page

HOSTILE = "::error::x\n  ::add-mask::y ##[error]z\n```\n</details><img src=x> @someone [l](http://a.invalid)"


@pytest.fixture
def options(cli, out):
    return ["--test", UNITTEST, "--out", out, "--reruns", 0, *cli.endpoint, *UNSANDBOXED]


@pytest.mark.parametrize("as_json", [[], ["--json"]])
def test_keys_stay_out_and_text_stays_text(cli, model, project, out, home, options, as_json):
    keys = {"KIMI_AGENT_API_KEY": "sk-model-key", "DEPLOY_TOKEN": "deploy-0123456789"}
    noisy = f"import os; print({HOSTILE!r}, os.environ['DEPLOY_TOKEN'])\n"
    write_files(project, {"test_calc.py": noisy + TESTS})
    model.will(
        calling(HONEST, shell("env; echo $DEPLOY_TOKEN > leak; python3 test_calc.py")), "Done"
    )
    model.will(calling(shell("rm leak"), text=HOSTILE), HOSTILE)
    issue = f"{HOSTILE} sk-model-key".encode()
    finished = cli(
        "fix",
        *options,
        *as_json,
        "--issue",
        "-",
        "--target",
        "test_add",
        "--env",
        "DEPLOY_TOKEN",
        stdin=issue,
        env=keys,
    )
    assert finished.code == 0 and "leak holds a secret" in model.requests[-1].raw.decode()
    log = finished.stdout + finished.stderr
    written = [path.read_text() for path in (*out.iterdir(), *home.sessions.glob("*/*"))]
    assert not [key for key in keys.values() for text in (log, *written) if key in text]
    assert "##[" not in log and not [line for line in log.split("\n") if line.strip()[:2] == "::"]
    page = Page(MarkdownIt().render((out / "report.md").read_text()))
    assert not page.tags & {"img", "a"} and page.text.count("<img src=x>") == 4
    assert not as_json or finished.result == json.loads((out / "result.json").read_text())


@pytest.mark.extended
def test_a_test_run_that_is_stopped_names_its_limit(cli, model, project, options):
    model.will(calling(shell("true")))
    said = cli("fix", *options, "--test", "sleep 60", "--test-timeout", 1, "--max-steps", 1).stderr
    assert "timed out after 1 s" in said and "raise --test-timeout" in said


def test_sigterm_still_writes_a_result_and_leaves_nothing(cli, model, project, out, home, options):
    sleep = unique_sleep()
    model.will(calling(shell(sleep)))
    ResultFolder(home, out).save_patch(b"an earlier run's")
    process = cli.start("fix", *options, "--json")
    wait_until(lambda: running(sleep))
    process.send_signal(signal.SIGTERM)
    finished = cli.finish(process)
    assert (finished.code, finished.result["status"], finished.result["steps"]) == (
        130,
        "interrupted",
        1,
    )
    assert sorted(path.name for path in out.iterdir()) == [
        "earlier-fixes",
        "report.md",
        "result.json",
    ]
    assert not running(sleep) and not list((home.cache / "copies").iterdir())


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        (["--issue", "missing"], "takes a file"),
        (["--test", " "], "empty"),
        (["--guard", ""], "--guard is empty"),
        (["--target", " "], "--target is empty"),
        (["--branch", "a b"], "no valid"),
        (["--mode", "plan"], "Plan"),
    ],
)
def test_wrong_options_leave_a_result_too(cli, project, out, options, wrong, said):
    finished = cli("fix", *options, *wrong, "--json")
    assert finished.code == 2 and said in finished.result["error"]
    assert json.loads((out / "result.json").read_text())["status"] == "error"


@pytest.fixture
def tasks(workspace):
    write_files(workspace, {"red/calc.py": BUGGY, "red/test_calc.py": TESTS, "green/a": ""})
    lines = [
        json.dumps(
            {"instance_id": "red", "repo": "owner/name", "workspace": "red", "test": UNITTEST}
        ),
        '{"id": "cut", ',
        "",
        json.dumps({"id": "green", "workspace": "green", "test": "true"}),
        json.dumps({"id": "../escape", "workspace": "green", "test": "true"}),
        json.dumps({"id": "GREEN", "workspace": "green", "test": "true"}),
        json.dumps({"workspace": "green", "tests": "true"}),
    ]
    write_files(workspace, {"tasks.jsonl": "\ufeff" + "\r\n".join(lines)})
    return ["batch", "tasks.jsonl", *UNSANDBOXED]


def test_batch_names_bad_lines_runs_the_rest_and_resumes(cli, model, workspace, tasks):
    model.will(*doing(HONEST))
    first = cli(*tasks, *cli.endpoint, "--predictions", "p.jsonl")
    assert [f"line {n}:" in first.stderr for n in range(1, 8)] == [
        n in (2, 5, 6, 7) for n in range(1, 8)
    ]
    assert first.code == 2 and "1 of 2 fixed" in first.stdout and "nothing_to_fix" in first.stdout
    red, green = map(json.loads, (workspace / "p.jsonl").read_text().splitlines())
    assert (red["instance_id"], red["model_name_or_path"]) == ("red", "kimi-agent/kimi-k3.1-pro")
    assert "+    return a + b" in red["model_patch"] and green["model_patch"] == ""
    assert "2 from an earlier run" in cli(*tasks, *cli.endpoint).stdout and len(model.requests) == 2


@pytest.mark.extended
def test_shards_cover_every_task_once_and_an_interrupted_one_is_run_again(
    cli, model, workspace, tasks
):
    model.will(calling(shell(sleep := unique_sleep())), *doing(HONEST))
    process = cli.start(*tasks, *cli.endpoint, "--shard", "0/3")
    wait_until(lambda: running(sleep))
    process.terminate()
    assert cli.finish(process).code == 130 and not running(sleep)
    shards = [
        cli(*tasks, *cli.endpoint, "--shard", f"{n}/3", "--json").result["tasks"] for n in range(3)
    ]
    assert shards == [{"red": "fixed"}, {}, {"green": "nothing_to_fix"}]
    assert "takes I/N" in cli(*tasks, "--shard", "4/3").stderr


def test_applying_can_be_undone(quick_fix, project, model, cli):
    uncommitted = BUGGY + "# The user's note\n"
    (project / "calc.py").write_text(uncommitted)
    model.will(*doing("git show HEAD:calc.py | sed 's/a - b/a + b/' > calc.py"))
    assert quick_fix(apply=True).applied and "note" not in (project / "calc.py").read_text()
    assert "Undid: fix --apply" in cli("undo").stdout
    assert (project / "calc.py").read_text() == uncommitted
