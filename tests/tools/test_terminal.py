"""Real programs on a terminal, through `shell` and `job`."""

import asyncio
import os
import shutil

import pytest

from agent.sandbox.guest.terminal import BYTES_PER_SECOND
from agent.sandbox.terminal import program
from agent.sandbox.terminal.screen import MOST_SCROLLED_ROWS, ROWS
from tests.harness import git, make_repository, running, unique_sleep, wait_until, write_files
from tests.support.skipping import unavailable

WAITING = "[job 1 is waiting for input]"
ENDED = "[job 1 has ended with exit code 0]"
LINES = "".join(f"line {number}\n" for number in range(1, 101))


@pytest.fixture(autouse=True)
def no_way_out(monkeypatch):
    """Silence never ends a wait here, so a call returns only if the program's state is seen."""
    monkeypatch.setattr(program, "WAIT_SECONDS", 600)
    monkeypatch.setattr("agent.tools.shell.terminal.WAIT_SECONDS", 600)
    monkeypatch.setattr(program, "_ASLEEP_SECONDS", 600)


def start(tools, command, **options):
    return tools.shell(command, terminal=True, **options).text


def press(tools, keys, **options):
    return tools("job", id=1, input=keys, **options).text


def test_pdb_stops_at_a_breakpoint_and_shows_a_value(tools, workspace):
    slow = "import time\ndef double(x):\n    time.sleep(0.3)\n    return x * 2\nprint(double(21))\n"
    write_files(workspace, {"slow.py": slow})
    assert start(tools, "python3 -m pdb slow.py").endswith(f"-> import time\n(Pdb)\n{WAITING}")
    assert "Breakpoint 1 at" in press(tools, "break 4<Enter>")
    assert press(tools, "continue\n").endswith(f"-> return x * 2\n(Pdb)\n{WAITING}")
    assert press(tools, "p x + 1\n").endswith(f"(Pdb) p x + 1\n22\n(Pdb)\n{WAITING}")
    assert "KeyboardInterrupt" in press(tools, "<C-c>")
    assert press(tools, "quit\n").endswith(ENDED)
    assert "Nothing was typed, since it had ended" in press(tools, "again\n")


def two_hunks(folder):
    make_repository(folder, {"a.txt": LINES})
    changed = LINES.replace("line 5\n", "five\n").replace("line 90\n", "ninety\n")
    write_files(folder, {"a.txt": changed})


def test_git_add_p_stages_one_hunk_of_two(host_tools, workspace):
    two_hunks(workspace)
    first = start(host_tools, "git add -p")
    assert "+five" in first and "(1/2) Stage this hunk" in first and first.endswith(WAITING)
    assert "(2/2) Stage this hunk" in press(host_tools, "n\n")
    assert press(host_tools, "y\n").endswith(ENDED)
    staged = git(workspace, "diff", "--cached")
    assert "+ninety" in staged and "+five" not in staged


def test_in_a_sandbox_git_add_p_changes_a_scratch_repository_only(
    open_tools, isolated_kind, workspace
):
    two_hunks(workspace)
    tools = open_tools(isolated_kind)
    start(tools, "cp -r . /tmp/own; (cd /tmp/own; git add -p); git add -p")
    press(tools, "y\n")
    assert "(1/2) Stage this hunk" in press(tools, "q\n").splitlines()[-2]
    press(tools, "y\n")
    assert "Read-only file system" in press(tools, "q\n")
    assert "+five" in tools.shell("git -C /tmp/own diff --cached").text
    assert git(workspace, "diff", "--cached") == ""


@pytest.fixture(params=["bwrap", "none"])
def with_vim(request, open_tools):
    """These two see the machine's own programs."""
    if not shutil.which("vim"):
        unavailable("There is no vim.")
    if request.param == "bwrap":
        request.getfixturevalue("bwrap")
    return open_tools(request.param)


