"""The zip archive that a Word, Excel or PowerPoint file is."""

import io
import zipfile

from agent.tools.documents.parsers.sections import Unreadable

MOST_UNPACKED_BYTES = 2**30


def opened(data: bytes) -> io.BytesIO:
    """Checks the sizes that the archive states. One that lies meets the limit on memory."""
    file = io.BytesIO(data)
    parts = zipfile.ZipFile(file).infolist()
    if sum(part.file_size for part in parts) > MOST_UNPACKED_BYTES:
        raise Unreadable(f"unpacks to more than {MOST_UNPACKED_BYTES // 2**30} GiB. Split it")
    return file
