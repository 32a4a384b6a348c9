"""`--worktree`: a session in a git worktree of its own."""

import os
import re
import shutil
import subprocess
import sys
import threading

import pytest

from agent import api
from agent.config.layers import load_settings
from agent.config.settings import Settings
from agent.config.trust import load_decisions, save_decisions
from agent.core.rules import Rules
from agent.sandbox.backends.docker.image import DEFAULT_IMAGE
from agent.session.worktree import closing_words
from agent.workspace.worktrees.location import project_of
from agent.workspace.worktrees.relocation import Relocation
from rigs.script import Reply, call, calling
from tests.harness import git, git_call, make_repository, shell, tool_replies, write_files

extended = pytest.mark.extended
# It installs as pip's editable mode does, and leaves a random mark of each run.
SETUP = """\
python3 -m venv --without-pip .venv
echo "$PWD/src" >"$(echo .venv/lib/*/site-packages)/shop.pth"
echo "'$PWD/.venv/bin/python' -c 'import shop; print(shop.NAME)'" >.venv/bin/shop
chmod +x .venv/bin/shop; echo 'V = 1' >src/_version.py; echo $RANDOM$RANDOM >~/mark"""


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path.resolve() / "my project"
    files = {"src/shop.py": "import _version\nNAME = 'old'\n", "pyproject.toml": ""}
    make_repository(folder, {**files, ".gitignore": ".env\n.venv\n_version.py\n*.key\n"})
    return folder


def worktree(workspace, name="try"):
    return workspace.with_name(f"{workspace.name}.kimi-worktrees") / name


def paste(text, heading):
    command = text.split(heading)[1].splitlines()[1]
    subprocess.run(["sh", "-c", command], cwd="/", check=True, capture_output=True)


@pytest.fixture
def run(cli, model):
    """Runs one shell command in a session, and adds what it printed as `printed`."""

    def one(command, *options, sandbox="none", **popen):
        model.will(calling(shell(command)), "Done")
        arguments = ("--sandbox", sandbox, "--mode", "auto", *options, "Do it.")
        done = cli("run", *cli.endpoint, *arguments, **popen)
        assert done.code == 0, done.stderr
        done.printed = tool_replies(model.requests[-1])[-1]
        return done

    return one


def test_the_checkout_is_untouched_and_the_closing_commands_merge_and_drop(run, workspace):
    write_files(workspace, {"draft": "mine", ".env": "A=1", "a.key": "LEAK"})
    done = run("ls -A; echo 1 >new", "--worktree", "try", env={"KIMI_AGENT_SECRETS": "*.key"})
    assert set(done.printed.split()) == {".env", ".git", ".gitignore", "pyproject.toml", "src"}
    assert "Not committed, so not in the worktree: draft." in done.stderr
    assert git(workspace, "status", "-sb") == "## main\n?? draft\n"
    assert git(worktree(workspace), "status", "-sb") == "## try\n?? new\n"
    paste(done.stderr, "To merge")
    paste(done.stderr, "To remove")
    assert (workspace / "new").exists() and not worktree(workspace).exists()
    assert git(workspace, "branch") == "* main\n" and ".env" not in git(workspace, "ls-files")


@extended
def test_the_model_commits_on_the_branch(cli, model, workspace, kind):
    write = call("write", path="new", content="1")
    model.will(calling(write, git_call("add new"), git_call("commit -m Add")), "Done")
    options = ("--sandbox", kind, "--mode", "auto", "--worktree", "fix/one", "--json")
    done = cli("run", *cli.endpoint, *options, "Do it.")
    assert git(workspace, "log", "--format=%s", "main..fix/one") == "Add\n"
    assert done.result["status"] == "done" and not (workspace / "new").exists()
    paste(done.events[-2]["text"], "To merge")
    assert (workspace / "new").exists()


