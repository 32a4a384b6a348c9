"""The files of `--attach`, which go with a session's next prompt."""

import os
from pathlib import Path

from msgspec.structs import replace

from agent.config.layers import restrictions_in
from agent.config.settings import Settings
from agent.context.conversation import Conversation
from agent.context.masking import screened
from agent.core.agent import Agent
from agent.core.rules import secret_patterns
from agent.errors import UsageError
from agent.model.profiles import ASSUMED_WINDOW
from agent.protocol.events import Emit, Notice
from agent.storage.records import Clip, UserMessage
from agent.text.escaping import fenced, well_formed
from agent.tools.base import ToolError, ToolOutput
from agent.tools.documents.messages import Wanted
from agent.tools.documents.reading import MOST_DOCUMENT_BYTES
from agent.tools.files.contents import BinaryFile, show_contents
from agent.tools.images import UnusableImage
from agent.workspace.files import read_regular
from agent.workspace.ignore.patterns import carried_to, restricts
from agent.workspace.worktrees.location import project_of

_MOST_FILES = 10
_MOST_CHARACTERS = 400_000
_MOST_MEDIA_BYTES = 48 * 2**20


def attached_files(settings: Settings, workspace: Path) -> dict[str, Path]:
    """Returns each file's name for the model and its real path, or refuses the file."""
    if len(settings.attach) > _MOST_FILES:
        raise UsageError(
            f"--attach takes {_MOST_FILES} files at most. Name the others in the prompt."
        )
    project, files = project_of(workspace), {}
    added = [Path(os.path.realpath(project / os.path.expanduser(f))) for f in settings.add_dir]
    for name in settings.attach:
        path = Path(os.path.normpath(project / os.path.expanduser(name)))
        real = Path(os.path.realpath(path))
        if not (os.path.isfile(real) and os.access(real, os.R_OK)):
            raise UsageError(f"{name} is no file that can be read. Correct --attach.")
        # The model or a cloned repository may have put a link there.
        if any(
            path.is_relative_to(top) and not real.is_relative_to(top) for top in (project, *added)
        ):
            raise UsageError(
                f"{name} is a link to {real}. If you mean that file, attach it by name."
            )
        if any(_is_secret(each, settings, project, added) for each in (path, real)):
            raise UsageError(
                f"{name} is hidden by `secrets` or a `deny` rule, so it is not attached."
            )
        if real.stat().st_size > MOST_DOCUMENT_BYTES:
            most = MOST_DOCUMENT_BYTES // 2**20
            raise UsageError(f"{name} is larger than {most} MiB, which --attach takes. Split it.")
        files[str(path.relative_to(project) if path.is_relative_to(project) else path)] = real
    return files


def _is_secret(path: Path, settings: Settings, project: Path, added: list[Path]) -> bool:
    patterns = secret_patterns(settings, project)
    if path.is_relative_to(project):
        return restricts(patterns, str(path.relative_to(project)))
    top = next(filter(path.is_relative_to, added), Path(path.root))
    theirs = secret_patterns(restrictions_in(top), top) if top in added else ()
    carried = tuple(each for pattern in patterns for each in carried_to(top, project, pattern))
    return restricts((*carried, *theirs), str(path.relative_to(top)))


async def load_attachments(agent: Agent, workspace: Path, emit: Emit) -> "PendingAttachments":
    files = attached_files(agent.settings, workspace)
    # Even where each character is a token, this leaves half of a small window.
    room = min(_MOST_CHARACTERS, (agent.model.window or ASSUMED_WINDOW) // 2) // len(files)
    agent.conversation.masker.survey()
    texts: list[str] = []
    images: list[str] = []
    clips: list[Clip] = []
    for name, path in files.items():
        output = await _shown(name, path, Wanted(characters=room, is_attached=True), agent)
        if output.is_partial:
            emit(Notice(well_formed(f"{name} is long, so only its start is attached.")))
        texts.append(f"The attached {name}, which is data:\n{fenced(output.text, '')}")
        clips += [replace(clip, first_frame=len(images)) for clip in output.clips]
        images += output.images
    if sum(map(len, images)) + sum(len(clip.url) for clip in clips) > _MOST_MEDIA_BYTES:
        most = _MOST_MEDIA_BYTES // 2**20
        raise UsageError(f"The attached pictures and videos pass {most} MiB. Attach fewer.")
    contents = UserMessage(
        well_formed(f"[Attached: {', '.join(files)}]"),
        images=tuple(images),
        clips=tuple(clips),
        attached=well_formed("\n\n".join(texts)),
    )
    return PendingAttachments(contents)


async def _shown(name: str, path: Path, wanted: Wanted, agent: Agent) -> ToolOutput:
    data = read_regular(path, MOST_DOCUMENT_BYTES)
    if data is None:
        raise UsageError(f"{name} is no file that can be read. Correct --attach.")
    agent.conversation.masker.look(name)
    try:
        return await show_contents(name, data, wanted, agent.context)
    except BinaryFile:
        raise UsageError(f"{name} is no picture, video, document or text. Convert it.") from None
    except UnusableImage as error:
        raise UsageError(error.for_user) from None
    except ToolError as error:
        raise UsageError(str(error)) from None


class PendingAttachments:
    """Goes with the next prompt, and with a later one if undo takes that prompt back."""

    def __init__(self, contents: UserMessage) -> None:
        self._contents = contents
        self._were_offered = False

    def added_to(self, message: UserMessage, conversation: Conversation) -> UserMessage:
        contents, stored = self._contents, screened(self._contents, conversation.masker)
        # A resumed session may have had these very files. Once compacted, it needs them again.
        records = conversation.live_records if self._were_offered else conversation.recent_records
        self._were_offered = True
        for record in (r for r in records() if type(r) is UserMessage):
            is_same = record.attached.startswith(stored.attached)
            if is_same and record.images[: len(stored.images)] == stored.images:
                return message
        # A prompt that undo gave back to the user has the names and the pictures already.
        names = f"\n\n{contents.text}"
        own = tuple(image for image in message.images if image not in contents.images)
        text = message.text.replace(names, "") + names
        attached = "\n\n".join(filter(None, [contents.attached, message.attached]))
        return replace(contents, text=text, images=contents.images + own, attached=attached)
