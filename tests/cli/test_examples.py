"""Every command line that the help, the manual or a message shows is one that works."""

import ast
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from agent.cli.main import make_app
from agent.cli.options import setting_flags
from agent.config.settings import check_name, check_value
from agent.errors import UsageError
from rigs.script import Reply, call, calling
from tests.harness import git, make_repository

ROOT = Path(__file__).parents[2]
PROGRAM = typer.main.get_command(make_app())


def commands(command=PROGRAM, path=()):
    yield path, command
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, (*path, name))


def examples(command):
    return re.findall(r"(?m)^\s*(kimi-agent\b.*)$", command.help)


def invocations(line):
    """The arguments of each kimi-agent in a line of shell."""
    for inner in re.findall(r"\$\((.*?)\)", line):
        yield from invocations(inner)
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = None
    for word in [*lexer, ";"]:
        if words is not None and word in (";", "&&", "||", "|", "<", ">"):
            yield words
            words = None
        elif words is not None:
            words += [word] * (word != "…")
        elif word == "kimi-agent":
            words = []


def parse(words, whole):
    """What is not `whole` is a mention: it may leave things out, and have PLACEHOLDERS."""
    command, context = PROGRAM, None
    try:
        while command:
            name, words = context.invoked_subcommand if context else "kimi-agent", list(words)
            subcommands = getattr(command, "commands", {})
            end = next((i for i, word in enumerate(words) if word in subcommands), len(words))
            is_prompt = command is PROGRAM and words and " " in words[0]
            is_a_name = name == "mcp"  # `mcp NAME` shows that server.
            is_free_text = is_prompt or is_a_name
            if subcommands and words and not words[0].startswith("-") and end and not is_free_text:
                raise UsageError(f"No such command: {words[0]}")
            context = command.make_context(name, words[:end] or ["--"], parent=context)
            for setting, value in setting_flags(context).items():
                is_agents = not command.callback.__module__.startswith("agent.cli.serve")
                if is_agents and not str(value).isupper():
                    check_value(setting, value, "example")
            if name == "set" and not context.params["name"].isupper():
                setting, value = check_name(context.params["name"], ""), context.params["value"]
                if whole or not value.isupper():
                    check_value(setting, value, "")
            context.invoked_subcommand = words[end] if end < len(words) else None
            command, words = subcommands.get(context.invoked_subcommand), words[end + 1 :]
    except typer.Exit:  # --help
        pass
    except typer.TyperException as error:
        if whole or not re.search(r"^Missing |requires an arg|'[A-Z]+'", error.format_message()):
            raise UsageError(error.format_message()) from None


def faults(lines, whole):
    found = []
    for line in lines:
        for words in invocations(line):
            try:
                parse(words, whole)
            except UsageError as error:
                found.append(f"{line}: {error}")
    return found


def mentions(text):
    found = re.findall(r"`(kimi-agent [^`]*)`", text.replace("\n", " "))
    return [re.sub(r"[\[\]]", "", mention) for mention in found]


@pytest.mark.parametrize(
    "line",
    [
        "kimi-agent rnu",
        "kimi-agent sessions remove ID",
        "cd x && kimi-agent run --jsno Go",
        "kimi-agent run --effort most Go",
        "kimi-agent run two words",
        "kimi-agent config set efort max",
        'echo "$(kimi-agent sessions frok)"',
    ],
)
def test_a_wrong_example_is_noticed(line):
    assert faults([line], whole=False)


def test_the_manual_shows_only_real_command_lines():
    shown, mentioned = [], []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        pieces = page.read_text().split("```")
        for block in filter(lambda block: block.startswith("sh\n"), pieces[1::2]):
            lines = block.replace("\\\n", " ").splitlines()
            shown += [line for line in lines if "kimi-agent" in line]
        mentioned += mentions(" ".join(pieces[::2]))
    assert len(shown) > 20 and len(mentioned) > 20
    assert faults(shown, whole=True) + faults(mentioned, whole=False) == []