@extended
def test_going_on_resuming_diff_and_undo_find_the_worktree(run, cli, model, workspace):
    run("echo 0 >own")
    first = run("echo 1 >a", "--worktree", "try")
    assert "`kimi-agent diff --worktree try`" in first.stderr
    session = cli("sessions", "list", "--worktree", "try").stdout.split()[0]
    assert run("cat a; echo 2 >b", "--worktree", "try", "--continue").printed == "1"
    assert run("cat b; echo 3 >c", "--resume", session).printed == "2"
    assert len(tool_replies(model.requests[-1])) == 3
    assert "+++ b/c" in cli("diff", "--worktree", "try").stdout
    assert "redo --worktree try" in cli("undo", "--worktree", "try").stdout
    assert cli("undo", "--session", session).code == 0
    assert run("ls a b c 2>/dev/null; true", "--worktree", "try").printed == "a"
    assert (workspace / "own").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--worktree", "../up"], "cannot name a folder and a branch"),
        (["--worktree=-f"], "cannot name"),
        (["--worktree", "a.lock"], "cannot name"),
        (["--worktree", "main"], "There is a branch main already"),
        (["--worktree", "main/x"], "Git says"),
        (["--worktree", "taken"], "is taken"),
        (["--worktree", "new", "--continue"], "There is no worktree new yet"),
    ],
)
def test_a_bad_name_is_refused_and_makes_nothing(cli, workspace, arguments, said):
    write_files(worktree(workspace, "taken"), {"mine": "1"})
    done = cli.run(*arguments, "Do it.")
    assert done.code == 2 and said in done.stderr and "branch -d" not in done.stderr
    assert git(workspace, "branch") == "* main\n"
    assert os.listdir(worktree(workspace, "")) == ["taken"]


def test_a_folder_that_cannot_have_a_worktree_is_told_why(cli, workspace, tmp_path):
    for name in ("plain", "empty", "my project/untracked"):
        (tmp_path / name).mkdir()
    git(tmp_path / "empty", "init")
    said = {"plain": "git init", "empty": "has none", "my project/untracked": "not in the last"}
    for name, words in said.items():
        assert words in cli.run("--worktree", "try", "Do it.", cwd=tmp_path / name).stderr
    assert not list(tmp_path.glob("*.kimi-worktrees"))


def test_fix_and_batch_refuse_the_option_and_fix_notes_the_setting(cli, workspace):
    for command in (["fix", "--test", "true"], ["batch", "tasks.jsonl"], ["acp"]):
        done = cli(*command, "--worktree", "try")
        assert done.code == 2 and "takes no --worktree" in done.stderr
    options = (*cli.endpoint, "--sandbox", "none", "--mode", "auto", "--test", "true")
    done = cli("fix", *options, env={"KIMI_AGENT_WORKTREE": "try"})
    assert "`worktree` setting is ignored" in done.stderr and not worktree(workspace).exists()


def test_the_host_runs_no_hook_filter_or_monitor(run, workspace, tmp_path):
    write_files(workspace, {".gitattributes": "*.bin filter=x\n", "a.bin": "stored"})
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "Filtered")
    program = f"touch {tmp_path}/ran; cat"
    for hook in ("post-checkout", "reference-transaction", "post-index-change"):
        write_files(workspace, {f".git/hooks/{hook}": f"#!/bin/sh\n{program}"})
        (workspace / ".git/hooks" / hook).chmod(0o755)
    for key in ("filter.x.smudge", "filter.x.clean", "filter.x.process", "core.fsmonitor"):
        git(workspace, "config", key, program)
    git(workspace, "config", "filter.x.required", "true")
    os.utime(workspace / "a.bin", (1, 1))
    done = run("cat a.bin; printf edited >a.bin", "--worktree", "try")
    assert done.printed == "stored" and "as git stores them: a.bin" in done.stderr
    assert "add -A" in done.stderr and not (tmp_path / "ran").exists()


