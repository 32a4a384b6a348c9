name: kimi-agent publish
description: Pushes the patch, opens the pull request or posts the review, and ends the progress comment.

inputs:
  task:
    description: The prepare step's output of that name.
    required: true
  result:
    description: The folder with what the model's job left. It may be missing.
    required: true
  token:
    description: It pushes and posts. With a GitHub App's token, the new commit starts your CI.
    default: ${{ github.token }}
  python:
    description: A Python 3.11 or later.
    default: python3

outputs:
  commit:
    description: The commit that was pushed, if any.
    value: ${{ steps.publish.outputs.commit }}
  branch:
    description: Its branch.
    value: ${{ steps.publish.outputs.branch }}
  pull-request:
    description: The number of the pull request that was opened, if any.
    value: ${{ steps.publish.outputs.pull-request }}

runs:
  using: composite
  steps:
    - name: Publish
      id: publish
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        INPUT_TASK: ${{ inputs.task }}
        INPUT_RESULT: ${{ inputs.result }}
        INPUT_TOKEN: ${{ inputs.token }}
      run: exec "$PYTHON" -BEs "$GITHUB_ACTION_PATH/../step.py" publish
