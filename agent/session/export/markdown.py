"""Export to Markdown. Only the model's own formatting survives; all else is fenced."""

import re

from markdown_it import MarkdownIt

from agent.protocol.transcript import Block, Transcript
from agent.storage.records import Header
from agent.text.escaping import fenced, printable

_LABELS = {"reasoning": "Reasoning", "notice": "Note", "info": "Note", "error": "Error"}


def to_markdown(header: Header, transcript: Transcript) -> str:
    facts = f"{header.id}\n{header.workspace}\n{header.created}\n{transcript.spending.cost}"
    return (
        "\n\n".join(["# kimi-agent session", fenced(facts), *map(_block, transcript.blocks)]) + "\n"
    )


def _block(block: Block) -> str:
    images = [f"![image]({url})" for url in block.images if is_inline_image(url)]
    if block.kind == "user":
        parts = ["## You", fenced(block.text)]
    elif block.kind == "text":
        parts = [_reply(printable(block.text))]
    elif block.kind == "tool":
        outcome = fenced(block.diff, "diff") if block.diff else fenced(block.text)
        label = "**Tool call, failed**" if block.is_error else "**Tool call**"
        parts = [label, fenced(f"{block.name} {block.summary}"), outcome]
    else:
        parts = [f"**{_LABELS[block.kind]}**", fenced(block.text)]
    return "\n\n".join([*parts, *images])


def is_inline_image(url: str) -> bool:
    return bool(re.fullmatch(r"data:image/(png|jpeg|webp);base64,[A-Za-z0-9+/=]+", url))


def _reply(text: str) -> str:
    """Quotes a reply, so that an unclosed fence in it ends with the quotation."""
    quoted = "\n".join(f"> {line}".rstrip() for line in text.strip().split("\n"))
    parser = MarkdownIt().enable("table")
    links: list[str] = []
    parser.validateLink = lambda url: links.append(url) is None  # type: ignore[method-assign, func-returns-value]
    kinds = {
        part.type for token in parser.parse(quoted) for part in [token, *(token.children or [])]
    }
    active = kinds & {"html_block", "html_inline", "image"}
    plain_links = all(re.match(r"https?://|[^:]*$", url) for url in links)
    return quoted if plain_links and not active else fenced(text)
