"""Shows a subfolder's or an added folder's instructions once the agent touches a file under it."""

import asyncio
import os
import posixpath
import zlib
from pathlib import Path

from agent.context.conversation import Conversation
from agent.sandbox.sandbox import Refused, Sandbox
from agent.storage.records import Note
from agent.text.escaping import well_formed
from agent.text.harness_tags import harness_note
from agent.workspace.project.instructions import (
    FILE_NAMES,
    cut,
    imports_in,
    is_private,
    only_imports,
    text_of,
)


async def note_nested_instructions(
    path: str, sandbox: Sandbox, limit: int, conversation: Conversation
) -> None:
    workspace, top = sandbox.spec.workspace, sandbox.spec.folder_of(path)
    for parent in reversed(Path(posixpath.normpath(workspace / path)).parents):
        # The workspace's own instructions are in the prompt, and an added folder's are not.
        if parent == workspace or not parent.is_relative_to(top):
            continue
        folder = parent.relative_to(workspace) if top == workspace else parent
        room = limit
        for text, file in (await _texts_for(parent, top, sandbox, limit)).items():
            if room <= 0 or only_imports(text) or _is_in_header(text, conversation):
                continue
            name = os.path.relpath(file, workspace) if top == workspace else file
            about = well_formed(f"{name} {zlib.crc32(text.encode()):x}")
            known = (entry for entry in conversation.recent_records() if type(entry) is Note)
            if all(note.about != about for note in known):
                scope = "that folder" if file.parent == parent else f"{folder}/"
                told = f"Instructions from {name}, for {scope}:\n\n{cut(text, room)}"
                conversation.masker.look(str(name))
                conversation.record(Note(harness_note(well_formed(told)), about=about))
            room -= len(text)


async def _texts_for(folder: Path, top: Path, sandbox: Sandbox, limit: int) -> dict[str, Path]:
    """Returns each different text of a folder's instructions and their imports, with its file."""
    texts: dict[str, Path] = {}
    files = [folder / name for name in FILE_NAMES]
    tried = set(files)
    while files and sum(map(len, texts)) < limit:
        found = await asyncio.gather(*(_read(file, sandbox) for file in files))
        imported = []
        for file, text in zip(files, found, strict=True):
            if text and texts.setdefault(text, file) == file:
                names = (each.name for each in imports_in(text[:limit]))
                imported += [Path(os.path.normpath(file.parent / name)) for name in names]
        allowed = (file for file in imported if file.is_relative_to(top) and not is_private(file))
        files = [file for file in dict.fromkeys(allowed) if file not in tried]
        tried.update(files)
    return texts


async def _read(file: Path, sandbox: Sandbox) -> str:
    """Reads as the file tools do, so that what is hidden from them stays hidden."""
    try:
        return (text_of(await sandbox.read_file(str(file))) or "").strip()
    except Refused:
        return ""


def _is_in_header(text: str, conversation: Conversation) -> bool:
    header = conversation.header
    parts = [header.system, *(p["content"] for p in header.preface if p["role"] == "system")]
    section = f"\n\n{conversation.masker(text)}\n\n## "
    return any(section in f"{part}\n\n## " for part in parts)