def test_vim_scrolls_edits_and_saves(with_vim, workspace):
    write_files(workspace, {"a.txt": LINES})
    screen = start(with_vim, "echo before; vim --clean a.txt")
    assert screen.startswith("line 1\nline 2\n") and "at line 1, column 1" in screen
    assert "at line 3, column 2" in press(with_vim, "<Down><Down><Right>")
    assert "-- INSERT --" in press(with_vim, "A 你好 <lt>Esc>")
    screen = press(with_vim, "<Esc>")
    assert "line 3 你好 <Esc>\n" in screen and "INSERT" not in screen
    assert press(with_vim, "<C-e><C-e><C-e>").startswith("line 4\nline 5\n")
    assert press(with_vim, "Goend<Esc>:wq<Enter>") == f"before\n{ENDED}"
    expected = LINES.replace("line 3\n", "line 3 你好 <Esc>\n") + "end\n"
    assert (workspace / "a.txt").read_text() == expected


def test_git_opens_an_editor_there_but_no_pager(with_vim):
    identity = "-c user.name=T -c user.email=t@example.invalid"
    commit = f"git init -q && git {identity} commit -q --allow-empty && git -p log --format=%s"
    assert "Please enter the commit message" in start(with_vim, f"cd $(mktemp -d) && {commit}")
    assert press(with_vim, "iTyped in vi<Esc>:wq\n").endswith(f"Typed in vi\n{ENDED}")


def test_the_users_own_editor_stays(open_tools):
    tools = open_tools("none", env={"EDITOR": "nano"})
    assert start(tools, "echo $EDITOR $PAGER") == f"nano cat\n{ENDED}"


@pytest.mark.parametrize(
    "wait",
    [
        "os.read(0, 1)",
        "open('/dev/tty').readline()",
        "select.select([0], [], [])",
        "p = select.poll(); p.register(0, select.POLLIN); p.poll()",
        "p = select.epoll(); [p.register(fd, select.EPOLLIN) for fd in (0, r)]; p.poll()",
    ],
)
def test_only_a_wait_for_the_terminal_counts_as_one(tools, workspace, wait):
    others = "r, w = os.pipe(); select.select([r], [], [], 0.1); time.sleep(0.1); sum(range(10**6))"
    script = f"import os, select, time\nprint('early')\n{others}\nprint('late')\n{wait}"
    write_files(workspace, {"wait.py": script})
    assert start(tools, "python3 wait.py") == f"early\nlate\n{WAITING}"


def test_a_shell_is_waiting_only_once_its_command_has_ended(tools):
    start(tools, "PS1='$ ' bash --norc")
    press(tools, "while :; do :; done &\n")
    assert press(tools, "sleep 0.3; echo $((6 * 7))\n").endswith(f"\n42\n$\n{WAITING}")


def test_silence_is_the_way_out_and_wait_outlasts_it(host_tools, workspace, monkeypatch):
    monkeypatch.setattr(program, "_ASLEEP_SECONDS", 0.05)
    os.mkfifo(workspace / "go")
    result = start(host_tools, "read < go; sleep 0.3; read -p 'Name? ' name; echo Hi $name")
    assert result.startswith("[job 1 has been running")
    (workspace / "go").write_text("\n")
    assert host_tools("job", id=1, wait=60).text == f"Name?\n{WAITING}"
    assert press(host_tools, "Ada").endswith("only after <Enter>.]")
    assert press(host_tools, "<Enter>") == f"Name? Ada\nHi Ada\n{ENDED}"


def test_a_program_that_keeps_working_is_left_running(host_tools):
    assert "has been running" in start(host_tools, "while :; do :; done", timeout=0.2)
    result = host_tools("job", id=1, input="<C-c>")
    assert result.is_error and "exit code 130" in result.text


def test_a_password_prompt_names_the_users_way_to_answer(tools):
    result = start(tools, "python3 -c 'import getpass; print(len(getpass.getpass()))'")
    assert result.startswith(f"Password:\n{WAITING}") and "/terminal" in result
    assert press(tools, "given\n") == f"Password:\n5\n{ENDED}"


