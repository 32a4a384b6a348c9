"""Keeps what the panel shows of a conversation."""

from dataclasses import dataclass

from .kit.blocks import KINDS, listed
from .kit.delta import split
from .link import Json
from .merge import Merged

_MOST_ENTRIES = 200
_DOINGS = {
    "blender_inspect": "Checking the scene",
    "blender_look": "Looking at the scene",
    "blender_api": "Looking up the API",
}


@dataclass
class TranscriptEntry:
    """One message in the panel."""

    kind: str
    """It is one of user, reply, tool, note, scene and error."""
    text: str
    turn: str = ""


class PanelTranscript:
    """The panel's messages, status and cost, as the daemon's events change them."""

    def __init__(self) -> None:
        self.entries: list[TranscriptEntry] = []
        self.status = "Ready"
        self.cost: float | None = 0.0
        self.has_subscription = False
        self.turn = ""
        self.is_sandboxed = True
        self._reply: TranscriptEntry | None = None
        self._written = 0

    def add(self, kind: str, text: str) -> TranscriptEntry:
        self.entries = [*self.entries[-_MOST_ENTRIES:], TranscriptEntry(kind, text, self.turn)]
        return self.entries[-1]

    def hear(self, event: Json) -> None:
        match event["type"]:
            case "session":
                self.is_sandboxed = event["sandbox"] != "none"
            case "user":
                self.add("user", event["text"])
            case "step" | "retry":
                if self._reply and event["type"] == "retry":
                    self._reply.text = ""
                self._reply, self._written = None, 0
                self.status = "Thinking…"
                if event["type"] == "retry":
                    self.status = f"Retrying in {event['delay_seconds']:.0f} s: {event['reason']}"
            case "text_delta":
                self._reply = self._reply or self.add("reply", "")
                self._reply.text += event["text"]
                self.status = "Answering…"
            case "call_delta":
                self._written += len(event["text"])
                self.status = f"Writing code… {self._written:,} characters"
            case "tool_call":
                lines = event["summary"].count("\n") + 1
                code = f"Running {lines} lines of code" if lines > 1 else "Running 1 line of code"
                other = _DOINGS.get(event["name"]) or f"{event['name']} {event['summary'][:80]}"
                self.status = self.add("tool", code if event["name"] == "blender" else other).text
            case "tool_result" if event["is_error"]:
                self.add("note", event["text"][:160])
            case "usage":
                known = self.cost is not None and event["cost_usd"] is not None
                self.cost = self.cost + event["cost_usd"] if known else None
                self.has_subscription = bool(event.get("subscription"))
            case "progress":
                self.status = event["text"]
            case "notice":
                self.add("note", event["text"])
            case "result" if event["error"]:
                self.add("note" if event["status"] == "interrupted" else "error", event["error"])

    def tell_of(self, merged: Merged, verb: str) -> None:
        back = merged.reverse.delta
        moved = {key for key, _, _ in back["entries"] if key.startswith("objects/")}
        changed = {*back["changed"], *moved}
        counts = {"new": back["removed"], "changed": changed, "removed": back["added"]}
        said = ", ".join(f"{len(keys)} {name}" for name, keys in counts.items() if keys)
        self.add("scene", f"{verb}: {said or 'settings only'}")
        if merged.left_alone:
            names = sorted(f"{KINDS[kind]} {name}" for kind, name in map(split, merged.left_alone))
            self.add("note", f"Left alone, as you changed it meanwhile: {listed(names, 6)}")
        if merged.dropped:
            self.add("note", f"Dropped: {listed(sorted(merged.dropped), 6)}")
