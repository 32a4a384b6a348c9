"""Shows a subfolder's or an added folder's AGENTS.md once the agent touches a file under it."""

import posixpath
import zlib
from pathlib import Path

from agent.context.conversation import Conversation
from agent.sandbox.sandbox import Refused, Sandbox
from agent.storage.records import Note
from agent.text.decoding import decode
from agent.text.escaping import well_formed
from agent.text.harness_tags import harness_note
from agent.workspace.project.instructions import FILE_NAME, tidied


async def note_nested_instructions(
    path: str, sandbox: Sandbox, limit: int, conversation: Conversation
) -> None:
    workspace, top = sandbox.spec.workspace, sandbox.spec.folder_of(path)
    for parent in reversed(Path(posixpath.normpath(workspace / path)).parents):
        # The workspace's own instructions are in the prompt, and an added folder's are not.
        if parent == workspace or not parent.is_relative_to(top):
            continue
        folder = parent.relative_to(workspace) if top == workspace else parent
        try:
            data = await sandbox.read_file(f"{folder}/{FILE_NAME}")
        except Refused:
            continue
        decoded, about = decode(data), well_formed(f"{folder}/{FILE_NAME} {zlib.crc32(data):x}")
        known = (entry for entry in conversation.recent_records() if type(entry) is Note)
        if decoded and decoded.text.strip() and all(note.about != about for note in known):
            text = (
                f"Instructions from {folder}/{FILE_NAME}, for that "
                f"folder:\n\n{tidied(decoded.text, limit)}"
            )
            conversation.record(Note(harness_note(well_formed(text)), about=about))
