# Add to .gitlab-ci.yml, and set these variables in the project:
#   KIMI_AGENT_SOURCE  the git URL of kimi-agent, with @COMMIT
#   MOONSHOT_API_KEY   masked, and scoped to the environment kimi-fix
#   PUBLISH_TOKEN      masked, with write_repository, and scoped to the environment kimi-publish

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
  script:
    - if [ ! -f kimi-fix/fix.patch ]; then exit 0; fi
    - git apply --index kimi-fix/fix.patch
    - git -c user.name=kimi-agent -c user.email=kimi-agent@localhost commit
      --message "Fix the failing tests" --message "See $CI_PIPELINE_URL for the report."
    - git push -o merge_request.create -o merge_request.draft
      -o "merge_request.target=$CI_COMMIT_REF_NAME"
      "https://oauth2:$PUBLISH_TOKEN@$CI_SERVER_HOST/$CI_PROJECT_PATH.git"
      "HEAD:refs/heads/kimi-agent/fix-$CI_PIPELINE_ID"
