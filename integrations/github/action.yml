name: kimi-agent fix
description: Fixes a failing test, and proves the fix in a fresh sandbox.

inputs:
  test:
    description: The command that must come to pass; by default the log's, or the detected one.
  task:
    description: The folder that the prepare step made. It may ask for a review or an answer instead of a fix.
  log:
    description: A file with the raw log of a failed CI job.
  target:
    description: The failures to mend, one pattern a line. The others must not get worse.
  guard:
    description: A wider suite that must not get worse.
  cross-check:
    description: true, to have a second conversation write more tests, and run them on the patch.
  api-key:
    description: The model's key.
  issue-file:
    description: A file with a bug report.
  issue-from-event:
    description: true, to take the title and body of the issue that started the workflow.
  model:
    description: By default kimi-k3.1-pro.
  base-url:
    description: Your own server.
  effort:
    description: low, high or max.
  sandbox:
    description: auto, docker, bwrap, or none inside a job container.
  image:
    description: The sandbox's Docker image.
  setup:
    description: A command that installs the dependencies, or auto to detect them.
  allow-hosts:
    description: Hosts that the tests and the model's commands may reach, one a line.
  connect:
    description: TCP services that they may reach, such as the job's service containers, as [HOST:]PORT, one a line.
  env:
    description: Names of variables that the tests and the model's commands get, one a line.
  protect:
    description: More files that a fix may not change, one pattern a line.
  unprotect:
    description: Files that are source after all, one pattern a line.
  attempts:
    description: Independent attempts.
  max-cost:
    description: Dollars, for all attempts together.
    default: "5"
  timeout:
    description: Seconds.
  allow-test-changes:
    description: true, for a test that is itself wrong.
  trust:
    description: true, to obey the checkout's own kimi-agent settings.
  apply:
    description: true, to apply the verified patch to the checkout.
  working-directory:
    description: The project's folder.
    default: .
  python:
    description: A Python 3.11 or later, for kimi-agent itself.
    default: python3

outputs:
  status:
    description: fixed, nothing_to_fix, not_fixed, error or interrupted. A task may also end as changed, answered, done or limit.
    value: ${{ steps.fix.outputs.status }}
  out:
    description: The folder with result.json, report.md and, when fixed, fix.patch.
    value: ${{ steps.fix.outputs.out }}
  patch:
    description: The path of fix.patch; empty unless fixed or changed.
    value: ${{ steps.fix.outputs.patch }}
  unverified-patch:
    description: The path of unverified.patch, if a patch was made but not verified.
    value: ${{ steps.fix.outputs.unverified-patch }}
  cost-usd:
    description: Empty if the price is unknown.
    value: ${{ steps.fix.outputs.cost-usd }}

runs:
  using: composite
  steps:
    - name: Install kimi-agent
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
      run: |
        source=$GITHUB_ACTION_PATH/../..
        "$PYTHON" -I -m venv "$RUNNER_TEMP/kimi-agent-venv"
        "$RUNNER_TEMP/kimi-agent-venv/bin/pip" install --quiet --constraint "$source/constraints.txt" "$source"
    - name: Fix
      id: fix
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      # Inputs travel as variables, and are never part of a script.
      env:
        KIMI_AGENT_API_KEY: ${{ inputs.api-key }}
        INPUT_TEST: ${{ inputs.test }}
        INPUT_TASK: ${{ inputs.task }}
        INPUT_LOG: ${{ inputs.log }}
        INPUT_TARGET: ${{ inputs.target }}
        INPUT_GUARD: ${{ inputs.guard }}
        INPUT_CROSS_CHECK: ${{ inputs.cross-check }}
        INPUT_ISSUE: ${{ inputs.issue-file }}
        INPUT_ISSUE_FROM_EVENT: ${{ inputs.issue-from-event }}
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_BASE_URL: ${{ inputs.base-url }}
        INPUT_EFFORT: ${{ inputs.effort }}
        INPUT_SANDBOX: ${{ inputs.sandbox }}
        INPUT_IMAGE: ${{ inputs.image }}
        INPUT_SETUP: ${{ inputs.setup }}
        INPUT_ALLOW_HOSTS: ${{ inputs.allow-hosts }}
        INPUT_CONNECT: ${{ inputs.connect }}
        INPUT_ENV: ${{ inputs.env }}
        INPUT_PROTECT: ${{ inputs.protect }}
        INPUT_UNPROTECT: ${{ inputs.unprotect }}
        INPUT_ATTEMPTS: ${{ inputs.attempts }}
        INPUT_MAX_COST: ${{ inputs.max-cost }}
        INPUT_TIMEOUT: ${{ inputs.timeout }}
        INPUT_ALLOW_TEST_CHANGES: ${{ inputs.allow-test-changes }}
        INPUT_TRUST: ${{ inputs.trust }}
        INPUT_APPLY: ${{ inputs.apply }}
      run: exec "$RUNNER_TEMP/kimi-agent-venv/bin/python" -BEs "$GITHUB_ACTION_PATH/step.py" work
