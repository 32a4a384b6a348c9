"""The child's entry point. It reads a job and a document on stdin, and prints an excerpt."""

import importlib
import os
import sys
import warnings

import msgspec

from agent.sandbox.confined.confine import confine
from agent.text.wording import in_one_line
from agent.tools.documents.messages import Excerpt, ParserJob
from agent.tools.documents.parsers.sections import Unreadable, excerpt

# The standard library loads these on first use, which would be too late.
_LATE_IMPORTS = (
    *("encodings.cp437", "encodings.ascii", "encodings.latin_1", "encodings.cp1252"),
    *("encodings.utf_16", "encodings.utf_16_le", "encodings.utf_16_be", "encodings.utf_8_sig"),
)
_LIBXML_NO_MEMORY = 2


def main() -> None:
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=ParserJob)
    sys.stdout.buffer.write(msgspec.json.encode(_answer(job)))
    sys.stdout.buffer.flush()
    os._exit(0)


def _answer(job: ParserJob) -> Excerpt:
    warnings.simplefilter("ignore")
    sys.modules["numpy"] = None  # type: ignore[assignment]  # It is optional, and starts threads.
    try:
        parser = importlib.import_module(f"{__package__}.{job.parser}")
        for name in _LATE_IMPORTS:
            importlib.import_module(name)
    except ImportError as error:
        return Excerpt(problem=f"needs a library that does not load ({error}). Reinstall the agent")
    try:
        confine(job.seconds + 1, job.memory_bytes, getattr(parser, "FOLDERS", ()))
    except OSError as error:
        cause = f"this system cannot confine its parser ({error})"
        return Excerpt(problem=f"is not read, since {cause}. Convert it to text first")
    try:
        return excerpt(parser.parse(sys.stdin.buffer.read(job.size), job), job.wanted)
    except Unreadable as error:
        return Excerpt(problem=str(error))
    except Exception as error:  # A parser can fail in any way on a damaged file.
        if isinstance(error, MemoryError) or getattr(error, "code", None) == _LIBXML_NO_MEMORY:
            most = f"{job.memory_bytes // 2**20:,} MiB"
            return Excerpt(problem=f"needs more than {most} of memory to read. Split it")
        cause = in_one_line(str(error).strip(".") or type(error).__name__, 150)
        return Excerpt(problem=f"is damaged or incomplete ({cause}). Get a sound copy")
