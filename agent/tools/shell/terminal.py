"""What `shell` and `job` do with a program on a terminal, and how they describe it."""

import asyncio
from dataclasses import replace

import msgspec

from agent.sandbox.terminal.program import FLOOD_BYTES, WAIT_SECONDS, TerminalProgram
from agent.text.keystrokes import ends_with_a_key
from agent.tools.base import ToolContext, ToolOutput
from agent.tools.shell.git_advice import warning_before_choosing_hunks, with_git_advice
from agent.tools.shell.output import describe_job, describe_output

_CUT = "[… earlier output is left out; to keep all of it, redirect it to a file …]"
_PASSWORD = (
    "It asks for a password. Unless you were given it, ask the user to type it with /terminal in "
    "the UI, where you do not see it, and then call job with `wait`."
)
_NOT_ENTERED = "The program gets that line only after <Enter>."


async def start_terminal(command: str, timeout: float, context: ToolContext) -> ToolOutput:
    program = TerminalProgram(context.sandbox, command)
    try:
        await program.start(["bash", "-c", "--", command])
        await _settle(program, min(timeout, WAIT_SECONDS), context, is_patient=False)
    except asyncio.CancelledError:  # The model never learns its id.
        program.abandon()
        raise
    note = "" if program.has_ended else warning_before_choosing_hunks(command, context)
    return _describe(program, context, note)


async def use_terminal(
    program: TerminalProgram, text: str, wait: float, stop: bool, context: ToolContext
) -> ToolOutput:
    await program.look()
    note = "Nothing was typed, since it had ended." if text and program.has_ended else ""
    if text and not program.has_ended:
        await program.type(text)
    if text or wait:
        await _settle(program, wait or WAIT_SECONDS, context, is_patient=bool(wait))
    if stop:
        await program.stop()
    is_line_open = text and not ends_with_a_key(text)
    if is_line_open and program.state.by_line and program.state.is_reading:
        note = _NOT_ENTERED
    return _describe(program, context, note)


async def _settle(
    program: TerminalProgram, seconds: float, context: ToolContext, is_patient: bool
) -> None:
    def show() -> None:
        if context.show_output:
            context.show_output(program.passwords(program.screen.text()).encode()[-1500:])

    await program.settle(seconds, is_patient=is_patient, show=show)


def _describe(program: TerminalProgram, context: ToolContext, note: str = "") -> ToolOutput:
    jobs = context.sandbox.jobs
    jobs.note_report(jobs.find(program.id), program.output)
    text, is_whole = program.screen.report()
    if program.printed > FLOOD_BYTES:
        text = program.screen.text()
    if not is_whole:
        text = f"{_CUT}\n{text}"
    data = program.passwords(text).encode()
    output = msgspec.structs.replace(program.output, data=data, omitted=0)
    result = describe_output(output, context, f"job {program.id} {_status(program)}")
    result = with_git_advice(result, program.command, context)
    if note := note or (_PASSWORD if program.state.wants_password else ""):
        result = replace(result, text=f"{result.text}\n[{note}]")
    program.printed = 0
    return replace(result, is_error=result.is_error and not output.stopped)


def _status(program: TerminalProgram) -> str:
    if program.has_ended:
        return describe_job(program.output)
    if program.state.is_reading or program.state.wants_password:
        status = "is waiting for input"
    elif program.floods:
        status = "floods its terminal, and is being slowed; stop it, or use `wait`"
    else:
        status = f"{describe_job(program.output)}; `wait` returns when it ends or asks for input"
    if program.screen.emulator.is_full_screen:
        line, column = program.screen.cursor()
        status += f"; the cursor is at line {line}, column {column} of this screen"
    return status