def test_a_program_that_cannot_be_looked_into_is_given_a_short_silence(open_tools, bwrap):
    hidden = "import ctypes, getpass; ctypes.CDLL(None).prctl(4, 0); getpass.getpass(); input('? ')"
    tools = open_tools("bwrap")
    assert "It asks for a password" in start(tools, f'python3 -c "{hidden}"')
    assert press(tools, "given\n").startswith("Password:\n?\n[job 1 has been running")


def test_a_program_that_asks_where_the_cursor_is_gets_an_answer(host_tools):
    ask = r"stty raw -echo; printf 'ab\e[6n'; read -d R place; echo ${place#*[}"
    assert start(host_tools, ask) == f"ab1;3\n{ENDED}"


def test_lines_that_scrolled_away_are_told_once(host_tools):
    first = start(host_tools, "seq 100; read; seq 101 150; read").splitlines()
    assert first == [*map(str, range(1, 101)), WAITING]
    assert press(host_tools, "\n").split() == [*map(str, range(101, 151)), *WAITING.split()]


def test_a_long_output_keeps_its_end(host_tools):
    note, *lines, _ = start(host_tools, "seq 20000").splitlines()
    assert "left out" in note
    assert lines == [str(n) for n in range(20002 - ROWS - MOST_SCROLLED_ROWS, 20001)]


def test_a_flood_gives_one_screen_and_is_slowed(tools, workspace):
    flood = "import os\nwhile True: os.write(1, b'flood\\n' * 1000); os.write(3, b'.')"
    write_files(workspace, {"flood.py": flood})
    result = start(tools, "python3 flood.py 3> count")
    assert "floods its terminal" in result and len(result.splitlines()) <= ROWS + 2
    assert tools.shell("echo fine").text == "fine"
    assert "was stopped" in tools("job", id=1, wait=0.3, stop=True).text
    seconds = tools.sandbox.jobs.terminals[1].output.seconds
    assert 7000 * (workspace / "count").stat().st_size < BYTES_PER_SECOND * (seconds + 1)


def test_stopping_or_closing_ends_what_runs_on_it(tools):
    first, second = unique_sleep(), unique_sleep()
    start(tools, f"{first} & read")
    start(tools, f"{second} & read")
    wait_until(lambda: running(first) and running(second))
    result = tools("job", id=1, stop=True)
    assert (result.text, result.is_error) == ("[job 1 was stopped]", False)
    assert not running(first) and running(second)
    tools.close()
    assert not running(second)


def test_a_start_that_is_interrupted_leaves_nothing(host_tools):
    sleep = unique_sleep()

    async def interrupt():
        call = asyncio.create_task(host_tools.start("shell", command=sleep, terminal=True))
        await asyncio.to_thread(wait_until, lambda: running(sleep))
        call.cancel()
        await asyncio.wait([call])

    host_tools.runner.run(interrupt())
    wait_until(lambda: not running(sleep))


def test_ended_terminals_leave_no_descriptors_open(host_tools):
    if os.geteuid():
        pytest.skip("only root can list the guest's descriptors")
    count = "ls -l /proc/$PPID/fd | grep -c 'pts\\|ptmx'; true"
    assert "NUL" in start(host_tools, "echo \0")
    for _ in range(3):
        start(host_tools, "true")
    wait_until(lambda: host_tools.shell(count).text == "0")


def test_input_that_cannot_be_typed_is_refused_with_the_remedy(host_tools):
    start(host_tools, "read line; echo ${#line}")
    host_tools.shell("sleep 30", background=True)
    for job in (2, 3):
        assert "shell's `terminal`" in host_tools("job", id=job, input="y\n").text
    assert "4,000 bytes at a time" in press(host_tools, "x" * 4001)
    assert "only stands for <" in press(host_tools, "‹harness>")
    assert press(host_tools, "x" * 3999 + "\n").endswith(f"\n3999\n{ENDED}")
