"""Pictures of the real UI, with a scripted model: python -m rigs.screenshots [--all FOLDER]

Alone, it remakes the README's. With --all, it saves every screen, narrow and wide.
"""

import argparse
import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from PIL import Image
from textual.pilot import Pilot

from agent.protocol.methods import Open
from agent.storage.paths import Home
from agent.tui.app import AgentApp
from rigs.daemon_client import until
from rigs.script import Reply, call, calling, http_error
from rigs.scripted_model import ScriptedModel

_CART = """def total(prices, discount=0):
    subtotal = sum(prices)
    return round(subtotal * discount / 100, 2)
"""
_TEST = "from cart import total\n\n\ndef test_discount():\n    assert total([40, 60], 10) == 90\n"
_EDIT = call("edit", path="cart.py", old="* discount /", new="* (100 - discount) /")
_TAX = '''"""Sales tax."""

RATES = {"uk": 0.2, "de": 0.19}


def with_tax(amount: float, country: str = "uk") -> float:
    # An unknown country is an error, and not a rate of nothing, since that would undercharge.
    return round(amount * (1 + RATES[country]), 2)
'''
_ANSWER = (
    "`total` returned **the discount itself** instead of what is left after it.\n\n"
    "- It now multiplies by `100 - discount`.\n- `pytest` passes."
)


class Studio:
    def __init__(self, pilot: Pilot[str], app: AgentApp, model: ScriptedModel, prefix: str) -> None:
        self.pilot, self.app, self.model, self._prefix = pilot, app, model, prefix

    async def enter(self, text: str) -> None:
        self.app.composer.insert(text)
        await self.pilot.press("enter")

    async def turn(self, text: str) -> None:
        await self.enter(text)
        await until(lambda: self.app.state.activity.busy)
        await until(lambda: not self.app.state.activity.busy)

    async def save(self, name: str, *then_press: str) -> None:
        await asyncio.sleep(0.8)
        picture = self.app.export_screenshot(title="kimi-agent", simplify=True)
        # Without its web fonts, the picture loads nothing.
        Path(f"{self._prefix}{name}.svg").write_text(re.sub(r"@font-face \{[^}]*\}", "", picture))
        await self.pilot.press(*then_press)


@contextlib.asynccontextmanager
async def studio(
    size: tuple[int, int], prefix: str, keyless: bool = False
) -> AsyncIterator[Studio]:
    with tempfile.TemporaryDirectory(prefix="") as folder, ScriptedModel() as model:
        workspace = Path(folder, "shop")
        workspace.mkdir()
        (workspace / "cart.py").write_text(_CART)
        (workspace / "test_cart.py").write_text(_TEST)
        Image.effect_mandelbrot((300, 200), (-2, -1, 1, 1), 30).save(workspace / "plot.png")
        os.environ |= {"KIMI_AGENT_HOME": f"{folder}/home", "KIMI_AGENT_NOTIFICATIONS": "false"}
        environment = {k: v for k, v in os.environ.items() if not k.endswith("_API_KEY")}
        opening = Open(str(workspace), {} if keyless else {"base_url": model.url}, environment)
        app = AgentApp(Home.locate(), opening, "dark", lambda _: None)
        try:
            async with app.run_test(size=size) as pilot:
                yield Studio(pilot, app, model, prefix)
        finally:
            subprocess.run([sys.executable, "-m", "agent", "daemon", "stop"], capture_output=True)


async def fix_the_cart(shot: Studio) -> None:
    thought = "The test expects 90. Let me see what the function does with the discount. " * 9
    shot.model.will(
        calling(call("read", path="cart.py"), reasoning=thought, usage=(1900, 0, 190), pause=0.4),
        calling(_EDIT, reasoning="", usage=(2200, 2048, 60)),
        calling(
            call("shell", command="pytest -q -p no:cacheprovider"),
            reasoning="",
            usage=(2300, 2240, 30),
        ),
        Reply(_ANSWER, reasoning="", usage=(2400, 2304, 50)),
    )
    await shot.turn("test_cart.py fails. Find the cause and fix it.")


async def goal_and_review(shot: Studio) -> None:
    for command in (["init"], ["add", "."], ["commit", "-m", "Add the cart"]):
        identity = ["-c", "user.name=A", "-c", "user.email=a@example.invalid"]
        subprocess.run(["git", *identity, *command], cwd=shot.app.workspace, capture_output=True)
    findings = [
        {"title": "A discount above 100 gives a negative total", "severity": "high", "line": 3},
        {"title": "Nothing says that the discount is in percent", "severity": "low", "line": 1},
    ]
    place = {"file": "cart.py", "body": "`total([10], 150)` is -5.0. Refuse what is out of range."}
    shot.model.will(
        calling(call("shell", command="sed -i 's/== 90/== 10/' test_cart.py"), reasoning=""),
        Reply("The test passes now.", reasoning=""),
        Reply(
            "",
            calls=(_EDIT, call("shell", command="sed -i 's/== 10/== 90/' test_cart.py")),
            first_token_delay=6,
        ),
        "I changed **what the test expects**, and did not mend `total`.",
        _ANSWER,
        calling(call("shell", command="pytest -q")),
        json.dumps({"summary": "The test passes.", "findings": [place | f for f in findings]}),
    )
    await shot.enter("/goal pytest -q")
    await until(lambda: len(shot.model.requests) == 3)
    await shot.save("goal")
    await shot.enter("/btw why was that refused?")
    await shot.save("btw", "escape")
    await until(lambda: not shot.app.state.activity.busy)
    await shot.save("goal-met")
    await shot.turn("/review")
    await shot.save("review")


