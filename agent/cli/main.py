"""The `kimi-agent` command."""

import gc
import importlib
import logging
import os
import sys
from collections.abc import Iterable

import typer

from agent.cli import ui
from agent.cli.output.terminal import Terminal, lost_output, print_error
from agent.cli.root import Program
from agent.errors import AgentError
from serving.errors import ServingError

logger = logging.getLogger(__name__)

_HELP = """A sandboxed coding agent for Kimi K3.1 Pro. With no command, opens the terminal UI.

    Examples:
    kimi-agent
    kimi-agent "Explain this project"
    kimi-agent --continue
    kimi-agent run "Fix the failing test"
    kimi-agent fix --help
    """
# Each is a function of that name in the module, or else the module's group, `app`.
_COMMANDS = {
    "run": "headless.run",
    "fix": "headless.fix",
    "review": "headless.review",
    "batch": "headless.batch",
    "scene": "headless.scene",
    "pack": "pack",
    "acp": "acp",
    "undo": "undo",
    "redo": "undo",
    "diff": "undo",
    "recover": "undo",
    "trust": "manage.trust",
    "mcp": "manage.mcp",
    "demo": "headless.demo",
    "doctor": "manage.doctor",
    "login": "manage.login",
    "config": "manage.config",
    "sandbox": "manage.sandbox",
    "sessions": "sessions",
    "daemon": "manage.daemon",
    "blender": "manage.blender",
    "serve": "serve",
}


def make_app(names: Iterable[str] = _COMMANDS) -> typer.Typer:
    """Builds the program with those commands. Building them all would slow every start."""
    app = typer.Typer(
        help=_HELP,
        cls=Program,
        subcommand_metavar="[PROMPT | COMMAND [ARGS]...]",
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in names:
        module = importlib.import_module(f"agent.cli.{_COMMANDS[name]}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command()(getattr(module, name))
    app.callback(invoke_without_command=True)(ui.ui)
    return app


def main() -> None:
    # Imports make many objects and no garbage, so the default threshold only slows the start.
    gc.set_threshold(50_000)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # Closed by the caller.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    sys.excepthook = _report_fault
    if sys.argv[1:2] == ["__complete"]:
        from agent.cli.completion import complete

        return complete(typer.main.get_command(make_app()), sys.argv[2:])
    named = [word for word in sys.argv[1:2] if word in _COMMANDS]
    try:
        code = make_app(named or _COMMANDS)(prog_name="kimi-agent", standalone_mode=False)
    except (AgentError, ServingError) as error:
        _report_error(str(error), error.error_kind if isinstance(error, AgentError) else "other")
        code = error.exit_code
    except typer.TyperException as error:
        _report_usage_error(error)
        code = 2
    except typer.Abort:
        code = 130
    if lost_output:
        print_error(lost_output[0])
        code = code or 2
    if code:
        logger.info("Exiting with code %d", code, extra={"fixed_text": True})
    sys.exit(code or 0)


def _report_fault(_kind: type[BaseException], error: BaseException, _trace: object) -> None:
    """Prints a traceback, escaped, since its message can hold a model's or a file's text."""
    import traceback

    Terminal(sys.stderr).write("".join(traceback.format_exception(error)))


def _report_usage_error(error: typer.TyperException) -> None:
    if not error.format_message():  # A group with no command, whose help is on the screen.
        return
    command = getattr(getattr(error, "ctx", None), "command_path", "kimi-agent")
    message = f"{error.format_message()}\nSee `{command} --help`."
    if "No such option" in message and any(a[:1] == "-" and " " in a for a in sys.argv):
        message += " Put -- before a prompt that begins with a dash."
    elif "extra argument" in message:
        message += " Put quotes around a prompt or a command of several words."
    elif "No such command" in message and command == "kimi-agent":
        message += ' To give a task, put it in quotes after --: kimi-agent -- "Your task".'
    _report_error(message)


def _report_error(message: str, kind: str = "usage") -> None:
    if "--json" in sys.argv:
        from agent.cli.output.report import JsonReport
        from agent.protocol.events import Result
        from agent.text.escaping import well_formed

        JsonReport().finish(Result("error", error=well_formed(message), error_kind=kind))
    else:
        print_error(message)
