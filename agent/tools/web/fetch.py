"""The `fetch` tool."""

import asyncio
from typing import Annotated
from urllib.parse import urljoin, urlsplit

from msgspec import Meta

from agent.sandbox.network.policy import Blocked
from agent.text.decoding import decode
from agent.tools.base import Arguments, Effect, Tool, ToolContext, ToolError, ToolOutput
from agent.tools.documents.formats import document_format
from agent.tools.documents.messages import Wanted
from agent.tools.documents.reading import show_document
from agent.tools.images import image_format, prepare_image

DESCRIPTION = "Get a web page as Markdown, or a document or image, from an allowed host."


class FetchArguments(Arguments):
    url: str
    offset: Annotated[int, Meta(ge=0, description="Where to go on")] = 0
    pages: str | int | float = ""
    find: str = ""


async def fetch(arguments: FetchArguments, context: ToolContext) -> ToolOutput:
    from agent.sandbox.network.download import DownloadFailed, download

    try:
        page = await download(arguments.url, context.sandbox.policy, document_format)
    except (Blocked, DownloadFailed) as error:
        raise ToolError(str(error)) from None
    if (kind := image_format(page.data)) and context.sees_images:
        return await asyncio.to_thread(prepare_image, page.url, page.data, kind)
    if (document := document_format(urlsplit(page.url).path, page.data)) and page.status < 400:
        if page.cut:
            most = f"{len(page.data) // 2**20} MiB"
            raise ToolError(f"{page.url} is over {most}. Download it with shell, and read that.")
        wanted = Wanted(
            characters=context.output_limit,
            pages=str(arguments.pages).strip(),
            find=arguments.find.strip(),
            offset=arguments.offset,
        )
        return await show_document(page.url, page.data, document, wanted, context)
    if (decoded := decode(page.data)) is None:
        raise ToolError(f"{page.url} is binary ({page.content_type}). Download it with shell.")
    text = decoded.text
    if "html" in page.content_type:
        text = await asyncio.to_thread(_as_markdown, page.data, page.charset, page.url)
    text = context.masker(text)  # Before it is cut into pages.
    if sought := arguments.find.strip().casefold():
        text = "\n".join(line for line in text.split("\n") if sought in line.casefold())
    end = arguments.offset + context.output_limit
    notes = []
    if page.status >= 400:
        notes.append(f"HTTP {page.status}")
    if page.redirected or "html" in page.content_type:
        notes.append(f"From {page.url}")
    if end < len(text):
        notes.append(f"{len(text):,} characters in all; go on with offset={end}")
    elif page.cut:
        notes.append("Only the start was downloaded")
    lines = [text[arguments.offset : end] or "(nothing)", *(f"[{note}]" for note in notes)]
    return ToolOutput("\n".join(lines), is_error=page.status >= 400)


def _as_markdown(data: bytes, charset: str | None, url: str) -> str:
    import contextlib

    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(data, "html.parser", from_encoding=charset)
    for tag in page(["script", "style", "noscript", "svg", "template", "nav", "img"]):
        tag.decompose()
    for link in page("a", href=True):
        with contextlib.suppress(ValueError):
            link["href"] = urljoin(url, str(link["href"]))
    converter = MarkdownConverter(
        heading_style="atx", escape_underscores=False, escape_asterisks=False
    )
    try:
        return converter.convert_soup(page).strip()
    except RecursionError:
        return page.get_text("\n", strip=True)


FETCH = Tool(
    name="fetch",
    description=DESCRIPTION,
    arguments=FetchArguments,
    effect=Effect.READS,
    run=fetch,
    summarise=lambda a: a.url,
)
