"""Draws the sidebar panel."""

from collections.abc import Iterator
from typing import Any

import blf
import bpy

from . import settings
from .conversation import current
from .operators import OFFLINE

_ICONS = {
    "user": "USER",
    "reply": "LIGHT",
    "tool": "DOT",
    "note": "INFO",
    "scene": "CHECKMARK",
    "error": "ERROR",
}
_MOST_LINES = 28


class Panel(bpy.types.Panel):
    bl_idname = "KIMI_AGENT_PT_chat"
    bl_label = "Kimi"
    bl_category = "Kimi"
    bl_space_type = "VIEW_3D"
    bl_region_type = "UI"

    def draw(self, context: Any) -> None:
        layout, draft = self.layout, context.window_manager.kimi_agent
        if not settings.may_send():
            _paragraph(layout.column(align=True), OFFLINE, "INTERNET_OFFLINE")
            layout.operator("extensions.userpref_allow_online", text="Allow online access")
        layout.prop(draft, "prompt", text="", placeholder="What to build or change")
        layout.prop(draft, "reference", text="", placeholder="Reference image")
        row = layout.row(align=True)
        row.operator("kimi_agent.send")
        row.operator("kimi_agent.stop")
        row.operator("kimi_agent.undo")
        row.operator("kimi_agent.new_chat", text="", icon="FILE_NEW")
        said, column = current.transcript, layout.column(align=True)
        _paragraph(column, said.status[:160], "SORTTIME" if current.is_busy else "RADIOBUT_OFF")
        unpriced = "Subscription" if said.has_subscription else "Cost unknown"
        cost = unpriced if said.cost is None else f"${said.cost:.4f}"
        _paragraph(column, " · ".join(filter(None, [cost, place()])), "BLANK1")
        if current.approval:
            _draw_approval(layout.box(), current.approval)
        _draw_entries(layout)


def redraw() -> None:
    for window in bpy.context.window_manager.windows:
        for area in window.screen.areas:
            for region in area.regions:
                if area.type == "VIEW_3D" and region.type == "UI":
                    region.tag_redraw()


def place() -> str:
    copy = "In the sandbox" if current.transcript.is_sandboxed else "On a copy, with no sandbox"
    return {"sandbox": copy, "live": "Outside the sandbox"}.get(current.where, "")


def question(asked: dict[str, Any]) -> str:
    if asked["kind"] == "live":
        return "Run this in your open Blender, outside the sandbox? It can reach all your files."
    if asked["kind"] == "host_command":
        return "Run this on your machine, outside the sandbox? It can reach all your files."
    if asked["kind"] == "door":
        return "Open this door in the sandbox, while the session is open?"
    outside = "" if current.transcript.is_sandboxed else ", outside the sandbox"
    return f"Allow {asked['tool'] or 'this host'}{outside}?"


def _draw_approval(box: Any, asked: dict[str, Any]) -> None:
    """Draws a question. All of the code is shown, however long, and the buttons come after it."""
    live = asked["kind"] == "live"
    heading = box.column(align=True)
    heading.alert = live or asked["kind"] == "host_command" or not current.transcript.is_sandboxed
    _paragraph(heading, question(asked), "ERROR")
    column = box.column(align=True)
    column.scale_y = 0.75
    # Numbered, so that a wrapped line cannot pass for a new one, nor a new one for a comment's end.
    lines = "\n".join(filter(None, [asked["subject"], asked["diff"]])).split("\n")
    for number, line in enumerate(lines, 1):
        for part, text in enumerate(_wrapped(line)):
            column.label(text=f"      {text}" if part else f"{number:<3} {text}", translate=False)
    row = box.row(align=True)
    row.operator("kimi_agent.answer", text="Run once" if live else "Allow once").allow = True
    row.operator("kimi_agent.answer", text="Deny").allow = False


def _draw_entries(layout: Any) -> None:
    undone = {turn.id for turn in current.turns if not turn.in_chat}
    kept = {"", *(turn.id for turn in current.turns)} - undone
    shown: list[tuple[str, list[str]]] = []
    room = _MOST_LINES
    for entry in reversed(current.transcript.entries):
        if room > 0 and entry.turn in kept and entry.text.strip():
            lines = list(_wrapped(entry.text.strip()[-4000:]))
            shown.insert(0, (entry.kind, lines))
            room -= len(lines)
    if not shown:
        return
    box = layout.box()
    for kind, lines in shown:
        column = box.column(align=True)
        column.scale_y, column.alert, column.active = 0.75, kind == "error", kind != "tool"
        _labels(column, lines, _ICONS[kind])


def _paragraph(column: Any, text: str, icon: str) -> None:
    _labels(column, list(_wrapped(text)), icon)


def _labels(column: Any, lines: list[str], icon: str) -> None:
    for number, line in enumerate(lines):
        column.label(text=line, icon="BLANK1" if number else icon, translate=False)


def _wrapped(text: str) -> Iterator[str]:
    """Wraps a text by its measured width, since Blender cuts the middle out of a wide label."""
    preferences = bpy.context.preferences
    scale = preferences.system.ui_scale or 1
    blf.size(0, preferences.ui_styles[0].widget.points * scale)
    room = max(bpy.context.region.width - 92 * scale, 60)
    for source in text.replace("\r\n", "\n").expandtabs(4).split("\n"):
        line = ""
        for letter in (c if c.isprintable() else ascii(c)[1:-1] for c in source):
            if blf.dimensions(0, line + letter)[0] > room:
                cut = line.rfind(" ", len(line) // 2) + 1 or len(line)
                yield line[:cut]
                line = line[cut:]
            line += letter
        yield line
