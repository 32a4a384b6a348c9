"""Secrets and deny rules hold wherever the files lie and wherever the agent starts."""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.config.layers import load_settings
from agent.core.rules import Rules
from agent.errors import SandboxError
from agent.protocol.events import Notice
from agent.sandbox.backends.bubblewrap import BubblewrapBackend
from agent.sandbox.backends.docker.backend import DockerBackend
from agent.sandbox.spec import Storage
from agent.workspace.checkpoints.entries import FileChange, TreeEntry
from agent.workspace.checkpoints.flags import flag
from agent.workspace.ignore.patterns import restricts, seen_from
from rigs.script import call, calling
from tests.harness import git, make_repository, shell, tool_replies, write_files
from tests.support.skipping import unavailable

SETTINGS = ".kimi-agent/config.toml"
SECRET = "dummy-secret"


def guard(tools):
    tools.runner.run(tools.sandbox.guard_new_paths())


def test_secrets_are_hidden_in_skipped_linked_and_mounted_folders(
    agent, model, workspace, kind, tmp_path
):
    inside = [".terraform/terraform.tfstate", "node_modules/a/b/id.pem", ".venv/id.pem"]
    inside += ["cache/deep/id.pem", "keys/k", "real/token", "stored/k"]
    outside = [tmp_path / name for name in ("data/a/id.pem", "data/whole", "one.pem")]
    public = [".venv/lib/site-packages/certifi/cacert.pem", tmp_path / "data/open"]
    write_files(workspace, dict.fromkeys([*inside, *outside], SECRET))
    write_files(workspace, dict.fromkeys([*public, "cache/CACHEDIR.TAG"], "public "))
    (workspace / "conf").symlink_to("real")
    (workspace / "vault").symlink_to("stored")
    calls = [call("read", path=path) for path in inside] + [call("search", pattern="dummy")]
    if kind != "none":
        calls += [
            shell("touch node_modules/new node_modules/a/new; mv node_modules/a node_modules/z"),
            shell(f"cat {' '.join(map(str, [*public, *inside, *outside]))}; grep -r dummy ."),
        ]
    model.will(calling(*calls), "Done")
    secrets = ["*.tfstate", "*.pem", "keys/", "conf/token", "vault/", str(outside[1])]
    agent.run(sandbox=kind, secrets=secrets, mounts=[str(tmp_path / "data"), str(outside[2])])
    replies = tool_replies(model.requests[-1])
    assert all("is secret" in reply for reply in replies[: len(inside)])
    assert kind == "none" or replies[-1].startswith("public public ")
    assert SECRET.encode() not in model.requests[-1].raw
    assert os.listdir(workspace / "node_modules") == ["a"]
    assert os.listdir(workspace / "node_modules/a") == ["b"]


def test_a_copy_hides_the_secrets_in_the_hosts_dependencies(
    open_tools, isolated_kind, workspace, tmp_path
):
    write_files(workspace, {"node_modules/a/id.pem": SECRET, "node_modules/a/open": "public"})
    copy = tmp_path / "copy"
    copy.mkdir()
    tools = open_tools(isolated_kind, copy=copy, secrets=("*.pem",))
    seen = tools.shell("cat node_modules/a/*").text
    assert "public" in seen and SECRET not in seen
    assert list(copy.rglob("*")) == [copy / "node_modules"]


def test_the_hosts_secrets_leave_no_trace_in_the_sandboxs_own_dependencies(
    open_tools, bwrap, workspace, tmp_path
):
    write_files(workspace, {"node_modules/a/id.pem": SECRET})
    write_files(tmp_path / "own", {"passwd": "", "group": ""})
    storage = Storage(*[tmp_path / "own"] * 6)
    tools = open_tools("bwrap", storage=storage, secrets=("*.pem",))
    assert tools.shell("mkdir node_modules/a && ls -R node_modules/a").text == "node_modules/a:"


def test_a_secret_stays_hidden_when_it_is_made_again_or_moved_in(
    open_tools, isolated_kind, workspace, tmp_path
):
    write_files(workspace, {".env": SECRET, "a/open": ""})
    tools = open_tools(isolated_kind, secrets=(".env",))
    tools.shell("touch /tmp/same-start a/other; mkdir b")
    guard(tools)
    assert not tools.shell("ls /tmp/same-start").is_error
    (workspace / ".env").unlink()  # The new file may well get the same inode.
    write_files(workspace, {".env": SECRET})
    guard(tools)
    assert SECRET not in tools.shell("cat .env").text
    write_files(tmp_path, {"moved/deep/.env": SECRET})
    (tmp_path / "moved").rename(workspace / "a/moved")
    guard(tools)
    assert SECRET not in tools.shell("cat a/moved/deep/.env").text
    assert tools.shell("mv a c").is_error


