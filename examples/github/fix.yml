# Copy to .github/workflows/ on the default branch. Then:
# 1. Replace OWNER with the owner of the kimi-agent repository, and @main with a commit.
# 2. Add the secret MOONSHOT_API_KEY, and the label kimi-fix.
# 3. In Settings > Actions > General, switch on
#    "Allow GitHub Actions to create and approve pull requests". It is off in a new repository.
# 4. Put the name of your CI workflow in place of CI.
name: kimi-agent

on: # zizmor: ignore[dangerous-triggers] The prepare job turns away each run of a fork.
  workflow_dispatch:
  workflow_run:
    workflows: [CI]
    types: [completed]
  issues:
    types: [opened, labeled]
  issue_comment:
    types: [created]
  pull_request:
    types: [opened, ready_for_review, labeled]
  # A single comment on a line comes as a review too.
  pull_request_review:
    types: [submitted]

permissions: {}

jobs:
  # Checks who asks for what. It has no key and no checkout.
  prepare:
    name: Prepare
    # This only saves starting a runner. The step makes every check itself.
    if: >-
      (github.event_name != 'workflow_run' || github.event.workflow_run.conclusion == 'failure') &&
      (github.event_name != 'issue_comment' || contains(github.event.comment.body, '@kimi-agent'))
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      actions: read # The failed run's logs.
      contents: read
      issues: write # The progress comment.
      pull-requests: write # The same, on a pull request.
    outputs:
      kind: ${{ steps.prepare.outputs.kind }}
      sha: ${{ steps.prepare.outputs.sha }}
      task: ${{ steps.prepare.outputs.task }}
      attempt: ${{ steps.prepare.outputs.attempt }}
    steps:
      - id: prepare
        uses: OWNER/kimi-agent/integrations/github/prepare@main
      - if: steps.prepare.outputs.kind
        uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: task-${{ steps.prepare.outputs.attempt }}
          path: ${{ steps.prepare.outputs.folder }}
          retention-days: 7

  # Runs the model and the project's code, so it can only read.
  fix:
    name: Work
    needs: prepare
    if: needs.prepare.outputs.kind
    runs-on: ubuntu-latest
    timeout-minutes: 90
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          ref: ${{ needs.prepare.outputs.sha }}
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/download-artifact@634f93cb2916e3fdff6788551b99b062d0335ce0 # v5.0.0
        with:
          name: task-${{ needs.prepare.outputs.attempt }}
          path: ${{ runner.temp }}/task
      # Leave out both cache steps if you install private packages: a fork's run can read a cache.
      - id: cache
        uses: actions/cache/restore@0057852bfaa89a56745cba8c7296529d2fc39830 # v4.3.0
        with:
          path: ~/.cache/kimi-agent/environments
          key: kimi-agent-${{ runner.os }}-${{ hashFiles('**/*.lock', '**/*-lock.*', '**/go.sum', '**/requirements*.txt', '**/pyproject.toml', '**/pom.xml', '**/*.gradle*') }}
      - id: fix
        uses: OWNER/kimi-agent/integrations/github@main
        with:
          task: ${{ runner.temp }}/task
          setup: auto
          api-key: ${{ secrets.MOONSHOT_API_KEY }}
          max-cost: 5
          timeout: 1800
      # Only a fix works wholly on copies, so that the model cannot write to what is saved.
      # The cache belongs to the branch of this run, so no other branch's code may fill it.
      - if: >-
          needs.prepare.outputs.kind == 'fix' && needs.prepare.outputs.sha == github.sha &&
          steps.cache.outputs.cache-hit != 'true'
        uses: actions/cache/save@0057852bfaa89a56745cba8c7296529d2fc39830 # v4.3.0
        with:
          path: ~/.cache/kimi-agent/environments
          key: ${{ steps.cache.outputs.cache-primary-key }}
      - if: always() && steps.fix.outputs.out
        uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: result-${{ needs.prepare.outputs.attempt }}
          path: ${{ steps.fix.outputs.out }}
          overwrite: true

  # Can write, so it has no key and no checkout, and runs nothing from the project.
  publish:
    name: Publish
    needs: [prepare, fix]
    if: always() && needs.prepare.outputs.kind
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: write # The branch.
      issues: write # The progress comment.
      pull-requests: write # The pull request, or the review.
    steps:
      - uses: actions/download-artifact@634f93cb2916e3fdff6788551b99b062d0335ce0 # v5.0.0
        continue-on-error: true # The comment then says that there is no result.
        with:
          name: result-${{ needs.prepare.outputs.attempt }}
          path: ${{ runner.temp }}/result
      - uses: OWNER/kimi-agent/integrations/github/publish@main
        with:
          task: ${{ needs.prepare.outputs.task }}
          result: ${{ runner.temp }}/result
