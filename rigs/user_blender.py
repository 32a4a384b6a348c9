"""A user's Blender with the add-on, in which a test can act as the user would."""

import contextlib
import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

# With a window, Blender's timers drive the add-on. Without one they do not fire.
_PUPPET = """\
import bpy, faulthandler, json, os, select, socket, sys, traceback
faulthandler.enable()
if not bpy.app.binary_path:
    bpy.ops.preferences.addon_enable(module="bl_ext.user_default.kimi_agent")
addon = sys.modules["bl_ext.user_default.kimi_agent"]
ours = socket.socket(fileno=int(os.environ["PUPPET_SOCKET"]))
line = ours.makefile("rwb")
names = {"bpy": bpy, "addon": addon, "chat": addon.current, "objects": None}
def serve(wait=0):
    if select.select([ours], [], [], wait)[0]:
        mode, code = json.loads(line.readline() or os._exit(0))
        names["objects"] = bpy.data.objects
        try:
            answer = [eval(compile(code, "test", mode), names), None]
        except Exception:
            answer = [None, traceback.format_exc()]
        line.write(json.dumps(answer, default=list).encode() + b"\\n")
        line.flush()
    return 0.02
if bpy.app.background:
    bpy.ops.ed.undo_push()
    while serve(0.02):
        addon.tick()
bpy.app.timers.register(serve, persistent=True)
"""


class UserBlender:
    def __init__(self, program: Path, environment: Mapping[str, str], log: Path) -> None:
        """`program` is a Python with bpy, or a Blender, which opens a window on a DISPLAY given."""
        ours, theirs = socket.socketpair()
        window = ["--window-geometry", "0", "0", "1400", "900"]
        options = [*(window if "DISPLAY" in environment else ["--background"]), "--python-expr"]
        with theirs, log.open("wb") as output:
            self.process = subprocess.Popen(
                [program, *(["-c"] if program.name == "python" else options), _PUPPET],
                env={**os.environ, **environment, "PUPPET_SOCKET": str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
                cwd="/tmp",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        ours.settimeout(120)
        self._line, self._log = ours.makefile("rwb"), log

    def get(self, expression: str, mode: str = "eval") -> Any:
        self._line.write(json.dumps([mode, expression]).encode() + b"\n")
        self._line.flush()
        answer = self._line.readline()
        assert answer, f"Blender has gone:\n{self._log.read_text()[-3000:]}"
        value, error = json.loads(answer)
        assert not error, error
        return value

    def do(self, code: str) -> None:
        self.get(code, "exec")

    def edit(self, code: str) -> None:
        """As a step of undo, like any action in the interface."""
        self.do(f"{code}\nbpy.context.view_layer.update()\nbpy.ops.ed.undo_push()")

    def prefer(self, **values: object) -> None:
        for name, value in values.items():
            self.do(f"addon.settings.preferences().{name} = {value!r}")

    def send(self, prompt: str = "Do it.") -> None:
        self.do(f"bpy.context.window_manager.kimi_agent.prompt = {prompt!r}")
        self.do("bpy.ops.kimi_agent.send()")

    def wait_for(self, expression: str, seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not self.get(f"bool({expression})"):
            assert time.monotonic() < deadline, f"{expression} never came true:\n{self.shown}"
            time.sleep(0.05)

    def settle(self) -> str:
        self.wait_for("not chat.is_busy")
        return self.shown

    @property
    def shown(self) -> str:
        lines = "[*(e.text for e in chat.transcript.entries), chat.transcript.status]"
        return "\n".join(self.get(lines))

    @property
    def names(self) -> set[str]:
        return set(self.get("bpy.context.scene.objects.keys()"))

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def display(folder: Path) -> Iterator[str]:
    """An X server of our own. It keeps its picture in `folder`, for `screenshot`."""
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1400x900x24", "-nolisten", "tcp"]
    command += ["-nocursor", "-fbdir", str(folder)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            yield f":{int(server.stdout.readline())}"
        finally:
            server.terminate()


def screenshot(folder: Path, path: Path) -> None:
    from PIL import Image

    pixels = (folder / "Xvfb_screen0").read_bytes()[-1400 * 900 * 4 :]
    Image.frombytes("RGB", (1400, 900), pixels, "raw", "BGRX").save(path)