def test_a_sandbox_whose_mounts_have_no_effect_does_not_start(
    open_tools, isolated_kind, workspace, monkeypatch
):
    backend = BubblewrapBackend if isolated_kind == "bwrap" else DockerBackend
    launch = backend.launch

    def without_hiding(self, arguments, spec, mounts):
        return launch(self, arguments, spec, [m for m in mounts if m.access != "hidden"])

    monkeypatch.setattr(backend, "launch", without_hiding)
    tools = open_tools(isolated_kind, secrets=("keys/",))
    write_files(workspace, {"keys/k": SECRET})
    with pytest.raises(SandboxError, match=r"cannot keep .*/keys hidden"):
        guard(tools)


def test_restrictions_behind_a_link_stop_the_start(open_tools, bwrap, workspace):
    write_files(workspace, {"settings/config.toml": ""})
    tools = open_tools("bwrap")
    (workspace / ".kimi-agent").symlink_to("settings")
    tools.sandbox.spec = replace(tools.sandbox.spec, fixed_settings=True)
    with pytest.raises(SandboxError, match="is a link"):
        guard(tools)


def test_the_roots_restrictions_hold_in_a_subfolder(agent, model, workspace, kind):
    make_repository(workspace, {"app/web/open": "public"})
    secrets = dict.fromkeys(["app/web/.env", "app/web/keys/k", "app/web/b", "AGENTS.md"], SECRET)
    root = 'secrets = [".env", "app/*/keys/", "/open", "/AGENTS.md"]\ndeny = ["shell(touch *)"]\n'
    middle = 'deny = ["read(./web/b)", "edit(web/*.lock)"]'
    settings = {SETTINGS: f'{root}network = "full"', f"app/{SETTINGS}": middle}
    write_files(workspace, secrets | settings)
    agent.workspace = workspace / "app/web"
    calls = [call("read", path=path) for path in ("open", ".env", "keys/k", "b")]
    calls += [shell("touch x"), call("write", path="a.lock", content="")]
    model.will(calling(*calls, *[shell("grep -r dummy .")] * (kind != "none")), "Done")
    turn = agent.run(sandbox=kind)
    replies = tool_replies(model.requests[-1])
    assert "public" in replies[0] and SECRET.encode() not in model.requests[-1].raw
    assert all(reply.startswith("Denied by the user's rule") for reply in replies[4:6])
    assert any("ignored: network" in notice.text for notice in turn.of(Notice))


def test_neither_an_inner_repository_nor_trust_lifts_the_roots_restrictions(home, workspace):
    make_repository(workspace, {SETTINGS: 'mode = "ask"\nmax_steps = 5\nallow = ["shell"]'})
    make_repository(workspace / "lib", {SETTINGS: 'mode = "auto"\nmax_steps = 9'})
    settings = load_settings(home, workspace / "lib", trust=True).settings
    assert (settings.mode, settings.max_steps, settings.allow) == ("ask", 5, ())


NAMES = st.lists(st.sampled_from("ab"), min_size=1, max_size=3)


@given(
    st.lists(st.sampled_from(["a", "b", "*", "**", "[ab]"]), min_size=1, max_size=4),
    st.sampled_from(["", "/"]),
    st.sampled_from(["", "/"]),
    NAMES,
    NAMES,
)
def test_a_pattern_means_the_same_files_from_a_subfolder(segments, start, end, subfolder, path):
    pattern, root = start + "/".join(segments) + end * (segments[-1] != "**"), Path("/project")
    moved = tuple(seen_from(root.joinpath(*subfolder), root, pattern))
    assert restricts(moved, "/".join(path)) == restricts((pattern,), "/".join(subfolder + path))


@pytest.mark.parametrize("below", ["", "users/me"])
def test_the_home_folder_is_refused_even_with_trust(cli, model, workspace, below):
    write_files(workspace / below, {".ssh/id": SECRET})
    finished = cli.run("Go", "--trust", env={"HOME": str(workspace / below)})
    assert finished.code == 2 and "in a project's folder" in finished.stderr
    assert model.requests == []


