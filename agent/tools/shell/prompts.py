"""Notices that a command without a terminal wanted one, and tells the model how to give it one."""

import re
from dataclasses import replace

from agent.sandbox.sandbox import CommandOutput
from agent.tools.base import ToolContext, ToolOutput
from agent.tools.shell.output import readable

_ADVICE = "If it wanted input, run it with `terminal` and type with job's `input`."
_COMPLAINT = re.compile(
    r"(?i)EOF when reading a line|EOFError$|BdbQuit|/dev/tty\b|inappropriate ioctl for device"
    r"|not (?:a|to a|from a|an interactive) (?:tty|terminal)|terminal (?:is required|prompts dis)"
    r"|(?:requires|needs|must be (?:run in )?)\s?an? (?:interactive )?(?:tty|terminal)|no tty"
    r"|problem with the editor|raw mode is not supported|force closed the prompt",
    re.M,
)
# A program that finds no input at one of these may end as if all were well.
_QUESTION = re.compile(
    r"(?i)(?:\((?:pdb|gdb|lldb)\)|[\[(]y(?:es)?[/,]n[^\n]{0,40}[\])][?:]?|pass(?:word|phrase)"
    r"[^\n]{0,80}:|>>>) (?:\n?|Abort\w*[.!]\n)\Z"
)
_OPEN_PROMPT = re.compile(r"[?:>\])] \Z|\?\Z")
# Without a terminal, bash does not even print the prompt.
_READ_WITH_PROMPT = re.compile(r"\bread(?: -\w+)* -\w*p ")


def with_terminal_advice(
    result: ToolOutput, output: CommandOutput, context: ToolContext, command: str = ""
) -> ToolOutput:
    end = readable(output.data[-2000:])
    went_wrong = output.exit_code != 0 and (
        _COMPLAINT.search(end) or _OPEN_PROMPT.search(end) or _READ_WITH_PROMPT.search(command)
    )
    if context.has_job_tool and (went_wrong or _QUESTION.search(end)):
        return replace(result, text=f"{result.text}\n[{_ADVICE}]")
    return result
