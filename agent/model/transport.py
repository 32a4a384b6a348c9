"""A request, and what the client needs from a way of sending it."""

import re
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any, Protocol

from agent.model.profiles import Profile

Message = dict[str, Any]
SESSION_HEADER = "x-session-id"


@dataclass(frozen=True)
class Request:
    messages: list[Message]
    """A message's content is a string, or a list of one text and then images and videos.

    A video's part also holds its `frames`, which are sent only in its place.
    """
    tools: list[dict[str, Any]]
    max_output: int | None = None
    effort: str | None = None
    cache_key: str | None = None
    session: str | None = None
    """Lets a router keep a session on one replica. Sessions with one pack share a `cache_key`."""
    tool_choice: str | None = None
    hour_long: bool = False
    marks_cache: bool = False
    """The provider caches only up to a marker."""
    asks_for_usage: bool = True
    cap_field: str = "max_completion_tokens"

    @property
    def has_images(self) -> bool:
        return any(type(message.get("content")) is list for message in self.messages)

    def shows(self, text: str) -> bool:
        """Whether a file, a page or the user has shown the model this text, however spaced."""
        wanted = "".join(text.split())
        contents = (m.get("content") or "" for m in self.messages if m["role"] != "assistant")
        texts = (c if isinstance(c, str) else c[0].get("text", "") for c in contents)
        return any(wanted in "".join(re.sub(r"(?m)^\d+\t", "", t).split()) for t in texts)

    @property
    def has_video(self) -> bool:
        return any(map(shows_video, self.messages))

    def tool_names(self) -> set[str]:
        added = [tool for m in self.messages if "tools" in m for tool in m["tools"]]
        return {tool["function"]["name"] for tool in (*self.tools, *added)}

    def headers(self) -> dict[str, str]:
        return {SESSION_HEADER: self.session} if self.session else {}

    def fields(self) -> dict[str, Any]:
        """Returns the OpenAI-style body without the model.

        It has no sampling parameters, since Kimi refuses them.
        """
        lifetime = {"ttl": "1h"} if self.hour_long else {}
        messages = [_without_frames(m) if shows_video(m) else m for m in self.messages]
        fields = {
            "stream": True,
            "stream_options": {"include_usage": True} if self.asks_for_usage else None,
            "reasoning_effort": self.effort,
            "prompt_cache_key": self.cache_key,
            "tools": self.tools or None,
            "messages": _marked(messages, lifetime) if self.marks_cache else messages,
            "tool_choice": self.tool_choice,
            "prompt_cache_options": None if self.marks_cache else lifetime or None,
            self.cap_field: self.max_output,
        }
        return {name: value for name, value in fields.items() if value is not None}


class Transport(Protocol):
    def profile(self) -> Profile:
        """Returns what the transport knows of a model that has no profile of ours."""

    def stream(self, request: Request) -> AsyncGenerator[Any, None]:
        """Yields OpenAI-style chunks, or raises ModelFailure. It never retries or times out."""


def shows_video(message: Message) -> bool:
    content = message.get("content")
    return type(content) is list and any("frames" in part for part in content)


def _without_frames(message: Message) -> Message:
    parts = [{k: v for k, v in part.items() if k != "frames"} for part in message["content"]]
    return message | {"content": parts}


def _marked(messages: list[Message], lifetime: dict[str, str]) -> list[Message]:
    """Marks the system prompt, the end of the last request, and the end of this one.

    Anthropic looks back only twenty blocks from a marker, and one step may add more.
    """
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    marker, marked = {"cache_control": {"type": "ephemeral", **lifetime}}, list(messages)
    for index in {0, len(messages) - 1, *(reply - 1 for reply in replies[-1:])}:
        message = messages[index]
        if message["role"] == "tool":  # It is refused inside a tool's result.
            marked[index] = message | marker
        elif content := message.get("content"):
            *parts, last = [{"type": "text", "text": content}] if type(content) is str else content
            marked[index] = message | {"content": [*parts, last | marker]}
    return marked
