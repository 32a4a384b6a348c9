"""What a first install depends on."""

import shlex
import shutil
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from agent.errors import UsageError
from agent.model.local import launch
from rigs.terminal import Tmux
from tests.harness import write_files

ROOT = Path(__file__).parents[2]


def test_every_pin_installs_on_every_python_that_is_promised():
    """Debian 12 has 3.11.2, which a pin made on a later 3.11 can shut out."""
    pins = (ROOT / "constraints.txt").read_text().split()
    needs = {
        pin: SpecifierSet(each.metadata.get("Requires-Python", ""))
        for each in distributions()
        if (pin := f"{each.name}=={each.version}") in pins
    }
    assert len(needs) > 50, "Install with the pins: make test"
    pythons = ("3.11.0", "3.12.0", "3.13.0", "3.14.0")
    assert [(pin, each) for pin in needs for each in pythons if each not in needs[pin]] == []


def test_the_remedy_for_a_missing_extra_installs_into_this_environment(tmp_path, monkeypatch):
    monkeypatch.setattr(launch, "_PACKAGES", ("no_such_package",))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    with pytest.raises(UsageError) as plain:
        launch.check_installed()
    assert f"`{shlex.quote(sys.executable)} -m pip install '.[local]'`" in str(plain.value)
    (tmp_path / "pipx_metadata.json").touch()
    with pytest.raises(UsageError, match=r"`pipx install --force '\.\[local\]'`"):
        launch.check_installed()


@pytest.mark.skipif(sys.platform != "linux", reason="It offers Debian's packages.")
@pytest.mark.parametrize("key", ["C-c", "C-d"])
def test_the_demo_offers_bubblewrap_first_and_can_be_left_there(tmp_path, key):
    """On a machine that has git, sudo and apt, and no sandbox. No question gets a yes."""
    for name in ("git", "sudo", "apt-get"):
        (tmp_path / name).symlink_to(shutil.which("false"))
    as_user = (
        "import os, runpy; os.geteuid = lambda: 1000; "
        "runpy.run_module('rigs.with_sandboxes', run_name='__main__')"
    )
    variables = [f"PATH={tmp_path}", f"DOCKER_HOST=unix://{tmp_path}/none"]
    report = ["bash", "-c", 'trap : INT; "$@"; echo "ended with $?"; sleep 600', "bash"]
    program = [*report, "env", *variables, sys.executable, "-c", as_user, "any", "true"]
    with Tmux(ROOT, program=program) as terminal:
        assert "bubblewrap?" in terminal.wait_for("[y/N]")
        terminal.press(key)
        assert "Traceback" not in terminal.wait_for("ended with 130")


@pytest.mark.parametrize("command", [["doctor"], ["run", "Go", "--mode", "auto"]])
def test_a_missing_system_library_is_named_before_any_download(cli, tmp_path, command):
    failure = "raise ImportError('libgomp.so.1: cannot open shared object file')"
    write_files(tmp_path / "site", {"xllamacpp.py": failure, "gguf.py": ""})
    env = {"PYTHONPATH": str(tmp_path / "site"), "HF_HUB_OFFLINE": "1"}
    finished = cli(*command, "--model", "local", "--sandbox", "none", env=env)
    assert finished.code == 2 and "libgomp1 on Debian" in finished.stdout + finished.stderr
