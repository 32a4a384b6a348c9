"""The slash commands that are not prompts. The session expands custom ones itself."""

from agent.errors import UsageError
from agent.session.controller import SessionController
from agent.session.undo import UndoRequest
from agent.text.wording import name_paths

BUILT_IN = {
    "compact": ("Replace the conversation so far with a summary", "what the summary must keep"),
    "undo": ("Take back the last turn and its changes to files", ""),
    "redo": ("Put back the turn that was undone", ""),
    "away": ("Go on without me: guess at questions, and refuse approvals for now", ""),
    "back": ("Ask me again", ""),
}
"""Each with its description, and a hint for its argument."""


def built_in_command(prompt: str) -> tuple[str, str] | None:
    """Splits a built-in command into its name and its argument."""
    first, *rest = prompt.split(maxsplit=1) or [""]
    if first.startswith("/") and first[1:] in BUILT_IN:
        return first[1:], "".join(rest).strip()
    return None


def changes_presence(prompt: str, controller: SessionController) -> bool:
    """Runs /away or /back. They wait for no turn, since that may be waiting for the user."""
    name, argument = built_in_command(prompt) or ("", "")
    if name not in ("away", "back"):
        return False
    if argument:
        raise UsageError(f"/{name} takes nothing. Send the task as a message of its own.")
    controller.presence.set_away(name == "away")
    return True


async def run_command(name: str, argument: str, controller: SessionController) -> str:
    """Runs a built-in command. Returns what to tell the user, beyond the session's own events."""
    if name == "compact":
        await controller.compact(argument)
        return ""
    options, known = set(argument.split()), ["--force", "--skip-conflicts"]
    if name == "undo":
        known.append("--git")
    if options.difference(known):
        raise UsageError(f"/{name} takes only {', '.join(known)}.")
    request = UndoRequest(
        undo=name == "undo",
        force="--force" in options,
        skip_conflicts="--skip-conflicts" in options,
        git="--git" in options,
    )
    outcome = await controller.undo(request)
    verb = "Undid" if request.undo else "Put back"
    changed = name_paths(outcome.files) or "no file changed"
    return " ".join([f"{verb} the turn: {changed}.", *outcome.notes])