@pytest.mark.parametrize(
    ("rule", "tool", "subject", "arguments", "denied"),
    [
        ("edit(*.lock)", "write", "X.LOCK", {}, True),
        ("edit(caf\u00e9/)", "write", "cafe\u0301/a", {}, True),
        ("edit([!a-z]*)", "write", "Upper", {}, True),
        ("edit(src/*)", "write", "src/a/b", {}, True),
        ("edit(*.lock)", "write", "target", {"path": "a/../link.lock"}, True),
        ("edit(link)", "write", "folder/a", {}, True),
        ("search(folder/)", "search", "folder", {}, True),
        ("search(folder/)", "search", ".", {}, False),
        ("edit(*.glb)", "blender_file", "a.glb", {"action": "export"}, True),
        ("edit(*.glb)", "blender_file", "a.glb", {"action": "open"}, False),
        ("blender_file(export *)", "blender_file", "a.glb", {"action": "export"}, True),
        ("godot(run *)", "godot", ".", {"action": "run"}, True),
        ("godot(run *)", "godot", ".", {"action": "check"}, False),
        ("fetch(https://a.invalid/x/*)", "fetch", " HTTPS://u@A.invalid:443/y/../%78/1", {}, True),
        ("fetch(a.invalid)", "fetch", "https://a.invalid/x", {}, True),
        ("fetch(a.invalid)", "fetch", "https://b.invalid/a.invalid", {}, False),
    ],
)
def test_a_deny_rule_holds_however_the_call_names_its_subject(
    workspace, rule, tool, subject, arguments, denied
):
    (workspace / "folder").mkdir()
    (workspace / "link").symlink_to("folder")
    rules = Rules(deny=[rule], workspace=workspace)
    assert bool(rules.denied_by(tool, subject, json.dumps(arguments))) == denied


def test_a_redirect_does_not_get_round_a_deny_rule(agent, model, server, site):
    write_files(site, {"docs/index.html": SECRET})
    model.will(calling(call("fetch", url=f"{server.url}/docs")), "Done")
    agent.run(allow_hosts=[server.host], deny=["fetch(*/docs/*)"])
    assert "rule fetch(*/docs/*)" in tool_replies(model.requests[-1])[0]
    assert len(server.seen) == 1


def test_what_a_search_rule_denies_is_not_searchable(open_tools, workspace):
    write_files(workspace, {"keys/k": ""})
    sandbox = open_tools("none", secrets=("keys/",), unsearchable=("notes/",)).sandbox
    assert sandbox.searchable(["a", "keys/k", "x/notes/b"]) == ["a"]


