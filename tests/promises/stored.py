"""What a user has on disk: `python -m tests.promises.stored NAME` records it, for a new format.

An archive is never made again, since it stands for files that users already have.
"""

import asyncio
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from PIL import Image

from agent.config.credentials import save_key
from agent.storage.paths import Home, folder_key
from agent.storage.records import Deferred, Denied, ImagesDropped, RanTests, RequestsUnderWay
from agent.tools.images import attachment
from rigs.script import call, calling
from rigs.scripted_model import ScriptedModel
from tests.harness import Agent, Command, say, shell, snapshot, write_files

ARCHIVES = Path(__file__).with_name("archives")
SERVER, KEY, HOST = "http://127.0.0.1:1/v1", "dummy-key", "packages.example.invalid"
RARE_RECORDS = (
    ImagesDropped(1),
    RequestsUnderWay(),
    Deferred("question", "Which colour?"),
    Denied("shell", "make deploy", "A rule forbids it."),
    RanTests("run", "pytest", "passed", summary="1 passed"),
)


def files_of(workspace):
    return json.loads(json.dumps(snapshot(workspace), default=bytes.hex))


def unpack(archive, home, workspace):
    """Returns what was recorded. State is filed under its workspace's path, so that is moved."""
    subprocess.run(["tar", "-xpf", archive, "-C", workspace.parent], check=True)
    recorded = json.loads((workspace.parent / "recorded.json").read_text())
    old = Path(recorded["workspace"])
    for path in list(home.state.glob(f"*/{folder_key(old)}*")):
        path.rename(path.with_name(path.name.replace(folder_key(old), folder_key(workspace))))
    for log in home.sessions.glob("*/*.jsonl"):
        field = '"workspace":"{}"'.format
        log.write_text(log.read_text().replace(field(old), field(workspace), 1))
    return recorded


async def _converse(model, home, workspace):
    """Leaves every kind of record, and three turns. Returns the files before and after each."""
    states = [files_of(workspace)]
    picture = io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(picture, "PNG")
    async with Agent(model, workspace, home).session() as session:

        async def turn(prompt, *calls, images=()):
            model.will(calling(*calls), f"Done: {prompt}")
            assert (await say(session, prompt, images=images)).status == "done"
            states.append(files_of(workspace))

        plan = call("plan", steps=["Mend", "Tidy"], done=1)
        edit = call("edit", path="café.txt", old="one", new="two")
        job = call("shell", command="true", background=True), call("job", id=1, wait=60)
        await turn("Mend the café.", plan, edit, *job)
        model.will("A summary.")
        await session.compact()
        await session.run_command("echo mine")
        await session.reconfigure({})
        tidy = shell("rm -r old; chmod +x run.sh; ln -s run.sh link; printf '\\0\\377' > data")
        await turn("Tidy for Blender.", tidy, images=(attachment("red.png", picture.getvalue()),))
        for rare in RARE_RECORDS:
            session.agent.log.append(rare)
        await turn("Add a note.", call("write", path="notes/a.md", content="A note.\n"))
    return states


def record(name, root):
    os.umask(0o022)
    os.environ["KIMI_AGENT_HOME"] = str(root / "home")
    home, workspace = Home.locate(), root / "project"
    project = {"café.txt": "one\r\n", "old/a.txt": "old\n", "run.sh": "true\n", ".env": "A=1\n"}
    write_files(workspace, project | {".kimi-agent/config.toml": f'allow_hosts = ["{HOST}"]\n'})
    with ScriptedModel() as model:
        cli = Command(model, workspace)
        assert cli("config", "set", "max_steps", "77").code == cli("trust").code == 0
        save_key(home, SERVER, KEY)
        states = asyncio.run(_converse(model, home, workspace))
        assert cli("undo").code == 0
    # The last turn is undone, so the next request begins as its first one did, up to its prompt.
    request = model.requests[-2].body
    recorded = {"workspace": str(workspace), "states": states, "tools": request["tools"]}
    recorded["messages"] = request["messages"][:-1]
    (root / "recorded.json").write_text(json.dumps(recorded))
    with tarfile.open(ARCHIVES / f"{name}.tar.gz", "x:gz") as tar:
        for path in sorted(root.iterdir()):
            tar.add(path, path.name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="stored") as folder:
        record(sys.argv[1], Path(folder).resolve())
