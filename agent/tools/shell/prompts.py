"""Notices that a command without a terminal wanted one, and tells the model how to give it one."""

import re
from dataclasses import replace

from agent.sandbox.sandbox import CommandOutput
from agent.tools.base import ToolContext, ToolOutput
from agent.tools.shell.git_advice import warning_before_choosing_hunks
from agent.tools.shell.output import readable

_ADVICE = "If it wanted input, run it with `terminal` and type with job's `input`."
_COMPLAINT = (
    r"(?im)EOF when reading a line|EOFError$|BdbQuit|/dev/tty\b|inappropriate ioctl for device"
    r"|not (?:a|to a|from a|an interactive) (?:tty|terminal)|terminal (?:is required|prompts dis)"
    r"|(?:requires|needs|must be (?:run in )?)\s?an? (?:interactive )?(?:tty|terminal)|no tty"
    r"|problem with the editor|raw mode is not supported|force closed the prompt"
)
# A program that finds no input at one of these may end as if all were well.
_QUESTION = (
    r"(?i)(?:\((?:pdb|gdb|lldb)\)|[\[(]y(?:es)?[/,]n[^\n]{0,40}[\])][?:]?|pass(?:word|phrase)"
    r"[^\n]{0,80}:|>>>) (?:\n?|Abort\w*[.!]\n)\Z|\? \Z"
)
_OPEN_PROMPT = r"[?:>\])] \Z|\?\Z"
# Without a terminal, bash does not even print the prompt.
_READ_WITH_PROMPT = r"\bread(?: -\w+)* -\w*p "


def with_terminal_advice(
    result: ToolOutput, output: CommandOutput, context: ToolContext, command: str = ""
) -> ToolOutput:
    end = readable(output.data[-2000:]).removesuffix("Terminated\n")  # bash may add it at a kill.
    went_wrong = output.exit_code != 0 and (
        re.search(_COMPLAINT, end)
        or re.search(_OPEN_PROMPT, end)
        or re.search(_READ_WITH_PROMPT, command)
    )
    if not (context.has_job_tool and (went_wrong or re.search(_QUESTION, end))):
        return result
    advice = warning_before_choosing_hunks(command, context) or _ADVICE
    return replace(result, text=f"{result.text}\n[{advice}]")