@pytest.fixture
def caseless(tmp_path):
    """A real disk that ignores case. As under Docker Desktop, it is served through FUSE."""
    if os.getuid() != 0 or not os.path.exists("/dev/fuse"):
        pytest.skip("needs root and FUSE")
    if not shutil.which("lowntfs-3g"):
        unavailable("There is no ntfs-3g.")
    image, disk = tmp_path / "image", tmp_path.resolve() / "disk"
    disk.mkdir()
    image.write_bytes(bytes(2**22))
    subprocess.run(["mkntfs", "-FQq", image], check=True, capture_output=True)
    subprocess.run(["lowntfs-3g", "-o", "ignore_case", image, disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_another_case_gets_round_nothing(agent, model, caseless, kind):
    agent.workspace = project = caseless / "project"
    make_repository(project, {"a.lock": "1"})
    write_files(project, dict.fromkeys([".env", "app/keys/k"], SECRET))
    calls = [call("read", path=path) for path in (".ENV", "APP/Keys/k")]
    calls += [call("write", path=path, content="2") for path in (".GIT/hooks/x", "A.LOCK")]
    if kind != "none":
        calls.append(shell("cat A.LOCK .ENV .eNv APP/KEYS/K; touch .GIT/hooks/x .gIt/hooks/x"))
    model.will(calling(*calls), "Done")
    agent.run(sandbox=kind, secrets=[".env", "Keys/"], deny=["edit(*.lock)"])
    assert kind == "none" or tool_replies(model.requests[-1])[-1].startswith("1")
    assert SECRET.encode() not in model.requests[-1].raw
    assert (project / "a.lock").read_text() == "1" and not (project / ".git/hooks/x").exists()


def test_a_secret_that_another_case_would_reach_stops_the_start(
    cli, model, caseless, isolated_kind
):
    write_files(caseless, {"credentials.json": SECRET, SETTINGS: 'secrets = ["*.json"]'})
    model.will(calling(shell("cat CREDENTIALS.json")), "Done")
    finished = cli("run", "Go", *cli.endpoint, "--sandbox", isolated_kind, cwd=caseless)
    assert finished.code == SandboxError.exit_code
    assert "credentials.json hidden: this disk ignores case" in " ".join(finished.stderr.split())


def test_all_that_git_obeys_is_read_only(open_tools, isolated_kind, workspace):
    obeyed = {"etc/shared": "[include]\npath = further", "etc/further": "", "if": ""}
    obeyed |= {"tools/hooks/pre-push": "", "lib/scripts/check": ""}
    make_repository(workspace, {"a": ""})
    make_repository(workspace / "lib", {"a": ""})
    write_files(workspace, obeyed)
    git(workspace, "clone", "--bare", ".", "old/backup.git")
    git(workspace, "config", "include.path", "../etc/shared")
    git(workspace, "config", "includeIf.onbranch:other.path", workspace / "if")
    shutil.rmtree(workspace / ".git/hooks")
    (workspace / ".git/hooks").symlink_to("../tools/hooks")
    (workspace / "lib/.git/hooks/pre-commit").symlink_to("../../scripts/check")
    (workspace / "lib/.git/config").rename(workspace / "lib/settings")
    (workspace / "lib/.git/config").symlink_to("../settings")
    tools = open_tools(isolated_kind)
    for path in [*obeyed, "tools/hooks/new", "old/backup.git/config", "lib/settings"]:
        assert "Read-only file system" in tools.shell(f"echo x >> {path}").text, path
    for folder in ("etc", "tools", "old"):
        assert tools.shell(f"mv {folder} moved").is_error, folder
    assert not tools.shell("touch etc/new tools/new old/new && git init new").is_error
    guard(tools)
    assert "Read-only file system" in tools.shell("touch new/.git/hooks/x").text


def test_what_git_would_obey_and_cannot_be_read_only_is_flagged(workspace):
    make_repository(workspace, {"a": ""})
    make_repository(workspace / "lib", {"a": ""})
    git(workspace, "config", "include.path", "../not-yet")
    git(workspace, "config", "core.hooksPath", "tools/checks")
    git(workspace / "lib", "config", "core.hooksPath", "checks")
    obeyed = {"not-yet", "tools/checks/pre-rebase", "lib/checks/post-rewrite"}
    paths = [*obeyed, "tools/other", "checks/pre-rebase"]
    changes = {path.encode(): FileChange(None, TreeEntry("file")) for path in paths}
    assert set(flag(changes, workspace)) == obeyed


@pytest.mark.xdist_group("large workspace")
@pytest.mark.extended
def test_a_repository_is_guarded_however_many_folders_come_first(
    open_tools, isolated_kind, large_workspace
):
    tools = open_tools(isolated_kind, large_workspace)
    assert tools.shell("rm -rf work").is_error
    assert "First commit" in git(large_workspace / "work/clients/lib", "log")


@pytest.fixture(scope="module")
def large_workspace(tmp_path_factory):
    root = tmp_path_factory.mktemp("large").resolve()
    make_repository(root / "work/clients/lib", {"a": ""})
    (root / "data").mkdir()
    for number in range(21_000):
        (root / f"data/{number}").mkdir()
    yield root
    shutil.rmtree(root)


def test_rules_bind_a_wider_search_a_links_name_and_an_action(agent, model, workspace):
    write_files(workspace, {"notes/a": SECRET, "target": "dummy"})
    (workspace / "a.lock").symlink_to("target")
    calls = [call("search", pattern="dummy"), call("write", path="a.lock", content="")]
    model.will(calling(*calls, call("godot", action="run")), "Done")
    agent.run(tools=["godot"], deny=["search(notes/)", "edit(*.lock)", "godot(run *)"])
    found, *denied = tool_replies(model.requests[-1])
    assert found == "target:1:dummy"
    assert all(reply.startswith("Denied by the user's rule") for reply in denied)


@pytest.mark.extended
def test_a_hook_under_hooks_path_is_flagged_when_the_turn_ends(agent, model, workspace):
    make_repository(workspace, {"checks/pre-rebase": ""})
    git(workspace, "config", "core.hooksPath", "checks")
    model.will(calling(shell("echo true > checks/pre-rebase")), "Done")
    assert list(agent.run().events[-1].flagged) == ["checks/pre-rebase"]
