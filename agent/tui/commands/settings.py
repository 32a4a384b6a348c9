"""The commands that change how the session works, or the UI's look."""

from collections.abc import Sequence

from agent.errors import UsageError
from agent.protocol.wire import Json
from agent.text.wording import count
from agent.tui.commands.command import Command, Surface, choices_from
from agent.tui.state import compact
from agent.tui.widgets.choices import Choice
from agent.tui.widgets.dialogs import Picker

_MODELS = choices_from(
    {
        "kimi-k3.1-pro": "the default",
        "kimi-k3.1-pro-highspeed": "faster, at twice the price",
        "local": "on this machine; slow and weak",
    }
)
_EFFORTS = choices_from({"low": "quickest", "high": "the default", "max": "for hard problems"})
_MODES = choices_from(
    {
        "auto": "runs tools unasked",
        "ask": "asks before commands and changes",
        "plan": "only reads",
    }
)
_THEMES = choices_from({"dark": "", "light": "", "auto": "by the terminal's COLORFGBG"})


async def toggle_plan(ui: Surface) -> None:
    await _mode(ui, (await ui.link.call("session.settings"))["other_mode"])


async def _model(ui: Surface, argument: str) -> None:
    await _configure(ui, "model", argument, _MODELS, "For any other: /model PROVIDER/NAME")


async def _effort(ui: Surface, argument: str) -> None:
    await _configure(ui, "effort", argument, _EFFORTS)


async def _mode(ui: Surface, argument: str) -> None:
    await change_mode(ui, argument)


async def change_mode(ui: Surface, mode: str) -> bool:
    return await _configure(ui, "mode", mode, _MODES)


async def _plan(ui: Surface, task: str) -> None:
    if await change_mode(ui, "plan") and task:
        await ui.link.call("session.send", text=task)


async def _setup(ui: Surface, argument: str) -> None:
    await ui.link.call("session.setup", command=argument or None)


async def _trust(ui: Surface, _: str) -> None:
    asked = await ui.link.call("session.trust")
    if asked["trusted"] or not asked["digest"]:
        ui.say("This folder is trusted." if asked["digest"] else "Nothing here needs trust.")
        return
    choices = [Choice("yes", "Trust them until they change"), Choice("", "Leave them ignored")]
    text = "\n".join([*asked["items"], "The sandbox restarts, which ends background jobs."])
    if await ui.ask(Picker("Trust this folder's settings?", choices, text)):
        if (await ui.link.call("session.trust", digest=asked["digest"]))["trusted"]:
            ui.say("Trusted. `kimi-agent trust --revoke` takes that back.")
        else:
            ui.say("The files changed meanwhile, so they are not trusted.", "notice")


async def _theme(ui: Surface, argument: str) -> None:
    name = argument or await ui.ask(Picker("Theme", _THEMES))
    if name and name not in (choice.value for choice in _THEMES):
        raise UsageError("/theme takes dark, light or auto.")
    if name:
        ui.choose_theme(name)


async def _login(ui: Surface, _: str) -> None:
    from agent.tui.widgets.welcome import Welcome

    if await ui.ask(Welcome(ui.link)):
        ui.say("Saved as your default. /login changes it.")


async def _configure(
    ui: Surface, name: str, given: str, known: Sequence[Choice], text: str = ""
) -> bool:
    """Returns False if the user thought better of it."""
    now = f"; now {getattr(ui.state.started, name)}" if ui.state.started else ""
    named = (name == "model" and ui.state.started and ui.state.started.named_models) or ()
    offered = [*(Choice(n, n, "from your settings") for n in named), *known]
    value = given or await ui.ask(Picker(f"Choose the {name}{now}", offered, text))
    if not value:
        return False
    quote = await ui.link.call("session.quote", **{name: value})
    choices = [Choice("yes", f"Change to {value}"), Choice("", "Keep it as it is")]
    if (quote["tokens"] or quote["jobs"]) and not await ui.ask(
        Picker(f"Change the {name}?", choices, describe_loss(quote))
    ):
        return False
    if (await ui.link.call("session.configure", **{name: value}))["deferred"]:
        ui.say(f"The {name} becomes {value} when this turn ends. Esc ends it now.")
    return True


def describe_loss(quote: Json) -> str:
    if quote["jobs"]:
        return f"This restarts the sandbox, which ends {count(quote['jobs'], 'background job')}."
    lost = f"This loses the prompt cache: {compact(quote['tokens'])} tokens are read afresh"
    if quote["fresh_usd"] is None:
        return f"{lost}, at a price that is not known."
    before = "" if quote["cached_usd"] is None else f" instead of ${quote['cached_usd']:.4f}"
    return f"{lost}, for ${quote['fresh_usd']:.4f}{before}."


COMMANDS = (
    Command("model", "change the model", _model, arguments=_MODELS),
    Command("effort", "how long the model thinks", _effort, arguments=_EFFORTS),
    Command("mode", "what the agent may do unasked", _mode, arguments=_MODES),
    Command("plan", "plan first, and build once you approve; add the task", _plan),
    Command("setup", "install the project's dependencies; or give a command", _setup),
    Command("trust", "obey this folder's settings, MCP servers and dev container", _trust),
    Command("theme", "light or dark", _theme, arguments=_THEMES),
    Command("login", "choose a key, a server or the local model", _login),
)
