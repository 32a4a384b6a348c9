"""Runs kimi-agent in a task's container: launch.py PRIVATE,VARIABLES ARGUMENT..."""

import os
import re
import subprocess
import sys
from unittest import mock

from agent.cli.main import main
from agent.sandbox import host
from agent.sandbox.process_pipe import ProcessPipe

# The launching shell's own, and those that would make a command wait for a person.
_NOT_PASSED = re.compile(r"KIMI_AGENT_.*|_|(OLD)?PWD|SHLVL|TERM|VISUAL|(GIT_)?(PAGER|EDITOR)")


class LastingPipe(ProcessPipe):
    """Leaves servers up for the verifier.

    The helper ends every process when its stdin closes, so another process holds that open.
    Killing the helper instead would break the pipe that the servers log to.
    """

    def close(self) -> None:
        subprocess.Popen(
            ["cat"],
            stdin=self._output if not self._output.closed else subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[self._input.fileno()],
            cwd="/",
            env={"PATH": os.defpath},
            start_new_session=True,
        )


def image_variables(private: list[str]) -> list[str]:
    names = (name for name in os.environ if name.isascii() and name.isidentifier())
    return [name for name in names if name not in private and not _NOT_PASSED.fullmatch(name)]


if __name__ == "__main__":
    if os.getcwd() == "/":  # An image with no WORKDIR. kimi-agent refuses / as a workspace.
        os.chdir("/tmp")
    passed = image_variables(private=sys.argv.pop(1).split(","))
    sys.argv += [f"--env={name}" for name in passed]
    with mock.patch.object(host, "ProcessPipe", LastingPipe):
        main()
