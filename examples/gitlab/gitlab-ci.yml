# Add to .gitlab-ci.yml, and set these variables in the project:
#   KIMI_AGENT_SOURCE  the git URL of kimi-agent, with @COMMIT
#   MOONSHOT_API_KEY   masked, and scoped to the environment kimi-fix
#   PUBLISH_TOKEN      a token of the Developer role with write_repository; masked, and scoped
#                      to the environment kimi-publish

stages: [fix, publish]

# Runs the model and the project's code. It has only the job token, which by default cannot push.
fix:
  stage: fix
  image: python:3.12
  environment: {name: kimi-fix, action: access}
  rules:
    - if: $CI_PIPELINE_SOURCE == "web"
  script:
    - python -m venv /tmp/kimi-agent
    - /tmp/kimi-agent/bin/pip install --quiet "git+$KIMI_AGENT_SOURCE"
    - pip install --quiet -e . pytest
    # The job's container is the only sandbox here.
    - /tmp/kimi-agent/bin/kimi-agent fix --test "pytest -q" --sandbox none --mode auto
      --max-cost 5 --timeout 1800 --out kimi-fix
  artifacts:
    when: always
    expose_as: Fix report
    paths: [kimi-fix/]

# Can write, so it has no key and runs nothing from the project.
publish:
  stage: publish
  image: python:3.12
  environment: {name: kimi-publish, action: access}
  rules:
    - if: $CI_PIPELINE_SOURCE == "web"
  needs: [fix]
  # With no checkout, an artifact cannot put a hook or a setting into the repository that is used.
  variables: {GIT_STRATEGY: none}
  script:
    - patch=$PWD/kimi-fix/fix.patch result=$PWD/kimi-fix/result.json
    - if [ ! -f "$patch" ]; then exit 0; fi
    - cd "$(mktemp -d)" && git init --quiet --bare
    - git config credential.helper '!f() { echo username=oauth2; echo "password=$PUBLISH_TOKEN"; }; f'
    - git remote add origin "$CI_SERVER_URL/$CI_PROJECT_PATH.git"
    - git fetch --quiet --depth=1 origin "$CI_COMMIT_SHA"
    - git read-tree "$CI_COMMIT_SHA"
    - git apply --cached "$patch"
    - |
      if ! git diff-index --cached --quiet "$CI_COMMIT_SHA" -- "$CI_CONFIG_PATH" .gitlab .gitmodules; then
        echo "The patch changes the pipeline or a submodule, so it is not pushed. Read it, and apply it."
        exit 1
      fi
    - about="See $CI_PIPELINE_URL for the report."
    - |
      if ! python -I -c 'import json, sys; sys.exit(bool(json.load(sys.stdin)["suspicions"]))' < "$result"; then
        about="This patch is flagged: it may only please the tests. $about"
      fi
    - commit=$(git -c user.name=kimi-agent -c user.email=kimi-agent@localhost commit-tree
      -p "$CI_COMMIT_SHA" -m "Fix the failing tests" -m "$about" "$(git write-tree)")
    - git push -o merge_request.create -o merge_request.draft
      -o "merge_request.target=$CI_COMMIT_REF_NAME" -o "merge_request.description=$about"
      origin "$commit:refs/heads/kimi-agent/fix-$CI_PIPELINE_ID"