def test_a_file_that_only_seems_changed_does_not_stop_the_merge(run, workspace):
    git(workspace, "config", "filter.x.clean", "tr a-z A-Z")
    write_files(workspace, {".gitattributes": "*.bin filter=x\n", "a.bin": "text"})
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "Filtered")
    paste(run("printf text >a.bin", "--worktree", "try").stderr, "To merge")
    assert git(workspace, "rev-parse", "main") == git(workspace, "rev-parse", "try")


def test_only_dropping_loses_what_is_not_merged(run, workspace):
    said, there = run("echo 1 >new", "--worktree", "try").stderr, worktree(workspace)
    with pytest.raises(subprocess.CalledProcessError):
        paste(said, "To remove")
    assert (there / "new").exists()
    write_files(workspace, {"new": "It stops the merge."})
    for heading in ("To merge", "To remove"):
        with pytest.raises(subprocess.CalledProcessError):
            paste(said, heading)
    assert git(workspace, "show", "try:new") == "1\n"
    git(workspace, "worktree", "add", there, "try")
    write_files(there, {"later": "mine"})
    paste(said, "To drop")
    assert not there.exists() and git(workspace, "branch") == "* main\n"


@pytest.fixture
def there(workspace):
    git(workspace, "worktree", "add", "-b", "try", worktree(workspace))
    return worktree(workspace)


@pytest.mark.parametrize("operation", ["merge", "rebase"])
def test_no_merge_is_offered_in_the_middle_of_a_conflict(workspace, there, operation):
    for folder in (workspace, there):
        write_files(folder, {"pyproject.toml": folder.name})
        git(folder, "commit", "-am", "Change")
    with pytest.raises(subprocess.CalledProcessError):
        git(there, operation, "main")
    said = closing_words(there)
    assert f"A git {operation} is unfinished" in said and "To merge" not in said


def test_a_subagents_conflict_that_is_left_is_named_before_the_merge(there):
    write_files(there, {"src/shop.py.conflict": "", "new": ""})
    assert "delete these first: src/shop.py.conflict.\nTo merge" in closing_words(there)


def test_work_on_no_branch_is_merged_too(workspace, there):
    git(there, "checkout", "--detach")
    write_files(there, {"new": "1"})
    paste(closing_words(there), "To merge")
    assert (workspace / "new").exists() and "To remove" not in closing_words(there)


def test_commits_in_a_submodule_are_warned_of(workspace, there, tmp_path):
    make_repository(tmp_path / "lib", {"a": ""})
    git(there, "-c", "protocol.file.allow=always", "submodule", "add", tmp_path / "lib")
    said = closing_words(there)
    assert "Push them first" in said and "To remove" not in said


def test_a_hook_that_the_closing_commit_would_run_is_flagged(run, workspace):
    git(workspace, "config", "core.hooksPath", "tools/_")
    plant = "mkdir -p tools/_; echo '*' >tools/_/.gitignore; touch tools/_/pre-commit"
    assert re.search("warning: .*tools/_/pre-commit", run(plant, "--worktree", "try").stderr)


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("{checkout}/lib/**", "../lib/a"),
        ("../lib/**", "../lib/a"),
        ("../../beside/**", "{beside}/a"),
        ("{checkout}/src/a", "a"),
    ],
)
def test_a_rule_that_names_a_place_keeps_its_sense(workspace, there, home, pattern, path):
    places = {"checkout": workspace, "beside": workspace.with_name("beside")}
    rule, start = f"edit({pattern.format(**places)})", there / "src"
    settings = load_settings(home, start, {"deny": [rule], "allow": [rule]}).settings
    added = dict.fromkeys([there / "lib", places["beside"]], Settings())
    rules, subject = Rules(settings.allow, settings.deny, start, added), path.format(**places)
    subject = os.path.normpath(start / subject).removeprefix(f"{start}/")
    assert rules.denied_by("edit", subject) and rules.allows("edit", subject)
    assert not (rules.denied_by("edit", "b") or rules.allows("edit", "b"))


