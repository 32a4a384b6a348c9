"""Trials of the limits on documents, large files and attachments."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain

from bench.limits.pictures import noisy_png
from bench.limits.place import MIB, Ending, Place, Rows, Trial, mebibytes
from rigs.documents import SCAN, pdf, video, word, workbook
from rigs.flood import endless, flooding
from rigs.script import call

_READING = "agent.tools.documents.reading"
_PARAGRAPH = b"<w:p><w:r><w:t>a</w:t></w:r></w:p>"


def _reading(
    name: str, make: Callable[[], bytes], **arguments: object
) -> Callable[[Place], Ending]:
    def run(place: Place) -> Ending:
        place.write(name, [make()])
        return place.calls(call("read", path=name, **arguments))

    return run


def _padded(size: int, place: Place) -> Ending:
    os.truncate(place.write("a.mp4", [video(["red"])]), size)
    return place.calls(call("read", path="a.mp4"))


def _far_line(megabytes: int, offset: int, place: Place) -> Ending:
    place.write("a.csv", mebibytes(megabytes, b"x" * 127 + b"\n"))
    return place.calls(call("read", path="a.csv", offset=offset, limit=5))


def _endless_pdf(place: Place) -> Ending:
    with flooding(endless(b"%PDF-1.4 "), 200, "application/pdf") as url:
        return place.calls(call("fetch", url=url), options=["--allow-host", url.split("/")[2]])


def _slow(place: Place) -> Ending:
    place.scale(_READING, "_MOST_SECONDS", 1)
    place.write("a.xlsx", [workbook(Rows=([number] * 10 for number in range(50_000)))])
    return place.calls(call("read", path="a.xlsx", offset=50_000))


def _greedy(place: Place) -> Ending:
    place.scale(_READING, "_MOST_MEMORY_BYTES", 256 * MIB)
    return _reading("a.docx", lambda: word(mebibytes(100, _PARAGRAPH)))(place)


def _many_at_once(place: Place) -> Ending:
    place.write("a.pdf", [pdf("one of many")])
    return place.calls(*(call("read", path="a.pdf", limit=9 + number) for number in range(20)))


def _as_video(seconds: int, size: int, place: Place) -> Ending:
    path = place.write("a.mp4", [video(["red"] * seconds)])
    os.truncate(path, max(size, path.stat().st_size))
    place.model.root = "/coding/v1"
    url = place.model.url.removesuffix("/v1") + place.model.root
    place.set(api_key="made-up")
    ending = place.ask("run", "Go", "--attach", "a.mp4", url=url)
    return ending.noting(f"as video: {b'video_url' in place.model.requests[-1].raw}")


def _attaching(files: int, make: Callable[[], Iterable[bytes]], place: Place) -> Ending:
    paths = [place.write(str(number), make()) for number in range(files)]
    return place.ask("run", "Go", *chain.from_iterable(("--attach", str(p)) for p in paths))


def _large_pictures(place: Place) -> Ending:
    place.scale("agent.session.attachments", "_MOST_MEDIA_BYTES", MIB)
    return _attaching(4, partial(noisy_png, 800), place)


ATTACHING: Rows = {
    "Attached files": [
        Trial("attaching 100 files", partial(_attaching, 100, lambda: [b"a"]), "10 files at most"),
        Trial("attaching 10 MiB of pictures, scaled to 1", _large_pictures, "Attach fewer"),
    ],
    "Their text": [
        Trial(
            "attaching 4 MiB of text",
            partial(_attaching, 1, partial(mebibytes, 4, b"a line of text\n")),
            "only its start is attached",
        )
    ],
}
TRIALS: Rows = {
    "How far into a text file `read` looks": [
        Trial("a line that is 2 GiB into a file", partial(_far_line, 2048, 2**24), "Use shell"),
        Trial("within: five lines of 200 MiB", partial(_far_line, 200, 1), "offset=6"),
    ],
    "A document or video": [
        Trial("a video of 2,560 MiB", partial(_padded, 2560 * MIB), "Split it"),
        Trial("within: one of 256 MiB", partial(_padded, 256 * MIB), "Frame at 0.00 s"),
    ],
    "A document for `fetch`": [Trial("an endless PDF", _endless_pdf, "is over 64 MiB")],
    "An Office file, unpacked": [
        Trial(
            "a Word file that unpacks to 10 GiB",
            _reading("a.docx", lambda: word(mebibytes(10 * 1024, b" "))),
            "unpacks to more than",
        )
    ],
    "Parsing a document": [
        Trial("the last of 50,000 rows, scaled to 1 s", _slow, "takes more than 1 s"),
        Trial("3,000,000 paragraphs, scaled to 256 MiB", _greedy, "256 MiB of memory"),
    ],
    "Documents that are parsed at once": [Trial("20 PDFs at once", _many_at_once, "one of many")],
    "Pictures from one document in a result": [
        Trial("100 scanned pages", _reading("a.pdf", lambda: pdf(*[SCAN] * 100)), "offset=21")
    ],
    "A video that is sent as video": [
        Trial("attaching a video of 200 MiB", partial(_as_video, 1, 200 * MIB), "video: False"),
        Trial("attaching a video of 3,000 s", partial(_as_video, 3000, 0), "video: False"),
        Trial("within: one of 20 MiB and 300 s", partial(_as_video, 300, 20 * MIB), "video: True"),
    ],
}
