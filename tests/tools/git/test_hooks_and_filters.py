"""The user's hooks and filters run in the sandbox, or the user is asked."""

import pytest

from tests.harness import git, make_repository, snapshot, write_files
from tests.support.git import add_hook, add_program, answering, commit_files


@pytest.mark.usefixtures("in_each_sandbox")
@pytest.mark.parametrize("scope", ["--global", "--local"])
def test_hooks_outside_the_workspace_run_in_the_sandbox(do, repo, tmp_path, monkeypatch, scope):
    checks = tmp_path / "user/checks"
    add_program(checks / "pre-commit", '. "$(dirname "$0")/lib/common.sh"; check')
    check = 'check() { echo "checked in $(uname -n)"; ls "$(dirname "$0")"; ! grep -q bad a; }'
    write_files(checks, {"lib/common.sh": check, "token": "private"})
    monkeypatch.setenv("HOME", str(checks.parent))
    repo("config", scope, "core.hooksPath", "~/checks")
    _, _, refused, _, _ = do(
        "$echo bad > a", "add a", "commit -m Bad", "$echo 2 > a", "commit -am Ok"
    )
    assert refused.startswith("checked in sandbox\nlib\npre-commit\n[exit code 1]")
    assert repo("log", "--format=%s") == "Ok\nFirst commit"


def test_a_folder_without_hooks_is_not_copied(do, repo, tmp_path):
    add_program(tmp_path / "bin/deploy", "echo private")
    repo("config", "core.hooksPath", tmp_path / "bin")
    look = "rebase --exec 'ls $(git rev-parse --git-dir)/ $(git rev-parse --git-path hooks)' --root"
    assert "deploy" not in do(look, allow=["git(rebase *)"])[0]


def test_a_pre_push_hook_outside_the_workspace_runs(do, upstream, tmp_path, configure):
    add_program(tmp_path / "checks/pre-push", "echo Not today; exit 1")
    configure("core.hooksPath", tmp_path / "checks")
    assert "Not today" in do("push origin main:new", allow=["git(push *)"])[0]
    assert "new" not in git(upstream, "branch")


def test_a_hook_that_the_sandbox_cannot_reach_needs_the_users_word(do, repo, workspace, tmp_path):
    add_program(tmp_path / "dotfiles/check", "exit 1")
    (workspace / ".git/hooks/commit-msg").symlink_to(tmp_path / "dotfiles/check")
    before, asked, commit = snapshot(workspace), [], "commit --allow-empty -m Mine"
    (refused,) = do(commit, allow=["git(commit *)", "git(skip-hook pre-commit)"])
    assert "skip the commit-msg hook" in refused and '"git(skip-hook commit-msg)"' in refused
    assert snapshot(workspace) == before and "Not done" not in do("switch -c new")[0]
    do(commit, approver=answering("once", asked))
    do(commit, allow=["git(skip-hook commit-msg)"])
    assert len(asked) == 1 and repo("log", "--format=%s") == "Mine\nMine\nFirst commit"


def test_hooks_above_a_workspace_that_is_a_subfolder_need_the_users_word(
    do, repo, agent, workspace
):
    add_program(workspace / ".husky/pre-commit", "exit 1")
    commit_files(workspace, {"pkg/code": "1\n"})
    repo("config", "core.hooksPath", ".husky")
    agent.workspace = workspace / "pkg"
    assert "skip the pre-commit hook" in do("commit --allow-empty -m Mine")[0]


def test_no_verify_names_the_hooks_that_it_skips(do, repo, workspace):
    add_hook(workspace, "pre-commit", "exit 1")
    assert "hooks: pre-commit." in do("commit -n --allow-empty -m Mine")[0]


@pytest.mark.extended
@pytest.mark.parametrize(
    ("script", "is_explained"),
    [("absent-linter", True), ("echo '`pre-commit` not found.'; exit 1", True), ("exit 1", False)],
)
def test_a_hook_whose_program_is_missing_is_explained(do, repo, workspace, script, is_explained):
    add_hook(workspace, "pre-commit", script)
    (reply,) = do("commit --allow-empty -m Mine")
    assert "exit code 1" in reply and ("Hooks run in the sandbox" in reply) == is_explained


@pytest.fixture
def scrubbed(repo, workspace):
    commit_files(workspace, {".gitattributes": "*.cfg filter=scrub\n"})
    write_files(workspace, {"app.cfg": "password = hunter2\n"})


