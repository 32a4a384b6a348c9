"""A video as frames that are spread over its length, each labelled with its time."""

import io
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import av
import av.subtitles.codeccontext  # av would import these on first use, which is too late.
import av.subtitles.stream
from PIL import Image, ImageDraw, ImageFont

from agent.text.wording import shorten
from agent.tools.documents.messages import MOST_PICTURES, ParserJob
from agent.tools.documents.parsers.pictures import encoded
from agent.tools.documents.parsers.sections import Parsed, Section, Unreadable

_SIDE, _SIDE_OF_ONE = 1024, 1920
_STRIP = 30
_FONT = ImageFont.load_default(20)
_TIME = r"\s*((?:\d{1,6}:){0,2}\d{1,9}(?:\.\d+)?)\s*s?\s*"


def parse(data: bytes, job: ParserJob) -> Parsed:
    container = av.open(io.BytesIO(data), "r", format=job.container, metadata_errors="replace")
    if not container.streams.video:
        raise Unreadable("has no video, and the model cannot hear sound")
    stream = container.streams.video[0]
    if stream.codec_context is None:
        raise Unreadable("is in a codec that cannot be decoded here. Convert it to H.264")
    stream.codec_context.thread_count = 1
    seconds = _length(container, stream)
    summary = f"{seconds:.2f} s, {stream.width} x {stream.height}"
    if container.streams.audio:
        summary += ". Its sound is not heard"
    times = _times(job.wanted.pages, seconds)
    return Parsed(summary, _frames(container, stream, times), seconds)


def _length(container: Any, stream: Any) -> float:
    if stream.duration:
        return float(stream.duration * stream.time_base)
    if container.duration:
        return float(container.duration / av.time_base)
    # A browser's recording does not state it.
    last = max((packet.pts or 0 for packet in container.demux(stream)), default=0)
    return float((last - (stream.start_time or 0)) * stream.time_base)


def _times(pages: str, length: float) -> list[float]:
    parts = (pages or "0-").split(",")
    times: list[float] = []
    for part in parts[:MOST_PICTURES]:
        found = re.fullmatch(rf"{_TIME}(-(?:{_TIME})?)?", part)
        first = _seconds(found[1]) if found else -1
        last = min(_seconds(found[3]) if found and found[3] else length, length)
        if not found or first > last + 0.005:
            raise Unreadable(
                f"lasts {length:.2f} s, so `pages` cannot be {shorten(pages, 40)!r}. "
                "Give seconds, such as 3.5 or 10-20"
            )
        steps = max(MOST_PICTURES // len(parts), 1) if found[2] else 1
        times += [first + (last - first) * n / max(steps - 1, 1) for n in range(steps)]
    return sorted(times)


def _seconds(clock: str) -> float:
    return float(sum(float(part) * 60**n for n, part in enumerate(reversed(clock.split(":")))))


def _frames(container: Any, stream: Any, times: list[float]) -> Iterator[Section]:
    side, shown = _SIDE if len(times) > 1 else _SIDE_OF_ONE, None
    origin = float((stream.start_time or 0) * stream.time_base)
    for time in times:
        frame = _frame_at(container, stream, origin + time)
        if frame is not None and frame.time != shown:
            shown, label = frame.time, f"{max(frame.time - origin, 0):.2f} s"
            yield Section(f"Frame at {label}", [], partial(_picture, frame, label, side))
    if shown is None:
        raise Unreadable("is damaged or incomplete: no frame can be decoded. Get a sound copy")


def _frame_at(container: Any, stream: Any, time: float) -> Any:
    """Returns the frame that is on screen at that time, or the last before any damage."""
    found = None
    # Some containers land after the place that is sought.
    for earlier in (0, 2, 20, time):
        try:
            container.seek(int(max(time - earlier, 0) / stream.time_base), stream=stream)
            for frame in container.decode(stream):
                if frame.time is None:
                    continue
                if frame.time > time + 0.005:
                    found = found or (frame if earlier >= time else None)
                    break
                found = frame
        except av.FFmpegError:
            pass
        if found is not None:
            break
    return found


def _picture(frame: Any, label: str, side: int) -> bytes:
    scale = min(side / max(frame.width, frame.height), 1)
    width, height = (max(round(size * scale), 1) for size in (frame.width, frame.height))
    scaled = frame.reformat(width, height, "rgb24", interpolation="AREA", threads=1)
    image = scaled.to_image().rotate(frame.rotation, expand=True)
    labelled = Image.new("RGB", (max(image.width, 120), image.height + _STRIP))
    labelled.paste(image, (0, _STRIP))
    ImageDraw.Draw(labelled).text((6, 3), label, fill="white", font=_FONT)
    return encoded(labelled)
