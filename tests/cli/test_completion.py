"""Tab, in the real shells."""

import shutil
import sys
from pathlib import Path

import pytest

from rigs.terminal import Tmux
from tests.support.skipping import unavailable


@pytest.fixture
def user(tmp_path, monkeypatch):
    folder = tmp_path / "it's mine"
    folder.mkdir()
    for name in ("ZDOTDIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("KIMI_AGENT_HOME", str(folder / "agent"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin")
    return folder


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
@pytest.mark.extended
def test_tab_completes_from_the_first_press(
    user, cli, model, workspace, forked_program, monkeypatch, shell
):
    program = shutil.which(shell) or unavailable(f"There is no {shell}.")
    (workspace / "report.md").touch()
    model.will("Done")
    cli.run("Mind $(this): `and` that")
    session = cli("sessions", "list").stdout.split()[0]
    assert cli("--install-completion", env={"SHELL": program}).code == 0
    monkeypatch.setenv("PATH", str(forked_program), prepend=":")
    with Tmux(workspace, program=[program], size=(200, 50)) as terminal:
        terminal.type("echo rea''dy\n")
        terminal.wait_for("ready")
        for typed, added in [
            ("sess", "ions"),
            ("sessions exp", "ort"),
            ('run "two words" --sand', "box"),
            ("run - --sandbox b", "wrap"),
            ("--effort=m", "ax"),
            ("run --mode=plan --pack --transport l", "itellm"),
            ("fix --issue rep", "ort.md"),
            ("fix --issue=rep", "ort.md"),
            ("config set them", "e"),
            ("config set theme d", "ark"),
            ("sandbox build --profile 3", "d"),
            ("sessions export --format h", "tml"),
            ("--resume 2", session[1:]),
        ]:
            terminal.type(f"kimi-agent {typed}\t")
            # Fish suggests the rest before any Tab, but adds no space.
            terminal.type("END")
            terminal.wait_for(f"kimi-agent {typed}{added} END", 30)
            terminal.press("C-u")


def test_installing_twice_adds_one_line_and_keeps_the_rest(user, cli):
    (user / ".bashrc").write_bytes(b"# caf\xe9")
    for _ in range(2):
        assert cli("--install-completion", env={"SHELL": "/bin/bash"}).code == 0
    first, added = (user / ".bashrc").read_bytes().splitlines()
    assert first == b"# caf\xe9" and b"completion.bash" in added
    shown = cli("--show-completion", env={"SHELL": "bash"}).stdout
    assert shown == (user / "agent/completion.bash").read_text()


@pytest.mark.parametrize(("shell", "remedy"), [("tcsh", "SHELL=zsh"), ("zsh", "--show-completion")])
def test_what_cannot_be_installed_names_the_remedy(user, cli, shell, remedy):
    (user / ".zshrc").mkdir()
    finished = cli("--install-completion", env={"SHELL": shell})
    assert finished.code == 2 and remedy in finished.stderr


@pytest.mark.parametrize("words", [[""], ["run", "--"], ["run", "--mode", ""]])
def test_a_tab_loads_no_heavy_library(cli, words):
    finished = cli("__complete", *words, env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert finished.stdout and "typer" in loaded
    assert not loaded & {"rich", "httpx", "asyncio", "docker", "git", "numpy", "pydantic"}
