"""The `read` tool."""

from dataclasses import replace
from typing import Annotated

from msgspec import Meta

from agent.sandbox.sandbox import Refused
from agent.text import notebook
from agent.text.wording import count
from agent.tools.base import Arguments, Effect, Tool, ToolContext, ToolOutput
from agent.tools.documents.formats import document_format
from agent.tools.documents.messages import Wanted
from agent.tools.documents.reading import check_size, show_document
from agent.tools.files import large
from agent.tools.files.changes import as_seen
from agent.tools.files.contents import BinaryFile, page_from, page_of, show_contents
from agent.tools.images import image_format

DESCRIPTION = (
    "Read a text file with line numbers, a PDF, Office file, notebook, image or video, or a folder."
)
_PAGES = "As 2,5-7: PDF pages to see, slides, sheets, seconds"


class ReadArguments(Arguments):
    path: str
    offset: Annotated[int, Meta(ge=0, description="First line, from 1")] = 1
    limit: Annotated[int, Meta(ge=1, description="Lines; default 2000")] = 2000
    column: Annotated[int, Meta(ge=0, description="Where in very long lines")] = 1
    pages: Annotated[str | int | float, Meta(description=_PAGES)] = ""
    find: str = ""


async def read(arguments: ReadArguments, context: ToolContext) -> ToolOutput:
    path = arguments.path
    wanted = Wanted(
        characters=context.output_limit * 2,
        pages=str(arguments.pages).strip(),
        find=arguments.find.strip(),
        offset=arguments.offset,
        lines=arguments.limit,
    )
    try:
        data = await context.sandbox.read_file(path)
    except Refused as refusal:
        if refusal.code == "folder":
            return await _list(path, wanted, context)
        is_large = refusal.code == "too_large"
        if is_large and (output := await _read_large(path, wanted, context, arguments.column)):
            return output
        raise
    output = await show_contents(path, data, wanted, context, arguments.column)
    return replace(output, seen=await as_seen(path, data, context))


async def _list(path: str, wanted: Wanted, context: ToolContext) -> ToolOutput:
    listing = await context.sandbox.list_folder(path, with_sizes=True)
    names = [f"{name}/" for name in listing.folders]
    names += [f"{name} ({count(size, 'byte')})" for name, size in listing.sizes.items()]
    names += [f"{name} (link)" for name in listing.links]
    return page_of(path, names or ["(empty folder)"], wanted, numbered=False)


async def _read_large(
    path: str, wanted: Wanted, context: ToolContext, column: int
) -> ToolOutput | None:
    """Reads a document, or some lines of a text. Images and notebooks stay too large."""
    sandbox = context.sandbox
    start, size = await sandbox.read_part(path, 0, large.BLOCK_BYTES)
    if image_format(start) or path.lower().endswith(notebook.SUFFIX):
        return None
    if kind := document_format(path, start):
        check_size(path, size)
        data = await large.read_whole(sandbox, path, size)
        return await show_document(path, data, document_format(path, data) or kind, wanted, context)
    encoding = large.encoding_of(start)
    if encoding is None:
        raise BinaryFile(path, size)
    lines, has_more = await large.lines_from(sandbox, path, encoding, max(wanted.offset, 1))
    whole = f"a file of {size:,} bytes"
    return page_from(lines, wanted, context.numbers_lines, column, whole, has_more)


READ = Tool(
    name="read",
    description=DESCRIPTION,
    arguments=ReadArguments,
    effect=Effect.READS,
    run=read,
    summarise=lambda a: a.path,
)
