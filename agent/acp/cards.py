"""A tool call as an editor shows it."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
from acp import schema

from agent.acp.blocks import code_span, image_block, one_line, text_block
from agent.protocol.events import USER_COMMAND, ToolFinished
from agent.text.escaping import fenced, printable, well_formed

Content = (
    schema.ContentToolCallContent
    | schema.FileEditToolCallContent
    | schema.TerminalToolCallContent
    | schema.ToolCallContentSession
)
Status = Literal["pending", "in_progress", "completed", "failed"]

_KINDS: dict[str, schema.ToolKind] = {
    **dict.fromkeys(("shell", "job", "git", "blender", "godot", USER_COMMAND), "execute"),
    **dict.fromkeys(("read", "skill"), "read"),
    **dict.fromkeys(("write", "edit"), "edit"),
    **dict.fromkeys(("task", "plan"), "think"),
    "search": "search",
    "fetch": "fetch",
    "browser": "fetch",
}
_HUNK = re.compile(r"^@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@$", re.MULTILINE)


@dataclass
class CallCard:
    tool: str
    arguments: str
    summary: str
    folder: Path
    """The workspace, as the editor names it."""
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    """The model's own ids repeat."""

    def __post_init__(self) -> None:
        try:
            self.given = msgspec.json.decode(well_formed(self.arguments), type=dict[str, Any])
        except (msgspec.MsgspecError, RecursionError):
            self.given = {}
        path = self.given.get("path") if self.tool in ("read", "write", "edit") else None
        self._path = (
            well_formed(os.path.normpath(self.folder / path)) if isinstance(path, str) else None
        )

    def start(self) -> schema.ToolCallStart:
        return schema.ToolCallStart(**self.description(), status="in_progress")

    def description(self) -> dict[str, Any]:
        kind = _KINDS.get(self.tool, "other")
        return {
            "tool_call_id": self.id,
            "title": self._title(kind),
            "name": one_line(self.tool),
            "kind": kind,
            "locations": self._locations(self.given.get("offset")),
            "raw_input": self.given or None,
        }

    def update(
        self, status: Status | None, content: list[Content] | None = None
    ) -> schema.ToolCallProgress:
        return schema.ToolCallProgress(tool_call_id=self.id, status=status, content=content)

    def finish(self, event: ToolFinished) -> schema.ToolCallProgress:
        content = self.changes(event.diff) if event.diff else []
        # The first line only repeats the diff, but later ones may report errors.
        if event.text.strip() and (not content or "\n" in event.text.strip()):
            content.append(verbatim(event.text))
        content += [
            schema.ContentToolCallContent(content=image_block(url)) for url in event.images or ()
        ]
        update = self.update("failed" if event.is_error else "completed", content)
        if hunk := _HUNK.search(event.diff or ""):
            update.locations = self._locations(int(hunk[2]))
        return update

    def changes(self, diff: str) -> list[Content]:
        """Editors want the text before and after, which a unified diff has for each hunk."""
        _, *parts = _HUNK.split(diff)
        if not (self._path and parts):
            return [verbatim(diff, "diff")]
        content: list[Content] = []
        for old_start, body in zip(parts[::3], parts[2::3], strict=True):
            lines = printable(body).split("\n")
            old, new = (
                "".join(f"{line[1:]}\n" for line in lines if line.startswith((" ", mark)))
                for mark in "-+"
            )
            created = old_start == "0" and len(parts) == 3
            content.append(
                schema.FileEditToolCallContent(
                    path=self._path, old_text=None if created else old, new_text=new
                )
            )
            content += [verbatim(line) for line in lines if line.startswith("[")]  # It was cut.
        return content

    def _title(self, kind: schema.ToolKind) -> str:
        tool, summary = one_line(self.tool, 80), one_line(self.summary)
        if self.tool in ("shell", USER_COMMAND):
            return summary or tool
        # Editors show the titles of commands and edits as they are, and may render the rest.
        if kind == "execute":
            return f"{tool} {summary}"
        if kind == "edit":
            return f"{tool.capitalize()} {summary}"
        verb = tool.capitalize() if tool.isalpha() else code_span(tool or "?")
        return f"{verb} {code_span(summary)}" if summary else verb

    def _locations(self, line: object) -> list[schema.ToolCallLocation] | None:
        number = line if type(line) is int and 0 < line < 2**32 else None
        return [schema.ToolCallLocation(path=self._path, line=number)] if self._path else None


def verbatim(text: str, language: str = "text") -> Content:
    return schema.ContentToolCallContent(content=text_block(fenced(text, language)))