def test_messages_name_only_real_command_lines():
    mentioned = [
        mention
        for package in ("agent", "serving", "integrations")
        for source in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(source.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for mention in mentions(node.value)
    ]
    assert len(mentioned) > 20 and faults(mentioned, whole=False) == []


def test_help_shows_each_example_on_one_line_of_80_columns(capsys, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 80)
    monkeypatch.setattr("typer.rich_utils.FORCE_TERMINAL", False)
    for path, command in commands():
        make_app()([*path, "--help"], prog_name="kimi-agent", standalone_mode=False)
        lines = [line.strip() for line in capsys.readouterr().out.splitlines()]
        assert set(examples(command)) <= set(lines)
        assert faults(examples(command), whole=True) == []
        if any(each.required for each in command.params) and path != ("sessions", "delete"):
            assert examples(command), path


@pytest.fixture
def try_examples(model, workspace, forked_program, monkeypatch):
    """Runs a command's examples as they are written, but for the server's address."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PATH", str(forked_program), prepend=os.pathsep)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("KIMI_AGENT_BASE_URL", model.url)
    monkeypatch.setenv("KIMI_AGENT_SANDBOX", "none")
    monkeypatch.setenv("KIMI_AGENT_MODE", "auto")
    # A new example that names a hosted service must fail here, and not reach it.
    monkeypatch.setenv("https_proxy", model.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "")
    edit = calling(call("write", path="cart.py", content="total = 1\n"))
    test = "import cart\ndef test_reported():\n    assert cart.total\n"
    reproduce = calling(call("write", path="test_reported.py", content=test))

    def improvise(request):
        roles = [message["role"] for message in request.body["messages"]]
        if roles[-1] == "tool":
            return Reply("Done.")
        return reproduce if b"The total is 0." in request.raw and "tool" not in roles else edit

    model.improvise = improvise

    def run(name, only=slice(None)):
        lines = examples(dict(commands())[tuple(name.split())])[only]
        assert lines
        for line in lines:
            line = line.replace("http://localhost:30000/v1", model.url)
            if "--subscription" in line:
                line += f" --no-check --base-url {model.url.removesuffix('/v1')}/coding/v1"
            done = subprocess.run(
                line, shell=True, cwd=workspace, input="a-key", capture_output=True, text=True
            )
            assert done.returncode == 0, line + done.stdout + done.stderr

    return run


@pytest.mark.extended
def test_examples_of_turns_and_sessions_work(try_examples, workspace):
    make_repository(workspace, {"task.md": "Go", "cart.py": "total = 0\n"})
    try_examples("run", slice(1))
    for name in ("diff", "undo", "sessions list", "sessions export", "sessions fork", "pack"):
        try_examples(name)
    try_examples("run", slice(1, None))
    assert "+total = 1" in (workspace / "turn.patch").read_text()
    assert "tests/test_cart.py fails" in (workspace / "session.html").read_text()


def test_examples_of_settings_work(try_examples, workspace):
    (workspace / "key.txt").write_text("a-key\n")
    for name in ("login", "config set", "config get", "config unset", "serve plan"):
        try_examples(name)
    try_examples("blender install", slice(1, None))


@pytest.mark.extended
def test_examples_of_fixes_work(try_examples, workspace):
    test = "import cart\ndef test_total():\n    assert cart.total == 1\n"
    files = {"cart.py": "total = 0\n", "test_cart.py": test, "report.md": "The total is 0."}
    make_repository(workspace, files)
    try_examples("fix", slice(1, None))
    assert "+total = 1" in git(workspace, "show", "fix-cart")
    try_examples("fix", slice(1))
    assert (workspace / "cart.py").read_text() == "total = 1\n"

    make_repository(workspace / "checkouts/cart", files)
    (workspace / "tasks.jsonl").write_text(re.search("{.*}", PROGRAM.commands["batch"].help)[0])
    try_examples("batch")
    assert json.loads((workspace / "tasks.out/line-1/result.json").read_text())["status"] == "fixed"


@pytest.mark.parametrize("group", [path for path, each in commands() if each.no_args_is_help])
def test_a_group_alone_shows_its_help_and_no_empty_error(cli, group):
    finished = cli(*group)
    assert finished.code == 2 and "Commands" in finished.stdout and finished.stderr == ""


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["Fix the bug"], 'kimi-agent run "'),
        (["run", "Fix", "the", "bug"], "Put quotes"),
        (["fix", "--test", "pytest", "tests"], "Put quotes"),
    ],
)
def test_a_first_slip_gets_its_remedy(cli, arguments, remedy):
    finished = cli(*arguments)
    assert finished.code == 2 and remedy in finished.stderr
