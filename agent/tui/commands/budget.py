"""The command that shows the session's budget, and changes it."""

from agent.tui.commands.command import Command, Surface


async def _budget(ui: Surface, argument: str) -> None:
    amount = argument.replace("tokens", "").strip().removeprefix("$")
    name = "budget_tokens" if "tokens" in argument else "budget"
    answer = await ui.link.call("session.budget", **({name: amount} if argument else {}))
    lines = [f"The {budget}." for budget in answer["budgets"]]
    ui.say(answer["refusal"] or "\n".join(lines) or "There is no budget. Set one with /budget USD.")


COMMANDS = (Command("budget", "show the session's budget; add USD to change it", _budget),)
