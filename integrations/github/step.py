"""Runs the step of the Action that its argument names."""

import sys

from kimi_action.prepare import prepare
from kimi_action.publish import publish
from kimi_action.runner import run_step
from kimi_action.work import work

if __name__ == "__main__":
    sys.exit(run_step({"prepare": prepare, "work": work, "publish": publish}[sys.argv[1]]))
