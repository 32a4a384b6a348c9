# Copy to .github/workflows/. Replace OWNER with the owner of the kimi-agent repository, and pin a commit.
name: Fix

on:
  workflow_dispatch:
  issues:
    types: [labeled]

permissions: {}

jobs:
  # Runs the model and the project's code, so it can only read.
  fix:
    if: github.event_name == 'workflow_dispatch' || github.event.label.name == 'kimi-fix'
    runs-on: ubuntu-latest
    timeout-minutes: 45
    permissions:
      contents: read
    outputs:
      status: ${{ steps.fix.outputs.status }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - id: fix
        uses: OWNER/kimi-agent/integrations/github@main
        with:
          test: pytest -q
          setup: auto
          api-key: ${{ secrets.MOONSHOT_API_KEY }}
          issue-from-event: ${{ github.event_name == 'issues' }}
          attempts: 2
          max-cost: 5
          timeout: 1800
      - if: always() && steps.fix.outputs.out
        uses: actions/upload-artifact@v4
        with:
          name: fix
          path: ${{ steps.fix.outputs.out }}

  # Can write, so it has no key and runs nothing from the project.
  publish:
    needs: fix
    if: needs.fix.outputs.status == 'fixed'
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          name: fix
          path: ${{ runner.temp }}/fix
      - name: Open a pull request
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: kimi-agent/fix-${{ github.run_id }}-${{ github.run_attempt }}
        run: |
          git switch --create "$BRANCH"
          git apply --index "$RUNNER_TEMP/fix/fix.patch"
          git -c user.name=kimi-agent -c user.email=kimi-agent@localhost commit --message "Fix the failing tests"
          git push origin "$BRANCH"
          gh pr create --draft --base "$GITHUB_REF_NAME" --title "Fix the failing tests" --body-file "$RUNNER_TEMP/fix/report.md"
