"""The trials of each row of docs/limits.md. A test checks that no row is without one."""

from bench.limits import (
    action,
    browser,
    documents,
    fixing,
    fleet,
    front_ends,
    git,
    goals,
    inputs,
    mcp,
    model,
    sandbox,
    tools,
    workspace,
)
from bench.limits.place import Rows

TRIALS: Rows = {
    **model.TRIALS,
    **inputs.TRIALS,
    **tools.TRIALS,
    **documents.TRIALS,
    **browser.TRIALS,
    **git.TRIALS,
    **sandbox.TRIALS,
    **workspace.TRIALS,
    **mcp.TRIALS,
    **fixing.TRIALS,
    **action.TRIALS,
    **goals.TRIALS,
    **front_ends.TRIALS,
    **fleet.TRIALS,
}
