"""The real program, in tmux."""

import re
import shutil
import sys
from functools import partial

import pytest

from agent.tui.input.paste import PasteFirstParser
from rigs.script import calling
from rigs.terminal import Tmux
from tests.harness import UNSANDBOXED, shell, wait_until, write_files
from tests.support.skipping import unavailable
from tests.support.turns import UNTIL_GO, prompts


@pytest.fixture
def terminal(daemon, workspace, model):
    if not shutil.which("tmux"):
        unavailable("There is no tmux.")
    return partial(Tmux, workspace, "--base-url", model.url)


def test_a_turn_outlives_its_terminal(terminal, docker, model, workspace):
    model.will(calling(UNTIL_GO), "The turn finished")
    with terminal("--sandbox", "docker") as first:
        first.wait_for("Describe a task")
        first.type("Do the long thing")
        first.press("Enter")
        first.wait_for("│ waiting")
    (workspace / "go").touch()
    wait_until(lambda: len(model.requests) == 2)
    with terminal("--continue", "--sandbox", "docker") as second:
        assert "Do the long thing" in second.wait_for("The turn finished")
        second.press("C-d")
        second.wait_for("kimi-agent --resume")


def test_pasted_typed_and_edited_text_arrives_exactly(terminal, model, monkeypatch):
    monkeypatch.setenv("VISUAL", "sed -i s/draft/edited/")
    monkeypatch.setenv("NO_COLOR", "1")
    pasted = "".join(f"第{n}行\tline {n}，[b]mixed  \n" for n in range(199)) + "\x1b[31mred\n"
    model.will("Got it")
    with terminal(*UNSANDBOXED) as screen:
        screen.wait_for("Describe a task")
        screen.type("draft")
        screen.press("C-g")
        screen.wait_for("❯  edited")
        screen.press("C-j")
        screen.paste(pasted)
        screen.type("你好，世界")  # An input method commits a phrase at once.
        screen.press("Enter")
        screen.wait_for("Got it")
        colours = re.findall(r"[34]8;2;(\d+);(\d+);(\d+)", screen.screen(colours=True))
        assert all(len(set(colour)) == 1 for colour in colours)
    assert [prompts(request) for request in model.requests] == [[f"edited\n{pasted}你好，世界"]]


def test_the_terminals_title_says_what_is_going_on_and_is_restored(terminal, model):
    model.will(calling(shell("true")), "Ran it")
    titled = ("sh", "-c", 'printf "\\033]2;before\\a"; exec "$@"', "sh", sys.executable)
    with terminal(
        "--sandbox", "none", "--mode", "ask", program=(*titled, "-Pm", "agent")
    ) as screen:

        def title_becomes(title):
            wait_until(lambda: screen.command("display", "-p", "#{pane_title}").strip() == title)

        screen.wait_for("Describe a task")
        screen.type("Run it")
        screen.press("Enter")
        title_becomes("● Needs you · Run it · kimi-agent")
        screen.wait_for("esc stops the turn")
        screen.press("1")
        title_becomes("Run it · kimi-agent")
        screen.press("C-d")
        title_becomes("before")


def test_a_prompt_on_the_command_line_is_sent(terminal, model, workspace):
    write_files(workspace, {".claude/commands/web/component.md": "Make $1."})
    model.will("First answer", "Second answer", "Third answer")
    with terminal("/component Button", *UNSANDBOXED) as screen:
        screen.wait_for("First answer")
        screen.type("/compon")
        screen.wait_for("/web:component")
        screen.type("ent Card")
        screen.press("Enter")
        screen.wait_for("Second answer")
    with terminal("-c", *UNSANDBOXED, "Go [b]on") as screen:
        screen.wait_for("Third answer")
    assert prompts(model.requests[2]) == ["Make Button.", "Make Card.", "Go [b]on"]


def test_resuming_without_an_id_offers_a_list_to_search(terminal, cli, model, home):
    model.will("Cart answer", "Login answer", "Resumed answer")
    cli.run("Mend the [b]cart")
    cli.run("Mend the login")
    with terminal("--resume") as screen:
        assert "Mend the [b]cart" in screen.wait_for("Mend the login")
        screen.type("zzz")
        screen.wait_for("nothing fits")
        screen.press("Escape")
        wait_until(lambda: "Sessions" not in screen.screen())
    with terminal("Go on", "--resume", *UNSANDBOXED) as screen:
        screen.wait_for("type to search")
        screen.type("cart mend")
        assert "Mend the login" not in screen.wait_for("search: cart mend")
        screen.press("Enter")
        assert "Cart answer" in screen.wait_for("Resumed answer")
    assert prompts(model.requests[2]) == ["Mend the [b]cart", "Go on"]
    assert len(list(home.sessions.glob("*/*.jsonl"))) == 2


def test_without_a_terminal_it_points_to_run(cli):
    finished = cli()
    assert finished.code == 2 and "kimi-agent run" in finished.stderr
    assert "after the command" in cli("--mode", "plan", "run", "Go").stderr


@pytest.mark.parametrize("size", [3, 5, 7, 100])
def test_a_paste_is_one_event_however_it_is_cut_up(size):
    parser, data = PasteFirstParser(), "\x1b[200~a\x1b[31m\rb\x1b[201~c"
    paste, key = [e for at in range(0, len(data), size) for e in parser.feed(data[at : at + size])]
    assert (paste.text, key.key) == ("a\x1b[31m\rb", "c")
