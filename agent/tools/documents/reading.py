"""Has a document parsed in a confined child, and turns the answer into a result."""

import asyncio
import base64
import logging

import msgspec

from agent.sandbox.confined.launch import ChildFailed, run_child
from agent.storage.records import Clip
from agent.text.escaping import printable
from agent.text.wording import shorten
from agent.tools.base import ToolContext, ToolError, ToolOutput
from agent.tools.documents.formats import ENCRYPTED_OFFICE, Format
from agent.tools.documents.messages import Excerpt, ParserJob, Wanted
from agent.tools.images import image_format, prepare_image

logger = logging.getLogger(__name__)

MOST_DOCUMENT_BYTES = 256 * 2**20
_MOST_SECONDS = 60
_MOST_MEMORY_BYTES = 2 * 2**30
_MOST_ANSWER_BYTES = 64 * 2**20
_LARGEST_CLIP_BYTES = 20 * 2**20
_LONGEST_CLIP_SECONDS = 300
_CHILD = "agent.tools.documents.parsers.main"


def check_size(name: str, size: int) -> None:
    if size > MOST_DOCUMENT_BYTES:
        most = f"{MOST_DOCUMENT_BYTES // 2**20} MiB"
        raise ToolError(f"{name} has {size:,} bytes, and a document may have {most}. Split it.")


async def show_document(
    name: str, data: bytes, kind: Format, wanted: Wanted, context: ToolContext
) -> ToolOutput:
    if kind == ENCRYPTED_OFFICE:
        raise ToolError(f"{name} is encrypted. It takes a copy without a password.")
    if kind.parser is None:
        raise ToolError(
            f"{name} is an {kind.label}. Convert it to .docx, .xlsx or .pptx, as "
            "`soffice --headless --convert-to` does."
        )
    if kind.container and not context.sees_images:
        raise ToolError(f"{name} is a video, and this model cannot see images.")
    wanted = msgspec.structs.replace(wanted, pictures=context.sees_images)
    job = ParserJob(
        parser=kind.parser,
        container=kind.container,
        size=len(data),
        wanted=wanted,
        seconds=_MOST_SECONDS,
        memory_bytes=_MOST_MEMORY_BYTES,
    )
    excerpt = await _parsed(name, data, job)
    lines = [", ".join(filter(None, [f"{name}: {kind.label}", excerpt.summary]))]
    lines.append(excerpt.text or ("(no line holds that text)" if wanted.find else "(no text)"))
    images, labels = list[str](), list[str]()
    for picture in excerpt.pictures:
        if context.masker(picture.text) != picture.text:
            lines.append(f"[{picture.label} holds a key, so its picture is not shown.]")
        elif encoding := image_format(picture.data):
            shown = await asyncio.to_thread(prepare_image, name, picture.data, encoding)
            images += shown.images
            labels.append(picture.label)
    if labels and not kind.container:
        lines.append(f"[Shown as pictures, in order: {'; '.join(labels)}.]")
    if excerpt.next_offset:
        is_narrowed = wanted.pages or wanted.find
        rest = " and the same arguments" if is_narrowed else ", or look for a word with `find`"
        lines.append(f"[There is more. Go on with offset={excerpt.next_offset}{rest}.]")
    clips: tuple[Clip, ...] = ()
    is_whole = not (wanted.pages or wanted.find or excerpt.next_offset) and wanted.offset <= 1
    if context.sees_video and is_whole and (url := _video_url(data, kind, excerpt.seconds)):
        clips = (Clip(url, first_frame=0, frames=len(images)),)
    # The child may have been taken over by the document, so its answer is bounded here too.
    text = shorten(context.masker("\n".join(lines)), 2 * wanted.characters + 10_000)
    return ToolOutput(
        printable(text), images=tuple(images), clips=clips, is_partial=bool(excerpt.next_offset)
    )


async def _parsed(name: str, data: bytes, job: ParserJob) -> Excerpt:
    given = (msgspec.json.encode(job) + b"\n", data)
    try:
        answer = await run_child(_CHILD, given, job.seconds, _MOST_ANSWER_BYTES)
        excerpt = msgspec.json.decode(answer, type=Excerpt)
    except TimeoutError:
        raise ToolError(
            f"{name} takes more than {job.seconds} s to read. Split it, or ask for fewer pages."
        ) from None
    except (ChildFailed, msgspec.DecodeError, OSError) as error:
        logger.warning("The parser of %s failed: %s", name, error)
        raise ToolError(
            f"{name} stopped its parser. It is damaged, or needs more than "
            f"{job.memory_bytes // 2**20:,} MiB of memory. Get a sound or a smaller copy."
        ) from None
    if excerpt.problem:
        raise ToolError(f"{name} {printable(shorten(excerpt.problem, 400))}.")
    return excerpt


def _video_url(data: bytes, kind: Format, seconds: float) -> str | None:
    """Returns the video as a data URL, if it is short and in a container that Moonshot takes."""
    if len(data) > _LARGEST_CLIP_BYTES or not 0 < seconds <= _LONGEST_CLIP_SECONDS:
        return None
    is_webm = kind.container == "matroska" and b"webm" in data[:64]
    if not (is_webm or kind.container == "mp4"):
        return None
    return f"data:video/{'webm' if is_webm else 'mp4'};base64,{base64.b64encode(data).decode()}"
