import os
import shutil

import pytest

from agent.cli.manage.pruning import prune_folders
from agent.errors import SandboxError, UsageError
from agent.protocol.events import Notice
from agent.sandbox.backends.docker.image import DEFAULT_IMAGE
from agent.sandbox.backends.docker.provision import PROJECT_REPOSITORY
from agent.storage.paths import folder_key
from rigs.script import calling
from tests.harness import make_repository, shell, snapshot, tool_replies, write_files
from tests.support.servers import publish_wheel

pytestmark = pytest.mark.usefixtures("user_home")


def test_set_up_installs_once_per_lock_file_and_spares_the_hosts_venv(account, server, site):
    workspace = account.workspace
    publish_wheel(site, "tinypkg", "1.0")
    publish_wheel(site, "tinypkg", "2.0")
    write_files(workspace, {"requirements.txt": "tinypkg==1.0", ".venv/pyvenv.cfg": "the host's"})
    hosts_venv = snapshot(workspace / ".venv")
    setup = (
        "echo key=$GIVEN; python3 -m venv --without-pip .venv; "
        f"pip install -q -i {server.url}/simple -r requirements.txt -t .venv/lib/*/site-packages"
    )
    options = ["--setup", setup, "--allow-host", server.host, "--env", "GIVEN"]

    def start():
        server.seen.clear()
        calls = shell("python -m tinypkg; echo $GIVEN")
        finished = account.turn(calls, options=options, env={"GIVEN": "dummy-secret"})
        return account.replies[0], "key=\n" in finished.stderr, bool(server.seen)

    assert start() == ("tinypkg 1.0\ndummy-secret", True, True)
    assert start() == ("tinypkg 1.0\ndummy-secret", False, False)
    write_files(workspace, {"requirements.txt": "tinypkg==2.0"})
    assert start() == ("tinypkg 2.0\ndummy-secret", True, True)
    assert snapshot(workspace / ".venv") == hosts_venv


def test_set_up_is_cached_in_every_sandbox_and_leaves_no_build_artefacts(reply, kind, workspace):
    write_files(workspace, {"web/package.json": "{}"})
    setup = "echo ran >> runs; touch package-lock.json; mkdir -p web/node_modules/a"
    for _ in range(2):
        assert reply("ls web/node_modules", sandbox=kind, setup=setup) == "a"
    assert (workspace / "runs").read_text() == "ran\n"
    assert (workspace / "web/node_modules").exists() == (kind == "none")


def test_whatever_environment_set_up_makes_is_kept_out_of_the_workspace(
    reply, isolated_kind, workspace
):
    setup = "python3 -m venv --without-pip env; touch env/installed"
    for _ in range(2):
        assert reply("ls env/installed", sandbox=isolated_kind, setup=setup) == "env/installed"
        assert os.listdir(workspace) == []


def test_a_plain_pip_install_lasts(account, server, site):
    publish_wheel(site, "tinypkg", "1.0")
    options = [
        "--setup",
        f"pip install -i {server.url}/simple tinypkg",
        "--allow-host",
        server.host,
    ]
    account.turn(shell("python3 -m tinypkg"), options=options)
    assert account.replies == ["tinypkg 1.0"]


def test_emptied_dependencies_are_installed_again(reply, docker, workspace):
    write_files(workspace, {"package.json": "{}"})
    options = {"sandbox": "docker", "setup": "touch node_modules/a"}
    reply("rm node_modules/a", **options)
    assert reply("ls node_modules", **options) == "a"


def test_package_caches_outlive_a_new_set_up(reply, isolated_kind):
    reply("touch $XDG_CACHE_HOME/kept ~/lost", sandbox=isolated_kind, setup="true")
    assert reply("ls $XDG_CACHE_HOME; ls ~", sandbox=isolated_kind, setup="true; true") == "kept"


def test_failed_set_up_shows_its_output_stops_the_run_and_is_not_cached(agent, model, docker):
    for _ in range(2):
        with pytest.raises(SandboxError, match=r"exited with 3:\nbroken\nCorrect --setup"):
            agent.run(sandbox="docker", setup="echo broken; exit 3")
    assert model.requests == []


@pytest.mark.parametrize("setup", [None, "true"])
def test_the_hosts_dependency_folders_cannot_be_damaged(reply, isolated_kind, workspace, setup):
    folders = [".venv", "node_modules", "a/b/node_modules", "tools/env"]
    write_files(workspace, {f"{folder}/pyvenv.cfg": "the host's" for folder in folders})
    before = snapshot(workspace)
    damage = "; ".join(f"rm -rf {folder}; echo x > {folder}/pyvenv.cfg" for folder in folders)
    reply(damage, sandbox=isolated_kind, setup=setup)
    assert snapshot(workspace) == before


def test_extra_mounts_are_read_only_and_hide_our_own_files(reply, isolated_kind, tmp_path, home):
    write_files(tmp_path, {"data/file": "shared", "home/credentials.bak": "dummy-secret"})
    command = f"cat {tmp_path}/data/file {home.config}/*; echo x > {tmp_path}/data/file"
    text = reply(command, sandbox=isolated_kind, mounts=[str(tmp_path)])
    assert text.startswith("shared") and "Read-only" in text and "dummy-secret" not in text


