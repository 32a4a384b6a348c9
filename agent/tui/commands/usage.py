"""The commands about tokens and their cost."""

from textual.content import Content

from agent.protocol.quota import describe_quotas
from agent.text.wording import count
from agent.tui.commands.command import Command, Surface
from agent.tui.widgets.content import MUTED, one_line, plain
from agent.tui.widgets.dialogs import Page

_BAR_CELLS = 36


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


async def _context(ui: Surface, _: str) -> None:
    use = await ui.link.call("session.context")
    tokens, window = use["tokens"], use["window"]
    share = f"{tokens / window:.1%} of {window:,}" if window else "of an unknown window"
    lines = [plain(f"About {tokens:,} tokens, {share}. It is compacted at {use['compacts_at']:,}.")]
    lines.append(Content())
    for part in use["parts"]:
        fraction = part["tokens"] / tokens
        lines.append(
            plain(f"{part['name']:<21}{part['tokens']:>9,} {fraction:>4.0%} ")
            + plain("█" * round(fraction * _BAR_CELLS) or "▏", "$text-primary")
        )
    if use["largest"]:
        lines += [Content(), plain("The largest results", "bold")]
    for part in use["largest"]:
        lines.append(plain(f"{part['tokens']:>9,}  ") + plain(one_line(part["name"], 62), MUTED))
    await ui.ask(Page("What fills the context", Content("\n").join(lines), fits=True))


async def _compact(ui: Surface, argument: str) -> None:
    await ui.link.call("session.compact", focus=argument)


COMMANDS = (
    Command("cost", "tokens and dollars so far, and what caching saved", _cost, alias="usage"),
    Command("context", "what fills the model's window", _context),
    Command("compact", "replace the conversation by a summary; add what it must keep", _compact),
)
