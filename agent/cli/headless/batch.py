"""`kimi-agent batch`."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli import options
from agent.cli.groups import takes
from agent.cli.output.terminal import Terminal, print_error, print_note, send
from agent.errors import UsageError
from agent.text.escaping import printable, well_formed
from agent.text.wording import count, shorten

if TYPE_CHECKING:
    from agent.fix.batch.runner import Finished

_OWN = ("tasks", "out", "jobs", "shard", "predictions", "json")


@takes(options.session_settings)
def batch(
    context: typer.Context,
    tasks: Annotated[Path, typer.Argument(metavar="TASKS.jsonl", help="One task a line.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default TASKS.out, beside the file.")
    ] = None,
    jobs: Annotated[int, typer.Option(metavar="N", min=1, help="Tasks at a time.")] = 2,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Only every Nth task, from the Ith.")
    ] = None,
    predictions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the patches in SWE-bench's format.")
    ] = None,
    attempts: options.Attempts = 1,
    smallest: options.Smallest = False,
    test_timeout: options.TestTimeout = 900,
    reruns: options.Reruns = None,
    trust: options.Trust = False,
    json: options.Json = False,
) -> None:
    """Run many `fix` tasks. Run it again to go on where it stopped. Limits count for each task.

    Example:
    kimi-agent batch tasks.jsonl --jobs 4 --max-cost 2

    A line of tasks.jsonl:
    {"workspace": "checkouts/cart", "test": "pytest -q"}
    """
    import msgspec
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    from agent.cli.interruption import EXIT_INTERRUPTED, run_interruptibly
    from agent.cli.output.report import json_line
    from agent.config.settings import check_value
    from agent.fix.batch.runner import BatchOutput, are_predictions, make_predictions, run_tasks
    from agent.fix.batch.tasks import in_shard, read_tasks
    from agent.storage.outputs import OutputFile
    from agent.storage.paths import Home

    options.refuse_worktree(context, "it works on copies. Leave the option out.")
    options.refuse_added_folders(context)
    for name, value in options.setting_flags(context).items():
        check_value(name, value, "batch")
    if predictions and predictions.is_dir():
        raise UsageError(f"{predictions} is a folder. Give --predictions a file.")
    home = Home.locate()
    target = predictions and OutputFile(home, "batch", predictions.resolve(), "--predictions")
    if target:
        target.check(are_predictions)
    lines = read_tasks(tasks)
    mine, folder = in_shard(lines, shard), (out or tasks.with_suffix(".out")).resolve()
    output = BatchOutput(folder, [path.resolve() for path in (tasks, predictions) if path])
    bad = [line for line in mine if line.task is None]
    for line in bad:
        print_error(line.problem)
    chosen, finished = [line.task for line in mine if line.task], []
    console = Console(stderr=True)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    bar_task = bar.add_task("", total=len(chosen))

    def done(one: "Finished") -> None:
        finished.append(one)
        bar.advance(bar_task)
        if json:
            fields = msgspec.to_builtins(one.outcome) | {"type": "task", "id": one.task.id}
            send(sys.stdout, json_line(fields))
        if not one.earlier:
            console.out(
                f"[{len(finished)}/{len(chosen)}] {one.task.id}: {one.outcome.status}",
                highlight=False,
            )

    interrupted = True
    with contextlib.suppress(KeyboardInterrupt), bar:
        run_interruptibly(
            run_tasks(home, chosen, output, _passed_on(context), jobs=jobs, done=done)
        )
        interrupted = False
    if target:
        fresh = {one.task.id for one in finished}
        rows, warnings = make_predictions([n.task for n in lines if n.task], output, fresh)
        for note in (target.write(rows), *warnings):
            print_note(note)
    finished.sort(key=lambda one: chosen.index(one.task))
    codes = [one.outcome.exit_code for one in finished] + [2] * len(bad)
    code = EXIT_INTERRUPTED if interrupted else max(codes, default=0)
    if json:
        send(sys.stdout, json_line(_totals(finished, code, [line.problem for line in bad])))
    else:
        _show_table(finished, len(chosen), len(bad), folder)
    raise typer.Exit(code)


def _passed_on(context: typer.Context) -> list[str]:
    """Returns the options that each task's `fix` gets."""
    argv = []
    for parameter in context.command.params:
        value, flag = context.params.get(parameter.name or ""), parameter.opts[0]
        if parameter.name not in _OWN and value is not None and value is not False:
            if value is True:
                argv.append(flag)
            elif isinstance(value, list | tuple):
                argv += [f"{flag}={each}" for each in value]
            else:
                argv.append(f"{flag}={value}")
    return argv


def _dollars(finished: list["Finished"]) -> float | None:
    costs = [one.outcome.cost_usd for one in finished if one.outcome.steps]
    return None if None in costs else sum(filter(None, costs))


def _totals(finished: list["Finished"], code: int, problems: list[str]) -> dict[str, object]:
    from agent.storage.usage import Usage

    outcomes = [one.outcome for one in finished]
    return {
        "type": "result",
        "status": {0: "done", 1: "not_fixed", 130: "interrupted"}.get(code, "error"),
        "session": None,
        "text": "",
        "steps": sum(outcome.steps for outcome in outcomes),
        "usage": sum((outcome.usage for outcome in outcomes), Usage()),
        "cost_usd": _dollars(finished),
        "error": well_formed("\n".join(problems)) or None,
        "tasks": {one.task.id: one.outcome.status for one in finished},
    }


def _show_table(finished: list["Finished"], total: int, bad: int, folder: Path) -> None:
    def dollars(some: list["Finished"]) -> str:
        return "unknown" if (cost := _dollars(some)) is None else f"${cost:.4f}"

    out, width = Terminal(sys.stdout, in_ci=True), max([4, *(len(one.task.id) for one in finished)])
    out.line(f"{'Task':<{width}}  {'Status':<14} {'Steps':>5} {'Seconds':>7} {'Cost':>9}", "bold")
    for one in finished:
        outcome = one.outcome
        figures = f"{outcome.steps:>5} {outcome.seconds:>7.0f} {dollars([one]):>9}"
        why = shorten(printable(outcome.error or "").partition("\n")[0], 100)
        line = f"{one.task.id:<{width}}  {outcome.status:<14} {figures}  {why}".rstrip()
        out.line(line, "red" if outcome.exit_code else "green")
    fixed = sum(one.outcome.status == "fixed" for one in finished)
    parts = [f"{fixed} of {total} fixed", f"cost {dollars(finished)}"]
    if earlier := sum(one.earlier for one in finished):
        parts.append(f"{earlier} from an earlier run")
    if bad:
        parts.append(count(bad, "bad line"))
    out.line(f"{' · '.join(parts)}\nResults: {folder}")
