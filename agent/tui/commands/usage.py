"""The commands about tokens and their cost."""

from agent.protocol.quota import describe_quotas
from agent.text.wording import count
from agent.tui.commands.command import Command, Surface


async def _cost(ui: Surface, _: str) -> None:
    transcript = ui.state.transcript
    spending, usage = transcript.spending, transcript.spending.usage
    lines = [
        f"{spending.cost} for {count(spending.requests, 'request')}, undone turns included",
        f"{usage.input:,} tokens in, of which {usage.cached:,} were cached; {usage.output:,} out",
        f"{transcript.context_tokens:,} tokens are in the context",
    ]
    if spending.quotas:
        lines[0] = f"{count(spending.requests, 'request')}, undone turns included"
        lines.append(f"You have used {describe_quotas(spending.quotas, resets=True)}")
    if saved := spending.saved_usd:
        lines.append(
            f"Caching saved ${saved:.3f}" if saved > 0 else f"Caching has cost ${-saved:.3f} so far"
        )
    if spending.misses:
        misses = (f"{number} {reason}" for reason, number in spending.misses.most_common())
        lines.append(f"Cache misses: {', '.join(misses)}")
    ui.say("\n".join(lines))


async def _compact(ui: Surface, argument: str) -> None:
    await ui.link.call("session.compact", focus=argument)


COMMANDS = (
    Command("cost", "tokens and dollars so far, and what caching saved", _cost),
    Command("compact", "replace the conversation by a summary; add what it must keep", _compact),
)