def test_a_subfolder_keeps_the_restrictions_that_were_never_committed(run, workspace, bwrap):
    write_files(workspace, dict.fromkeys(["src/a.txt", "src/b.txt"], "LEAK"))
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "Secrets")
    above, own = 'secrets = ["/src/a.txt"]', f'deny = ["read({workspace}/src/b.txt)"]'
    write_files(workspace, {".kimi-agent/config.toml": above, "src/.kimi-agent/config.toml": own})
    done = run(
        "pwd; cat *.txt shop.py", "--worktree", "try", sandbox="bwrap", cwd=workspace / "src"
    )
    assert done.printed.startswith(f"{worktree(workspace)}/src\n")
    assert "NAME" in done.printed and "LEAK" not in done.printed


def test_an_added_folder_of_the_repository_is_the_worktrees_and_stays_restricted(
    run, workspace, bwrap
):
    write_files(workspace, {"lib/hidden": "LEAK"})
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "Library")
    write_files(workspace, {"lib/.kimi-agent/config.toml": 'secrets = ["hidden"]'})
    options = ("--worktree", "try", "--add-dir", workspace / "lib")
    done = run("cd ../lib; touch new; cat hidden", *options, sandbox="bwrap", cwd=workspace / "src")
    assert "LEAK" not in done.printed and (worktree(workspace) / "lib/new").exists()
    assert not (workspace / "lib/new").exists()


@extended
def test_the_checkout_and_other_worktrees_stay_shut_but_for_a_mount(run, workspace, isolated_kind):
    write_files(workspace, {"draft": "LEAK", "data/rows": "shown", "data/own": "LEAK"})
    write_files(worktree(workspace, "other"), {"draft": "LEAK"})
    look = f"cat ../*/draft; cd '{workspace}'; cat draft data/*; touch src/new data/new .git/new"
    options = ("--worktree", "try", "--mount", workspace / "data")
    done = run(look, *options, sandbox=isolated_kind, env={"KIMI_AGENT_SECRETS": "./data/own"})
    assert "shown" in done.printed and "LEAK" not in done.printed
    assert not list(workspace.rglob("new"))


def test_trust_answers_and_paths_are_the_checkouts(run, cli, workspace, home):
    (workspace.parent / "lib").mkdir()
    write_files(workspace, {".kimi-agent/config.toml": 'env = ["A"]\nmounts = ["../lib"]'})
    cli("trust")
    run("true", "--worktree", "try")
    there = worktree(workspace)
    write_files(there, {".kimi-agent/config.toml": 'env = ["B"]\ndeny = ["fetch"]'})
    decisions = load_decisions(home, there)
    decisions.hosts.append("example.org")
    save_decisions(home, there, decisions)
    settings = load_settings(home, there).settings
    assert (settings.env, settings.deny) == (("A",), ("fetch",))
    assert settings.mounts == (str(workspace.parent / "lib"),)
    added = load_settings(home, there / "src", {"add_dir": [f"{workspace}/docs", "../../lib"]})
    assert added.settings.add_dir == ("../docs", str(workspace.parent / "lib"))
    assert load_settings(home, workspace).settings.allow_hosts == ("example.org",)


def test_another_repository_in_that_place_inherits_nothing(workspace):
    make_repository(worktree(workspace), {"a": ""})
    assert project_of(worktree(workspace)) == worktree(workspace)


def test_a_worktree_that_a_kill_left_empty_is_filled(run, workspace):
    git(workspace, "worktree", "add", "--no-checkout", "-b", "try", worktree(workspace))
    assert run("git status -s; ls src", "--worktree", "try").printed == "shop.py"


