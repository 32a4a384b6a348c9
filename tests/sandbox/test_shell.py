"""The contract for commands, on all three sandboxes."""

import asyncio
import os
import re
import sys

import psutil
import pytest

from agent.sandbox.guest.job import _spawn_session
from tests.harness import make_repository, running, unique_sleep, wait_until


def test_output_and_errors_arrive_in_order_from_the_workspace(tools, workspace):
    result = tools.shell("pwd; echo problem >&2; echo 你好; cd /")
    assert (result.text, result.is_error) == (f"{workspace}\nproblem\n你好", False)
    assert tools.shell("pwd").text == str(workspace)


@pytest.mark.parametrize("prefix", ["", "setsid", "env -i setsid"])
def test_background_child_does_not_hold_the_call_and_ends_with_the_session(tools, prefix):
    sleep = unique_sleep()
    assert tools.shell(f"{prefix} {sleep} & echo ok").text == "ok"
    wait_until(lambda: running(sleep))
    tools.close()
    assert not running(sleep)


def test_background_child_can_keep_printing_after_the_call(tools, workspace):
    tools.shell("(sleep 0.2; seq 100000 && touch finished) &")
    wait_until((workspace / "finished").exists)


def test_nothing_waits_for_a_terminal_pager_or_editor(open_tools, kind, workspace):
    make_repository(workspace, {"a": "1"})
    tools = open_tools(kind)
    assert "First commit" in tools.shell("git -c core.pager='sleep 300' -p log").text
    commit = "git -c user.name=T -c user.email=t@example.invalid commit --allow-empty"
    for command in [f"cd $(mktemp -d) && git init -q && {commit}", "read x", "cat /dev/tty"]:
        result = tools.shell(command)
        assert result.is_error and "timed out" not in result.text, command


@pytest.mark.extended
def test_endless_output_gives_head_tail_omitted_count_and_a_capped_spill(tools):
    tools.shell("true")
    before = psutil.Process().memory_info().rss
    result = tools.shell("echo first; yes", timeout=2)
    assert psutil.Process().memory_info().rss - before < 20 * 2**20
    assert result.text.startswith("first\ny\n") and len(result.text) < 31_000
    assert "y\n[timed out after 2 s" in result.text
    omitted, spill = re.search(r"([\d,]+) bytes omitted; .* in (\S+) …", result.text).groups()
    assert int(omitted.replace(",", "")) > 8 * 2**20
    assert tools.shell(f"wc -c < {spill}").text.strip() == str(8 * 2**20)
    peak_kib = tools.shell("awk '/VmHWM/ {print $2}' /proc/$PPID/status").text
    assert int(peak_kib) < 60 * 1024


def test_omitted_output_can_be_read_and_searched(tools):
    result = tools.shell("seq 50000")
    assert result.text.startswith("1\n2\n") and result.text.endswith("\n50000")
    spill = re.search(r"all of the output is in (\S+)", result.text)[1]
    assert tools("read", path=spill, offset=25000, limit=1).text.startswith("25000\t25000\n")
    assert tools("search", pattern="^25000$", path=spill).text == f"{spill}:25000:25000"


@pytest.mark.parametrize(
    "template",
    [
        "sh -c '{} & wait'",
        "(setsid {} &); sleep 300",
        "trap '' TERM; env -i {} & wait",
    ],
)
def test_timeout_kills_every_descendant_and_returns_partial_output(tools, template):
    sleep = unique_sleep()
    result = tools.shell("echo partial; " + template.format(sleep), timeout=1)
    assert result.is_error and result.text.startswith("partial\n")
    assert "timed out after 1 s" in result.text
    assert not running(sleep)


def test_timeout_spares_other_commands_children(tools):
    sleep = unique_sleep()
    tools.shell(f"{sleep} &")
    tools.shell("sleep 300", timeout=0.1)
    assert running(sleep)


