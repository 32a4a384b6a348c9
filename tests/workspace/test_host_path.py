"""The host runs no program that a command could have planted on the user's PATH."""

import os

import pytest

from agent.daemon.worker.desktop import notify
from agent.workspace.host_path import program_path, run_nothing_from
from rigs.script import calling
from tests.harness import shell, wait_until
from tests.support.git import add_program


def test_folders_that_a_command_can_fill_or_redirect_are_left_out(workspace, tmp_path, monkeypatch):
    (workspace / "out").symlink_to("/usr/bin")
    (tmp_path / "in").symlink_to(workspace / "bin")
    (tmp_path / "through").symlink_to(workspace / "out")
    unsafe = ["", ".", "bin", workspace / "bin", workspace / "out", tmp_path / "in"]
    folders = [*unsafe, tmp_path / "through", f"{workspace}-beside", "/bin"]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    assert program_path([workspace]) == f"{workspace}-beside:/bin"


def test_a_command_in_the_root_folder_still_finds_its_programs(workspace):
    before = program_path()
    run_nothing_from(workspace.parents[-1:])
    assert program_path() == before


@pytest.mark.usefixtures("bwrap")
def test_a_session_runs_none_that_an_earlier_one_left(cli, model, workspace, tmp_path):
    for name in ("bwrap", "git", "env", "sh"):
        add_program(workspace / "bin" / name, f"echo {name} >> {tmp_path}/ran")
    model.will(calling(shell("echo made > file")), "Done")
    path = {"PATH": f"{workspace}/bin:{os.environ['PATH']}"}
    process = cli.start("run", *cli.endpoint, "--sandbox", "bwrap", "Go", env=path)
    assert cli.finish(process).code == 0
    assert (workspace / "file").exists() and not (tmp_path / "ran").exists()


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="macOS has another program")
def test_nor_does_a_notification(workspace, tmp_path, monkeypatch):
    for folder, name in ((workspace, "planted"), (tmp_path, "real")):
        add_program(folder / "bin/notify-send", f"echo {name} > {tmp_path}/ran")
    monkeypatch.setenv("PATH", f"{workspace}/bin:{tmp_path}/bin")
    run_nothing_from([workspace])
    notify("Done", "It works.")
    wait_until(lambda: (tmp_path / "ran").exists() and (tmp_path / "ran").read_text())
    assert (tmp_path / "ran").read_text() == "real\n"