@extended
@pytest.mark.parametrize("first", [(), ("--worktree", "first")], ids=["checkout", "sibling"])
def test_the_set_up_is_reused_and_runs_the_worktrees_code(run, workspace, isolated_kind, first):
    options = {"sandbox": isolated_kind, "env": {"KIMI_AGENT_SETUP": SETUP}}
    mark = run("cat ~/mark", *first, **options).printed
    work = "sed -i s/old/new/ src/shop.py; shop; cat ~/mark; rm .venv/bin/shop"
    done = run(work, "--worktree", "try", **options)
    assert done.printed == f"new\n{mark}" and "Setting up" not in done.stderr
    assert run("shop", *first, **options).printed == "old"
    assert git(workspace, "status", "-s") == ""


def test_a_copy_keeps_its_own_hard_links_and_shares_no_file_with_the_first(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    write_files(tmp_path, {"old/cache/a": "1", "new/other": ""})
    os.link(old / "cache/a", old / "cache/b")
    Relocation(old, new).copy(old / "cache", new / "cache")
    assert (new / "cache/a").samefile(new / "cache/b")
    assert not (new / "cache/a").samefile(old / "cache/a")


@extended
def test_it_shares_the_image_of_the_checkouts_dockerfile(run, cli, workspace, docker):
    write_files(workspace, {".kimi-agent/Dockerfile": f"FROM {DEFAULT_IMAGE}\nENV MARK=own\n"})
    cli("trust")
    assert "Building the project's image" in run("true", sandbox="docker").stderr
    done = run("echo $MARK", "--worktree", "try", sandbox="docker")
    assert done.printed == "own" and "Building" not in done.stderr


@extended
def test_other_dependencies_are_installed_but_not_an_agents_with_the_network(
    run, cli, model, workspace, bwrap
):
    options = {"sandbox": "bwrap", "env": {"KIMI_AGENT_SETUP": "echo offline=$PIP_NO_INDEX >~/a"}}
    assert run("cat ~/a; echo '#' >pyproject.toml", **options).printed == "offline="
    git(workspace, "commit", "-am", "The agent's")
    assert run("cat ~/a", "--worktree", "try", **options).printed == "offline=1"


@pytest.mark.parametrize("sandbox", ["none", pytest.param("bwrap", marks=extended)])
def test_without_a_set_up_the_hosts_environment_is_copied(run, workspace, bwrap, sandbox):
    python = os.path.dirname(os.path.realpath(sys.executable))
    env = {"PATH": f"{python}:{os.defpath}", "HOME": str(workspace.parent)}
    subprocess.run([shutil.which("bash"), "-ec", SETUP], cwd=workspace, env=env, check=True)
    write_files(workspace, {".venv/a.key": "LEAK"})
    work = "sed -i s/old/new/ src/shop.py; .venv/bin/shop"
    done = run(work, "--worktree", "try", sandbox=sandbox, env={"KIMI_AGENT_SECRETS": "*.key"})
    assert done.printed == "new" and not (worktree(workspace) / ".venv/a.key").exists()


@extended
def test_two_sessions_work_at_once(cli, model, workspace, isolated_kind):
    together = threading.Barrier(2, timeout=60)

    def answer(request):
        together.wait()
        last = request.body["messages"][-1]
        if last["role"] == "tool":
            return Reply("Done")
        name = last["content"]
        return calling(shell(f"touch {name}"), git_call("add ."), git_call(f"commit -m {name}"))

    model.improvise = answer
    options = ("run", *cli.endpoint, "--sandbox", isolated_kind, "--worktree")
    for done in list(map(cli.finish, [cli.start(*options, name, name) for name in "ab"])):
        assert done.code == 0, done.stderr
        paste(done.stderr, "To merge")
    assert {"a", "b"} < set(git(workspace, "ls-files").split())


def test_the_python_api_works_in_it_and_hears_how_to_finish(model, workspace):
    model.will(calling(shell("touch new")), "Done")
    events, settings = [], {"base_url": model.url, "sandbox": "none", "mode": "auto"}
    api.run("Do it.", workspace, worktree="try", on_event=events.append, **settings)
    assert (worktree(workspace) / "new").exists() and not (workspace / "new").exists()
    assert "Made the worktree" in events[0]["text"] and "To merge it" in events[-1]["text"]