def test_cancelling_a_call_kills_its_command(tools):
    sleep = unique_sleep()

    async def cancel_midway():
        task = asyncio.create_task(tools.start("shell", command=f"{sleep} & wait"))
        await asyncio.to_thread(wait_until, lambda: running(sleep))
        task.cancel()
        await asyncio.wait([task])

    tools.runner.run(cancel_midway())
    wait_until(lambda: not running(sleep))
    assert tools.shell("echo next").text == "next"


def test_failure_in_a_pipeline_shows_but_sigpipe_is_none(tools):
    failed = tools.shell("false | tail -1")
    assert failed.is_error and failed.text == "[exit code 1; the pipeline's stages gave 1 | 0]"
    for command in ["yes | head -1", "yes | head -1 > /dev/null && echo y"]:
        result = tools.shell(command)
        assert (result.text, result.is_error) == ("y", False)


def test_awkward_commands_give_a_result_and_the_next_one_works(tools):
    for command, expected in [
        ("exit 3", "[exit code 3]"),
        ("exec >&-", "(no output)"),
        ("echo 'unclosed", "unexpected EOF"),
        ("head -c 5000 /dev/urandom", "5,000 bytes of binary output"),
        (r"printf 'a\xffb'", "a\ufffdb"),
        (r"printf '\e[31mred\e[0m\e]0;title\a'", "red"),
        ("kill -9 $$", "exit code 137"),
        ("echo a\0b", "NUL"),
        ("echo " + "x" * 3_000_000, "too long"),
        ("--version", "not found"),
        ("echo through > /dev/stderr", "through"),
    ]:
        assert expected in tools.shell(command).text, command[:40]
        assert tools.shell("echo next").text == "next"


def test_sandbox_comes_back_after_a_command_kills_the_guest(tools):
    tools.shell("kill $PPID; sleep 1")
    assert tools.shell("echo next").text == "next"


def test_orphans_leave_no_zombies(tools):
    tools.shell("for i in $(seq 100); do (sleep 0.05 &); done; sleep 0.5")
    zombies = 'cat /proc/[0-9]*/stat 2>/dev/null | grep -c ") Z $PPID " || true'
    assert tools.shell(zombies).text == "0"


def test_background_job_can_be_read_and_stopped(tools, workspace):
    sleep = unique_sleep()
    command = f"until [ -e go ]; do sleep 0.02; done; echo fresh; {sleep}"
    assert "job 1 started" in tools.shell(command, background=True).text
    (workspace / "go").touch()
    wait_until(lambda: running(sleep))
    assert tools("job", id=1).text.startswith("fresh\n[job 1 has been running")
    assert "fresh" not in tools("job", id=1).text
    stopped = tools("job", id=1, stop=True)
    assert "[job 1 was stopped]" in stopped.text and not stopped.is_error
    assert not running(sleep)
    assert "no job 7" in tools("job", id=7).text


def test_waiting_for_a_job_gives_its_exit_code(tools):
    tools.shell("sleep 0.5; echo late; exit 4", background=True)
    result = tools("job", id=1, wait=30)
    assert (result.text, result.is_error) == ("late\n[job 1 has ended with exit code 4]", True)


def test_host_variables_are_absent_unless_passed(open_tools, kind, monkeypatch):
    monkeypatch.setenv("STRIPE_KEY", "dummy-secret")
    tools = open_tools(kind, env={"PASSED": "a b\n$c"})
    assert "dummy-secret" not in tools.shell("env").text
    assert tools.shell('echo "$PASSED"').text == "a b\n$c"


def test_missing_program_is_named_with_the_remedy(tools):
    text = tools.shell("no-such-program --help").text
    assert text.count("no-such-program") == 2
    assert ("--image" if tools.kind != "none" else "PATH") in text


def test_workspace_modules_cannot_replace_the_guests(open_tools, kind, workspace):
    for name in ("json", "selectors", "sitecustomize", "re"):
        (workspace / f"{name}.py").write_text("raise SystemExit")
    assert open_tools(kind).shell("echo fine").text == "fine"


