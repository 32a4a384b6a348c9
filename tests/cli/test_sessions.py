import json
import os
import time

import pytest
from markdown_it import MarkdownIt

from agent.session.export import export
from agent.storage.log import SessionLog
from rigs.script import Reply, calling, http_error
from tests.harness import assert_each_extends_the_last, shell
from tests.support.pages import Page

HOSTILE = (
    "```\n</pre><script>x</script> <img src=x> ![i](http://a.invalid) [l](javascript:x) \x1b[2J"
)


def test_list_show_fork_export_and_delete(cli, model, workspace):
    model.will(calling(shell("echo printed")), "The answer", "Forked answer")
    first = cli.run("The \x1b[2Jtask", "--json").result["session"]
    shown = cli("sessions", "show").stdout
    assert all(part in shown for part in (r"The \x1b[2Jtask", "printed", "The answer"))
    fork = cli("sessions", "fork", first).stdout.strip()
    cli.run("More", "--resume", fork)
    assert_each_extends_the_last(model.requests)
    listed = [json.loads(line) for line in cli("sessions", "list", "--json").stdout.splitlines()]
    assert [entry["session"] for entry in listed] == [fork, first]
    assert cli("sessions", "export", fork, "-o", "out.html").code == 0
    assert "exists already" in cli("sessions", "export", "-o", "out.html").stderr
    assert (workspace / "out.html").read_text().startswith("<!doctype html>")
    assert cli("sessions", "delete", first).code == 0
    assert first not in cli("sessions", "list", "--all").stdout


def test_a_session_in_use_is_not_deleted_and_a_damaged_one_is_listed(agent, model, cli):
    model.will("Done")
    session = agent.run().result.session
    log = SessionLog.open(agent.log_path)
    assert "in use" in cli("sessions", "delete", session).stderr
    log.close()
    agent.log_path.write_text("nonsense")
    assert "(damaged)" in cli("sessions", "list").stdout


def test_all_text_stays_text_in_both_exports(agent, model):
    model.will(calling(shell(f"cat <<'E'\n{HOSTILE}\nE"), reasoning=HOSTILE, text="**bold** ```"))
    model.will(Reply(HOSTILE[4:]))
    agent.run(HOSTILE)
    markdown = MarkdownIt().render(export(agent.log_path, as_html=False))
    for source in (export(agent.log_path, as_html=True), markdown):
        page = Page(source)
        assert not page.tags & {"script", "img", "link", "javascript:"} and "strong" in page.tags
        assert page.text.count("<script>x</script>") == 5 and "\x1b" not in source


def test_the_list_has_the_outcome_and_the_cost_and_keeps_them_current(cli, model, agent):
    model.will("Done", http_error(401, "invalid_authentication_error", "No."))
    cost = agent.run().result.cost_usd
    listed = json.loads(cli("sessions", "list", "--json").stdout)
    assert (listed["status"], listed["cost_usd"]) == ("done", cost)
    agent.run(again=True)
    assert f"failed       ${cost:.3f}" in cli("sessions", "list").stdout
    folder = agent.log_path.parent
    cli("sessions", "delete", listed["session"])
    assert not list(folder.iterdir())


def test_show_folds_long_output_unless_all_of_it_is_asked_for(cli, model, agent):
    model.will(*(calling(shell(f"seq {2000 + step}")) for step in range(3)), "The answer")
    agent.run()
    lines = cli("sessions", "show").stdout.splitlines()
    assert len(lines) < 60 and "  │ … 1,988 more lines (--full)" in lines and "  │ 2002" in lines
    assert len(cli("sessions", "show", "--full").stdout.splitlines()) > 6000


def test_diff_points_to_all_if_only_earlier_turns_changed_files(cli, model, agent):
    model.will("Nothing yet")
    agent.run()
    assert "--all" not in cli("diff").stderr
    for name in "abc":
        model.will(calling(shell(f"echo {name} > {name}.txt")), "Done")
        agent.run(again=True)
    model.will("Only an answer")
    agent.run(again=True)
    assert "`kimi-agent diff --all`" in cli("diff").stderr
    assert cli("diff", "--all").stdout.count("diff --git") == 3


@pytest.mark.parametrize("wrong", ["older", "newer", "older, and in its records"])
def test_a_time_in_the_future_does_not_decide_which_session_goes_on(cli, model, agent, home, wrong):
    model.will("First", "Second", "Third")
    older, newer = agent.run().result.session, agent.run().result.session
    (log,) = home.sessions.glob(f"*/{newer if wrong == 'newer' else older}.jsonl")
    if "records" in wrong:
        text = log.read_text().replace('"time":"20', '"time":"30')
        log.write_text(text.replace('"time":1', '"time":31'))
    if wrong == "newer":  # The log's own times are whole seconds.
        os.utime(log.with_stem(older), (time.time() - 3600,) * 2)
    os.utime(log, (time.time() + 86400,) * 2)
    assert cli("sessions", "list").stdout.startswith(newer)
    assert agent.run(again=True).result.session == newer