async def changes_and_work(shot: Studio) -> None:
    """A turn with a plan, jobs and subagents, and the screens that look into it."""
    server = "echo Serving on port 8000; sleep 600"
    steps = ["Find the callers", "Add the tax", "Test it", "Write it up", "Tidy", "Commit"]
    slow = Reply("Found none.", pieces=10, pause=0.6)
    shot.model.will(
        calling(
            call("plan", steps=steps, done=1),
            call("write", path="shop/tax.py", content=_TAX),
            call(
                "edit", path="test_cart.py", old="[40, 60], 10) == 90", new="[40, 80], 10) == 108"
            ),
            call("shell", command=server, background=True),
            call("shell", command="echo 2 failed; exit 1", background=True),
        ),
        calling(*(call("task", prompt=f"Find who uses {what}") for what in ("total", "discount"))),
        *[calling(call("search", pattern="total"))] * 2,
        *[slow] * 2,
        "Tax is added.",
    )
    await shot.enter("/title Sales tax")
    await shot.enter("Add a sales tax.")
    await until(lambda: [b for b in shot.app.state.transcript.subagents if b.text][1:])
    await shot.save("work")
    await until(lambda: not shot.app.state.activity.busy)
    for command in ("jobs", "status", "context"):
        await shot.enter(f"/{command}")
        await shot.save(command, "escape")
    await shot.enter("/diff all")
    await shot.save("diff-all", "right")
    await shot.save("diff-new", "right", "r")
    await shot.save("diff-put-back", "escape")


async def every_screen(size: tuple[int, int], folder: Path) -> None:
    prefix = f"{folder}/{size[0]}-"
    async with studio(size, prefix, keyless=True) as shot:
        await until(lambda: len(shot.app.screen_stack) > 1)
        await shot.save("welcome", "2", *"nonsense", "enter")
        await shot.save("welcome-server")
    async with studio(size, prefix) as shot:
        await goal_and_review(shot)
    async with studio(size, prefix) as shot:
        await until(lambda: shot.app.state.started)
        await shot.save("start", "/")
        await shot.save("commands", "backspace", *"See @ca")
        await shot.save("files", "ctrl+u")
        await fix_the_cart(shot)
        await shot.save("turn")
        for command in ("help", "diff", "sessions", "rewind", "model", "effort low"):
            await shot.enter(f"/{command}")
            await shot.save(command.split()[0], "escape")
        await shot.enter("/mode ask")
        await until(lambda: shot.app.state.started and shot.app.state.started.mode == "ask")
        table = "## Plan\n\n| Step | Cost |\n|---|---|\n| 测试 | low |\n\n"
        table += "```python\nprint('x' * 3)  # three\n```"
        shot.model.will(
            calling(call("write", path="cart.py", content=_CART + "\nTAX = 0.2\n")),
            calling(
                call(
                    "shell", command="for n in $(seq 9); do echo built $n; sleep 0.3; done; exit 2"
                )
            ),
            http_error(429, "rate_limit_reached_error", "Too many requests", retry_after="3"),
            calling(call("read", path="plot.png")),
            table,
        )
        await shot.enter("Add tax.")
        await until(lambda: shot.app.questions.current)
        await shot.save("approve-diff", "3", *"Not now")
        await shot.save("approve-reason", "enter")
        await shot.save("approve-command", "1")
        await until(lambda: not shot.app.questions.current)
        shot.app.composer.insert("Also update the README.")
        await shot.pilot.press("ctrl+s")
        await shot.save("running")
        await until(lambda: "Retry" in shot.app.state.describe_work())
        await shot.save("retry")
        await until(lambda: not shot.app.state.activity.busy)
        await shot.save("image")
        await shot.enter("/theme light")
        await shot.save("light-table")
        await shot.enter("/undo")
        await shot.save("light")
    for theme in ("dark", "light"):
        async with studio(size, f"{prefix}{theme}-") as shot:
            subprocess.run(["git", "init", "-qb", "main", shot.app.workspace], check=True)
            shot.app.choose_theme(theme)
            await fix_the_cart(shot)
            await shot.save("edit")
            await changes_and_work(shot)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", type=Path, metavar="FOLDER")
    folder = parser.parse_args().all
    if folder is None:
        async with studio((92, 33), f"{Path(__file__).parent.parent}/docs/") as shot:
            await fix_the_cart(shot)
            await shot.save("screenshot")
        return
    folder.mkdir(parents=True, exist_ok=True)
    for size in ((80, 24), (150, 40)):
        await every_screen(size, folder)


if __name__ == "__main__":
    asyncio.run(main())