@pytest.mark.parametrize("name", ["missing", "link", "/"])
def test_unusable_mounts_are_refused(agent, workspace, name):
    (workspace / "link").symlink_to("/usr")
    with pytest.raises(UsageError, match=f"Cannot mount {name}"):
        agent.run(mounts=[name])


DOCKERFILE = f"FROM {DEFAULT_IMAGE}\nARG WORD=plain\nCOPY word /\nRUN echo $WORD >> /word\n"
PROJECTS = {
    "own Dockerfile": ({".kimi-agent/Dockerfile": DOCKERFILE}, "copied plain"),
    "setting": (
        {".kimi-agent/config.toml": 'dockerfile = "ci/Dockerfile"', "ci/Dockerfile": DOCKERFILE},
        "copied plain",
    ),
    "dev container": (
        {
            ".devcontainer/Dockerfile": DOCKERFILE,
            ".devcontainer/devcontainer.json": """\ufeff{ // Comments are allowed here.
                "build": {"dockerfile": "Dockerfile", "context": "..", "args": {"WORD": "given"}},
                "initializeCommand": "touch ran-on-the-host", "runArgs": ["--privileged"],
            }""",
        },
        "copied given",
    ),
}


@pytest.mark.parametrize("project", PROJECTS)
@pytest.mark.extended
def test_a_projects_image_is_built_only_once_trusted(docker, cli, model, workspace, project):
    files, expected = PROJECTS[project]
    # With layers of its own, since Docker fails when two clients remove a shared one at once.
    own = {
        name: text.replace("\nARG", f"\nLABEL test={folder_key(workspace)}\nARG")
        for name, text in files.items()
    }
    write_files(workspace, {"word": "copied ", **own})

    def start():
        model.will(calling(shell("cat /word")), "Done")
        stderr = cli("run", "Go", *cli.endpoint).stderr
        return tool_replies(model.requests[-1])[0] == expected, "Building" in stderr, stderr

    try:
        used, built, stderr = start()
        assert not (used or built) and "kimi-agent trust" in stderr
        assert "Dockerfile" in cli("trust").stdout
        assert start()[:2] == (True, True) and start()[:2] == (True, False)
        dockerfile = next(name for name in files if name.endswith("Dockerfile"))
        write_files(workspace, {dockerfile: DOCKERFILE + "RUN true\n"})
        used, built, stderr = start()
        assert not (used or built) and "changed since you trusted" in stderr
        assert not (workspace / "ran-on-the-host").exists()
    finally:
        for image in docker.images(f"{PROJECT_REPOSITORY}:{folder_key(workspace)}-*"):
            docker.remove_image(next(t for t in image["RepoTags"] if folder_key(workspace) in t))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{\n"image": }', "line 2"),
        ('{"image": 1}', "image"),
        ('{"build": {"dockerfile": "/etc/passwd"}}', "inside the workspace"),
        ('{"build": {"dockerfile": "Dockerfile", "context": "../.."}}', "inside the workspace"),
    ],
)
def test_broken_dev_container_is_explained(cli, workspace, content, message):
    write_files(workspace / ".devcontainer", {"devcontainer.json": content, "Dockerfile": ""})
    finished = cli("trust")
    assert finished.code == 2 and message in finished.stderr


def test_set_up_is_suggested_beside_a_dev_container_and_can_be_saved(reply, docker, cli, workspace):
    write_files(workspace, {"Cargo.toml": "", "Cargo.lock": "", ".devcontainer.json": "{}"})
    reply("true", sandbox="docker")
    untrusted, suggestion = (notice.text for notice in reply.turn.of(Notice))
    assert ".devcontainer.json" in untrusted
    assert "Cargo.toml" in suggestion and "--setup auto" in suggestion
    assert cli("sandbox", "init").code == 0 and cli("sandbox", "init").code == 2
    assert cli("config", "get", "setup").stdout == ""
    cli("trust")
    assert cli("config", "get", "setup").stdout == "auto\n"


def test_install_scripts_can_write_to_git_and_nothing_of_it_is_kept(
    reply, isolated_kind, workspace
):
    make_repository(workspace, {"a": ""})
    before = snapshot(workspace / ".git")
    setup = "git config core.hooksPath mine && touch .git/hooks/pre-commit"
    assert (
        reply("git config core.hooksPath || echo unset", sandbox=isolated_kind, setup=setup)
        == "unset"
    )
    assert snapshot(workspace / ".git") == before


def test_prune_removes_only_what_was_kept_for_vanished_folders(reply, agent, home, tmp_path):
    reply("touch a")
    agent.workspace = tmp_path.resolve() / "short-lived"
    agent.workspace.mkdir()
    reply("touch a")
    shutil.rmtree(agent.workspace)
    assert ["short-lived" in line for line in prune_folders(home, everything=False)] == [True]
    for folder in home.checkpoints.iterdir():
        os.utime(folder, (0, 0))
    assert ["short-lived" in line for line in prune_folders(home, everything=False)] == [True]
    assert len(os.listdir(home.environments)) == len(os.listdir(home.checkpoints)) == 1
    list(prune_folders(home, everything=True))
    assert (len(os.listdir(home.environments)), len(os.listdir(home.checkpoints))) == (0, 1)