@pytest.mark.usefixtures("in_each_sandbox", "scrubbed")
def test_a_filter_from_the_global_settings_is_applied(do, repo, configure):
    configure("filter.scrub.clean", "sed s/hunter2/REMOVED/")
    *_, status = do("add app.cfg", "commit -m Add", "$touch app.cfg", "status -s")
    assert repo("show", "HEAD:app.cfg") == "password = REMOVED" and status == "(no output)"


def test_global_attributes_and_a_smudge_filter_hold(do, repo, workspace, tmp_path, configure):
    write_files(tmp_path, {"attributes": "a filter=my.case\n"})
    configure("core.attributesFile", tmp_path / "attributes")
    configure("filter.my.case.smudge", "cat; echo 100%% %f")
    do("$rm a", "restore a")
    assert (workspace / "a").read_text() == "1\n100% a\n"


@pytest.mark.extended
def test_the_last_of_many_global_rules_holds(do, repo, tmp_path, configure):
    for key, rule in (("excludesFile", b"private"), ("attributesFile", b"new filter=upper")):
        (tmp_path / key).write_bytes(b"some/other/file\n" * 20_000 + rule + b"\n#\xe9")
        configure(f"core.{key}", tmp_path / key)
    configure("filter.upper.clean", "tr a-z A-Z")
    do("$echo text | tee new private", "add -A")
    assert (repo("ls-files", "new", "private"), repo("show", ":new")) == ("new", "TEXT")


@pytest.mark.parametrize("key", ["core.excludesFile", "core.attributesFile"])
def test_too_many_global_rules_are_refused(do, repo, workspace, tmp_path, configure, key):
    write_files(tmp_path, {"rules": "some/other/file\n" * 70_000})
    write_files(workspace, {"new": "text"})
    configure(key, tmp_path / "rules")
    (refused,) = do("add new")
    assert "rules is larger than 1 MiB" in refused and repo("ls-files", "new") == ""


@pytest.mark.usefixtures("scrubbed")
def test_a_filter_that_cannot_run_needs_the_users_word(do, repo, workspace, tmp_path, configure):
    add_program(tmp_path / "bin/scrub", "sed s/hunter2/REMOVED/")
    configure("filter.scrub.clean", tmp_path / "bin/scrub")
    before = snapshot(workspace)
    (refused,) = do("add app.cfg")
    assert "skip the filter scrub for app.cfg" in refused and snapshot(workspace) == before
    repo("add", "app.cfg")
    assert "Not done" not in do("$touch app.cfg; echo 2 > a", "commit -m Other a")[1]
    do("add app.cfg", allow=["git(skip-filter scrub)"])
    assert "hunter2" in repo("show", ":app.cfg")


@pytest.mark.usefixtures("scrubbed")
def test_a_required_filter_that_cannot_run_is_named(do, repo, configure):
    configure("filter.scrub.process", "no-such-program")
    configure("filter.scrub.required", "true")
    assert "The filter scrub failed in the sandbox" in do("add app.cfg")[0]
    assert "app.cfg" not in repo("ls-files")


def test_credentials_in_the_global_settings_stay_outside(do, repo, workspace, configure):
    configure("url.https://user:topsecret@example.invalid/.insteadOf", "work:")
    configure("http.extraHeader", "Authorization: topsecret")
    add_hook(workspace, "pre-commit", "{ git config -l; env; } | grep -c topsecret; true")
    assert do("commit --allow-empty -m Mine")[0].startswith("0\n")


@pytest.mark.usefixtures("in_each_sandbox", "identity")
def test_a_linked_worktree_commits_stops_at_a_conflict_and_pulls(do, agent, workspace, tmp_path):
    main = tmp_path / "main"
    make_repository(main, {"a": "1\n"})
    git(tmp_path, "clone", main, "upstream")
    git(main, "remote", "add", "origin", tmp_path / "upstream")
    git(main, "worktree", "add", "-b", "work", workspace)
    add_hook(main, "pre-commit", "echo checked")
    commit_files(tmp_path / "upstream", {"a": "theirs\n"})
    _, commit, pull = do("$echo ours > a", "commit -am Ours", "pull --no-rebase origin main")
    assert commit.startswith("checked") and "merge is under way" in pull
    git(workspace, "commit", "-am", "Merged")
    assert git(workspace, "rev-parse", "HEAD^2") and git(main, "status", "-sb") == "## main\n"
