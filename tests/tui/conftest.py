import asyncio
import contextlib
import os

import pytest
from textual._context import active_app
from textual.pilot import Pilot

from agent.protocol.methods import Open
from agent.tui.app import AgentApp
from rigs.daemon_client import until


class User:
    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    @property
    def lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def screen(self):
        return "\n".join(self.lines)

    async def sees(self, text, present=True):
        try:
            await until(lambda: (text in self.screen) == present, 20)
        except TimeoutError:
            pytest.fail(f"{text!r} should be {'shown' if present else 'gone'}:\n{self.screen}")

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def enter(self, text, key="enter"):
        self.app.composer.insert(text)
        await self.press(key)

    async def turn(self, text, answer):
        await self.enter(text)
        await self.sees(answer)
        await self.idle()

    async def idle(self):
        await until(lambda: self.app.state.started and not self.app.state.activity.busy)

    async def settle(self):
        await asyncio.sleep(0.2)
        await self.pilot.pause()


async def messages_handled(*_):
    """Replaces the pilot's wait for an idle processor, which takes up to 2 s for each key."""
    app = active_app.get()
    while app.screen_stack:
        await Pilot(app)._wait_for_screen()
        nodes = (app, *app.screen.walk_children(with_self=True)) if app.screen_stack else ()
        if not any(node.message_queue_size for node in nodes if node.is_running):
            return


@pytest.fixture
def ui(forked_daemon, home, workspace, model, monkeypatch):
    monkeypatch.setattr("textual.app.wait_for_idle", messages_handled)
    monkeypatch.setattr("textual.pilot.wait_for_idle", messages_handled)

    @contextlib.asynccontextmanager
    async def opened(resume=None, keyless=False, **flags):
        settings = {"sandbox": "none", "mode": "auto", **flags}
        settings |= {} if keyless else {"base_url": model.url}
        opening = Open(str(workspace), settings, dict(os.environ), resume=resume, offer_setup=True)
        app = AgentApp(home, opening, "dark", lambda _: None)
        async with app.run_test(size=(80, 24)) as pilot:
            yield User(app, pilot)

    return opened
