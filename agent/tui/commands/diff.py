"""The /diff command."""

from agent.errors import UsageError
from agent.tui.commands.command import Command, Surface, choices_from


async def _diff(ui: Surface, argument: str) -> None:
    from agent.tui.widgets.diff.browser import DiffBrowser

    if argument not in ("", "all", "--all"):
        raise UsageError("/diff shows the last turn, and /diff all the whole session.")
    whole_session = bool(argument)
    changes = await ui.link.call("session.changes", all=whole_session)
    if not (changes["files"] or whole_session):  # The last turn may have been only a question.
        whole_session, changes = True, await ui.link.call("session.changes", all=True)
    if not changes["files"]:
        ui.say("This session has changed no file that undo covers.")
        return
    browser = DiffBrowser(ui.link, changes, whole_session)
    await ui.ask(browser)
    if browser.done:
        ui.say("\n".join(browser.done))


COMMANDS = (
    Command(
        "diff",
        "browse the changes by file, and put one back; all, the whole session's",
        _diff,
        choices_from({"all": "the whole session, and not only the last turn"}),
    ),
)
