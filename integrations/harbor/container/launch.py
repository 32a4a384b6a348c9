"""Runs kimi-agent in a task's container: launch.py PRIVATE,VARIABLES ARGUMENT..."""

import os
import re
import sys

from agent.cli.main import main

# The launching shell's own, and those that would make a command wait for a person.
_NOT_PASSED = re.compile(r"KIMI_AGENT_.*|_|(OLD)?PWD|SHLVL|TERM|VISUAL|(GIT_)?(PAGER|EDITOR)")


def image_variables(private: list[str]) -> list[str]:
    names = (name for name in os.environ if name.isascii() and name.isidentifier())
    return [name for name in names if name not in private and not _NOT_PASSED.fullmatch(name)]


if __name__ == "__main__":
    if os.getcwd() == "/":  # An image with no WORKDIR. kimi-agent refuses / as a workspace.
        os.chdir("/tmp")
    passed = image_variables(private=sys.argv.pop(1).split(","))
    sys.argv += [f"--env={name}" for name in passed]
    os.environ["KIMI_AGENT_KEEP_PROCESSES"] = "true"  # The verifier may need a server.
    main()
