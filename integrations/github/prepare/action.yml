name: kimi-agent prepare
description: Decides whether an event asks for work, checks who asked, and posts the progress comment.

inputs:
  mention:
    description: The words that call the agent in an issue, a comment or a review.
    default: "@kimi-agent"
  label:
    description: The label that asks for a fix.
    default: kimi-fix
  allowed-bots:
    description: Bots that may ask for work, by their full names, such as renovate[bot], one a line.
  token:
    description: It reads the run's logs, and writes the comment.
    default: ${{ github.token }}
  python:
    description: A Python 3.11 or later.
    default: python3

outputs:
  kind:
    description: fix, run or review; empty if there is nothing to do.
    value: ${{ steps.prepare.outputs.kind }}
  sha:
    description: The commit to check out. It is never a fork's.
    value: ${{ steps.prepare.outputs.sha }}
  task:
    description: Where the result goes, for the publish step. Pass it as a job's output.
    value: ${{ steps.prepare.outputs.task }}
  folder:
    description: The request and the logs, for the step that runs the model.
    value: ${{ steps.prepare.outputs.folder }}
  attempt:
    description: The run's attempt, for the artifacts' names, so that those of two attempts do not mix.
    value: ${{ steps.prepare.outputs.attempt }}

runs:
  using: composite
  steps:
    - name: Prepare
      id: prepare
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        INPUT_MENTION: ${{ inputs.mention }}
        INPUT_LABEL: ${{ inputs.label }}
        INPUT_ALLOWED_BOTS: ${{ inputs.allowed-bots }}
        INPUT_TOKEN: ${{ inputs.token }}
      run: exec "$PYTHON" -BEs "$GITHUB_ACTION_PATH/../step.py" prepare
