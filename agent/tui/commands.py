"""The slash commands."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from textual.screen import Screen

from agent.errors import UsageError
from agent.protocol.quota import describe_quotas
from agent.protocol.transcript import Block, Kind
from agent.protocol.wire import Json, RpcError
from agent.text.wording import age, count
from agent.tui import doors
from agent.tui.help import ARGUMENTS, help_text
from agent.tui.link import DaemonLink
from agent.tui.state import SessionState, compact
from agent.tui.terminals import open_terminal
from agent.tui.widgets.choices import Choice
from agent.tui.widgets.content import coloured_diff, plain
from agent.tui.widgets.dialogs import Page, Picker

_MAX_DIFF_LINES = 3000
_INIT = (
    "Study this project, then write AGENTS.md at its root, or improve the one that is there. It is "
    "for coding agents that are new here: the commands that build, test and lint it (try them), "
    "how it is laid out, and conventions that the code does not make obvious. Say only what you "
    "have checked, in under 60 lines."
)


class Surface(Protocol):
    link: DaemonLink
    state: SessionState
    workspace: str

    def say(self, text: str, kind: Kind = "info") -> None: ...

    async def ask(self, dialog: Screen[str | None]) -> str | None: ...

    def offer_again(self, prompt: Block) -> None: ...

    def choose_theme(self, name: str) -> None: ...

    def copy_to_clipboard(self, text: str) -> None: ...

    async def action_quit(self) -> None: ...


class Commands:
    def __init__(self, surface: Surface) -> None:
        self._ui = surface
        self._toggling = asyncio.Lock()

    async def run(self, name: str, argument: str = "", images: Sequence[bytes] = ()) -> None:
        method = f"_do_{name.replace('-', '_')}"
        command: Callable[[str], Awaitable[None]] | None = getattr(self, method, None)
        if command:
            await command(argument)
        elif name in self._ui.state.commands:
            await self._ui.link.call(
                "session.send", text=f"/{name} {argument}".strip(), images=images
            )
        else:
            raise UsageError(f"There is no /{name}. See /help, or begin with a space to send it.")

    async def toggle_plan(self) -> None:
        async with self._toggling:
            await self._configure(
                "mode", (await self._ui.link.call("session.settings"))["other_mode"]
            )

    async def _do_help(self, _: str) -> None:
        await self._ui.ask(Page("Keys and commands", help_text(self._ui.state.commands)))

    async def _do_new(self, _: str) -> None:
        await self._switch(None, same_settings=True)

    async def _do_sessions(self, _: str) -> None:
        link = self._ui.link
        choices = []
        for entry in (await link.call("sessions.list", workspace=self._ui.workspace))["sessions"]:
            state = "this one" if entry["session"] == link.session else entry["state"]
            label = age(entry["updated"])
            if state != "stored":
                label += f", {state}"
            choices.append(Choice(entry["session"], label, entry["title"]))
        if not choices:
            raise UsageError("This folder has no sessions yet.")
        if chosen := await self._ui.ask(Picker("Sessions", choices, searchable=True)):
            await self._switch(chosen, same_settings=False)

    async def _do_fork(self, _: str) -> None:
        origin = self._ui.link.session
        await self._switch(
            (await self._ui.link.call("session.fork"))["session"], same_settings=True
        )
        self._ui.say(f"This is a copy of {origin}. Both work on the same files.")

    async def _do_undo(self, argument: str) -> None:
        await self._move("rewind", **_options(argument, "force", "skip-conflicts", "git"))

    async def _do_redo(self, argument: str) -> None:
        await self._move("redo", **_options(argument, "force", "skip-conflicts"))

    async def _do_rewind(self, _: str) -> None:
        prompts = self._ui.state.transcript.live_prompts()
        if not prompts:
            raise UsageError("There is no message to go back to.")
        choices = [Choice(turn, block.text) for turn, block in reversed(prompts.items())]
        text = "Files and conversation go back to before the message. /redo returns."
        if turn := await self._ui.ask(Picker("Rewind", choices, text, searchable=True)):
            moved = await self._move("rewind", turn=turn)
            if moved:
                self._ui.offer_again(prompts[turn])

    async def _do_diff(self, _: str) -> None:
        diff = await self._ui.link.call("session.diff")
        lines = diff["patch"].rstrip("\n").split("\n")
        body = coloured_diff("\n".join(line[:2000] for line in lines[:_MAX_DIFF_LINES]))
        if len(lines) > _MAX_DIFF_LINES or diff["cut"]:
            body += plain("\n… `kimi-agent diff` shows the rest.")
        if diff["patch"]:
            await self._ui.ask(Page(f"Changes for: {diff['prompt']}", body))
        else:
            self._ui.say("The last turn changed no file that undo covers.")

    async def _do_model(self, argument: str) -> None:
        await self._configure("model", argument, "For any other: /model PROVIDER/NAME")

    async def _do_effort(self, argument: str) -> None:
        await self._configure("effort", argument)

    async def _do_mode(self, argument: str) -> None:
        await self._configure("mode", argument)

    async def _do_setup(self, argument: str) -> None:
        await self._ui.link.call("session.setup", command=argument or None)

    async def _do_ports(self, _: str) -> None:
        await doors.choose_port(self._ui, "port", "service")

    async def _do_publish(self, argument: str) -> None:
        await self._open_port("port", argument)

    async def _do_connect(self, argument: str) -> None:
        await self._open_port("service", argument)

    async def _do_terminal(self, argument: str) -> None:
        await open_terminal(self._ui, argument)

    async def _do_add_dir(self, argument: str) -> None:
        if not argument:
            raise UsageError("Name the folder, as in /add-dir ../library.")
        quote = await self._ui.link.call("session.jobs")
        choices = [Choice("yes", "Add it"), Choice("", "Leave it out")]
        if not quote["jobs"] or await self._ui.ask(
            Picker("Add the folder?", choices, _loss(quote))
        ):
            await doors.open_door(self._ui, "folder", argument)

    async def _do_trust(self, _: str) -> None:
        ui = self._ui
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

    async def _do_cost(self, _: str) -> None:
        transcript = self._ui.state.transcript
        spending, usage = transcript.spending, transcript.spending.usage
        lines = [
            f"{spending.cost} for {count(spending.requests, 'request')}, undone turns included",
            f"{usage.input:,} tokens in, of which {usage.cached:,} were cached; "
            f"{usage.output:,} out",
            f"{transcript.context_tokens:,} tokens are in the context",
        ]
        if spending.quotas:
            lines[0] = f"{count(spending.requests, 'request')}, undone turns included"
            lines.append(f"You have used {describe_quotas(spending.quotas, resets=True)}")
        if saved := spending.saved_usd:
            lines.append(
                f"Caching saved ${saved:.3f}"
                if saved > 0
                else f"Caching has cost ${-saved:.3f} so far"
            )
        if spending.misses:
            misses = (f"{number} {reason}" for reason, number in spending.misses.most_common())
            lines.append(f"Cache misses: {', '.join(misses)}")
        self._ui.say("\n".join(lines))

    async def _do_compact(self, argument: str) -> None:
        await self._ui.link.call("session.compact", focus=argument)

    async def _do_export(self, argument: str) -> None:
        saved = await self._ui.link.call("session.export", path=argument or None)
        self._ui.say(f"Wrote {saved['path']}.")

    async def _do_init(self, argument: str) -> None:
        await self._ui.link.call("session.send", text=f"{_INIT} {argument}".strip())

    async def _do_copy(self, _: str) -> None:
        replies = [block for block in self._ui.state.transcript.blocks if block.kind == "text"]
        if not replies:
            raise UsageError("There is no reply to copy yet.")
        self._ui.copy_to_clipboard(replies[-1].text)
        self._ui.say("Copied the last reply.")

    async def _do_theme(self, argument: str) -> None:
        name = argument or await self._ui.ask(Picker("Theme", ARGUMENTS["/theme"]))
        if name and name not in (choice.value for choice in ARGUMENTS["/theme"]):
            raise UsageError("/theme takes dark, light or auto.")
        if name:
            self._ui.choose_theme(name)

    async def _do_login(self, _: str) -> None:
        from agent.tui.widgets.welcome import Welcome

        if await self._ui.ask(Welcome(self._ui.link)):
            self._ui.say("Saved as your default. /login changes it.")

    async def _do_quit(self, _: str) -> None:
        await self._ui.action_quit()

    _do_exit, _do_clear, _do_resume = _do_quit, _do_new, _do_sessions

    async def _open_port(self, kind: str, target: str) -> None:
        if target:
            await doors.open_door(self._ui, kind, target)
        else:
            await doors.choose_port(self._ui, kind)

    async def _switch(self, session: str | None, same_settings: bool) -> None:
        left, busy = self._ui.link.session, self._ui.state.activity.busy
        await self._ui.link.switch(session, same_settings)
        if busy and left != session:
            self._ui.say("The session that you left is still working. /sessions returns to it.")

    async def _move(self, method: str, **params: object) -> bool:
        try:
            moved = await self._ui.link.call(f"session.{method}", **params)
        except RpcError as error:
            if error.tag != "changed_by_others":
                raise
            choices = [
                Choice("", "Leave everything as it is"),
                Choice("force", "Overwrite; it is saved first"),
                Choice("skip_conflicts", "Leave those files, and do the rest"),
            ]
            picker = Picker("Not only the agent changed these", choices, str(error).split("\n")[0])
            if not (answer := await self._ui.ask(picker)):
                return False
            return await self._move(method, **params | {answer: True})
        verb, back = ("Redid", "/undo") if method == "redo" else ("Undid", "/redo")
        lines = [f"{verb} {count(len(moved['turns']), 'turn')}. {back} reverses that."]
        lines += moved["files"]
        if method == "rewind" and moved.get("reach"):
            lines.append(moved["reach"])
        self._ui.say("\n".join(lines))
        for note in moved["notes"]:
            self._ui.say(note, "notice")
        return True

    async def _configure(self, name: str, given: str, text: str = "") -> None:
        ui = self._ui
        now = f"; now {getattr(ui.state.started, name)}" if ui.state.started else ""
        named = (name == "model" and ui.state.started and ui.state.started.named_models) or ()
        offered = [*(Choice(n, n, "from your settings") for n in named), *ARGUMENTS[f"/{name}"]]
        value = given or await ui.ask(Picker(f"Choose the {name}{now}", offered, text))
        if not value:
            return
        quote = await ui.link.call("session.quote", **{name: value})
        choices = [Choice("yes", f"Change to {value}"), Choice("", "Keep it as it is")]
        if (quote["tokens"] or quote["jobs"]) and not await ui.ask(
            Picker(f"Change the {name}?", choices, _loss(quote))
        ):
            return
        if (await ui.link.call("session.configure", **{name: value}))["deferred"]:
            ui.say(f"The {name} becomes {value} when this turn ends. Esc ends it now.")


def _options(argument: str, *known: str) -> dict[str, bool]:
    given, spelled = argument.split(), [f"--{name}" for name in known]
    if set(given).difference(spelled):
        raise UsageError(f"This moves one turn, and takes only {', '.join(spelled)}. Try /rewind.")
    return {word[2:].replace("-", "_"): True for word in given}


def _loss(quote: Json) -> str:
    if quote["jobs"]:
        return f"This restarts the sandbox, which ends {count(quote['jobs'], 'background job')}."
    lost = f"This loses the prompt cache: {compact(quote['tokens'])} tokens are read afresh"
    if quote["fresh_usd"] is None:
        return f"{lost}, at a price that is not known."
    before = "" if quote["cached_usd"] is None else f" instead of ${quote['cached_usd']:.4f}"
    return f"{lost}, for ${quote['fresh_usd']:.4f}{before}."