def test_commands_start_on_a_python_that_cannot_spawn_a_session(monkeypatch):
    spawn = os.posix_spawnp

    def like_condas(*arguments, setsid=False, **options):
        if setsid:
            raise NotImplementedError
        return spawn(*arguments, **options)

    monkeypatch.setattr(os, "posix_spawnp", like_condas)
    leads_a_session = "import os; exit(os.getsid(0) != os.getpid())"
    pid = _spawn_session([sys.executable, "-c", leads_a_session], dict(os.environ))
    assert os.waitpid(pid, 0)[1] == 0


def test_a_command_does_not_find_its_own_text_among_the_processes(tools):
    name = f"worker-{os.urandom(4).hex()}"
    loop = f"while pgrep -f {name} >/dev/null; do sleep 1; done"
    assert tools.shell(loop, timeout=20).text == "(no output)"
    assert tools.shell(f"pkill -f {name}; echo alive").text == "alive"
    assert "stages gave 1 | 0" in tools.shell(f"pgrep -f {name} | cat").text
    assert tools.shell(f"# {'ps ' * 2000}\ncat; echo $((6 * 7))").text == "42"


@pytest.mark.parametrize("background", [False, True])
def test_a_redrawn_line_keeps_its_last_frame_and_hides_no_warning(tools, workspace, background):
    script = """
import sys
for n in range(1, 4001):
    print(f"\\rcopying {n}/4000", end="", flush=True)
    if n == 2000:
        print("\\nwarning: disk is slow", file=sys.stderr)
"""
    (workspace / "copy.py").write_text(script)
    text = tools.shell("python3 copy.py", background=background).text
    if background:
        text += "\n" + tools("job", id=1, wait=30).text
        assert "warning: disk is slow" in text and text.count("copying") <= 3
    else:
        *lines, note = text.splitlines()
        assert lines == ["copying 2000/4000", "warning: disk is slow", "copying 4000/4000"]
        assert "3,998 frames" in note


def test_line_endings_are_not_taken_for_frames(host_tools):
    assert host_tools.shell(r"printf 'a\r\nb\r'; sleep 0.1; printf '\nc\r'").text == "a\nb\nc"


@pytest.mark.parametrize(
    ("command", "is_told"),
    [
        ("python3 -c 'input(\"Name: \")'", True),
        ("python3 -c 'breakpoint(); print(1)'", True),
        ("echo pass > a.py; python3 -m pdb a.py", True),
        ("read -rp 'Sure? ' answer", True),
        ("printf 'Go on? [y/N] '; read answer; echo", True),
        ("printf 'Choose one: '; until read answer; do sleep 0.1; done", True),
        ("stty -echo", True),
        ("touch a; rm -i a", True),
        ("echo 'EOFError: EOF when reading a line'", False),
        ("echo 'Usage:'; false", False),
        ("sleep 5", False),
    ],
)
def test_a_command_that_wanted_input_is_told_of_the_terminal(host_tools, command, is_told):
    result = host_tools.shell(command, timeout=0.5 if "sleep" in command else 60)
    assert ("run it with `terminal`" in result.text) == is_told, result.text


def test_output_that_a_meter_draws_over_is_kept(host_tools):
    text = host_tools.shell(r"""printf '\r1%%\r50%% {"ok": true}\r99%%\r100%%\n'""").text
    assert text.startswith('50% {"ok": true}\n100%\n')


def test_frames_that_are_left_out_can_be_read(host_tools):
    text = host_tools.shell(r"printf 'row,%s\r' $(seq 30)").text
    assert text.startswith("row,30\n") and "29 frames" in text
    saved = host_tools("read", path=text.split(" are in ")[1].rstrip(".]")).text
    assert saved.count("row,") == 29


def test_a_command_that_names_ps_has_the_usual_name(host_tools):
    assert host_tools.shell('echo "$0" # ps').text == host_tools.shell('echo "$0"').text
