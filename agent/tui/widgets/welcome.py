"""Choosing a model on the first run."""

from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.widgets import Input, Static

from agent.errors import AgentError
from agent.tui.link import DaemonLink
from agent.tui.widgets.choices import Choice, Choices
from agent.tui.widgets.content import plain
from agent.tui.widgets.dialogs import Dialog

_WAYS = [
    Choice("moonshot", "A Moonshot key", "Kimi K3.1 Pro, hosted"),
    Choice("server", "A server's URL", "your SGLang, or any OpenAI-style server"),
    Choice("local", "The local model", "no key; a 3.4 GB download; slow and weak"),
    Choice("subscription", "A Kimi subscription", "its Kimi Code key; no charge per token"),
]
_FIELDS = {
    "moonshot": {
        "key": "API key from platform.moonshot.ai",
        "url": "URL; only for another region, such as https://api.moonshot.cn/v1",
    },
    "subscription": {
        "key": "API key from the Kimi Code console, kimi.com/code",
        "url": "URL; only for another region, such as https://api.kimi.ai/coding/v1",
    },
    "server": {"url": "URL, such as http://localhost:30000/v1", "key": "API key, if it needs one"},
    "local": {},
}


class Welcome(Dialog):
    def __init__(self, link: DaemonLink) -> None:
        super().__init__()
        self._link = link
        self._kind = ""
        self._form = VerticalGroup()
        self._outcome = Static(classes="text", markup=False)

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog"):
            yield Static("Where should kimi-agent get its model?", classes="title")
            yield Choices(_WAYS, numbered=True)
            yield self._form
            yield self._outcome
            yield Static("enter checks and saves · esc goes back; /login reopens", classes="hint")
        self._outcome.display = False

    async def on_choices_chosen(self, event: Choices.Chosen) -> None:
        event.stop()
        self._kind, self._outcome.display = event.value, False
        fields = [
            Input(placeholder=hint, password=name == "key", name=name, compact=True)
            for name, hint in _FIELDS[event.value].items()
        ]
        await self._form.remove_children()
        await self._form.mount_all(fields)
        if fields:
            fields[0].focus()
        else:
            self.on_input_submitted()

    def on_input_submitted(self) -> None:
        self.run_worker(self._log_in(), exclusive=True)

    def action_close(self) -> None:
        if isinstance(self.focused, Input):
            self._form.remove_children()
            self._outcome.display = False
            self.query_one(Choices).focus()
        else:
            self.dismiss(None)

    async def _log_in(self) -> None:
        given = {field.name or "": field.value for field in self.query(Input)}
        self._outcome.display = True
        self._outcome.update("Checking…")
        try:
            await self._link.call("session.login", kind=self._kind, **given)
        except AgentError as error:
            self._outcome.update(plain(str(error), "$text-error"))
        else:
            self.dismiss(self._kind)
