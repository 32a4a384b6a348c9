"""What an endpoint does not take, as its refusals show it.

A refusal's words only suggest a change to the request. The change is kept if the request then
succeeds, so that a misread refusal costs one request and nothing more.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from agent.model import rewrites
from agent.model.classify import CAP_FIELD, stated_limit
from agent.model.failures import Kind, ModelFailure
from agent.model.transport import Request


class Change(NamedTuple):
    hint: str
    """What a refusal that calls for it mentions."""
    apply: Callable[[Request], Request]
    notice: str = ""


def _setting(**fields: Any) -> Callable[[Request], Request]:
    return lambda request: replace(request, **fields)


def _high_effort(request: Request) -> Request:
    return replace(request, effort="high") if request.effort == "max" else request


_IMAGES = r"image|\bvision|multi-?modal|mmproj"
_EFFORT = r"effort|support(s|ed)? (thinking|reasoning)|thinking.{0,20} not support"
_PLAIN_CONTENT = r"content.{0,60}(string|\bstr\b)"
_THESE_IMAGES = re.compile(
    r"too (many|large|small|big)|exceed|at most [1-9]|up to \d|dimension|pixel|decod|corrupt"
    r"|could not process|invalid image|image format",
    re.IGNORECASE,
)

NO_VIDEO = Change(
    "video",
    rewrites.with_frames_for_video,
    "The endpoint refuses a video, so it gets frames in place of videos.",
)
IMAGES_FROM_THE_USER = Change(
    rf"({_IMAGES}).*\b(role|tool)\b|\b(role|tool)\b.*({_IMAGES})|{_PLAIN_CONTENT}",
    rewrites.with_images_from_the_user,
)
NO_IMAGES = Change(
    f"{_IMAGES}|{_PLAIN_CONTENT}",
    rewrites.without_images,
    "The endpoint refuses images, so they are left out.",
)
TOOLS_IN_FRONT = Change(r"system|messages\W+\d+\W.*(tools|content)", rewrites.with_tools_in_front)
ONE_SYSTEM_MESSAGE = Change("system", rewrites.with_one_system_message)
_NO_CAP = Change(CAP_FIELD.pattern, _setting(max_output=None))
_BARE = Change(
    "(?!)",
    _setting(
        effort=None,
        cache_key=None,
        hour_long=False,
        marks_cache=False,
        asks_for_usage=False,
        max_output=None,
    ),
    "The endpoint refused a request without saying why, but takes it without its optional fields. "
    "So --effort has no effect, and usage may be an estimate.",
)
# They are tried, and applied, in this order.
_CHANGES = (
    Change(
        r"effort.*\b(max|medium)\b|\bmedium\b.*effort",
        _high_effort,
        "The endpoint has no effort `max`, so it is asked for `high`.",
    ),
    Change(_EFFORT, _setting(effort=None), "The endpoint takes no effort, so that is left out."),
    Change("prompt_cache_options|ttl", _setting(hour_long=False)),
    Change("prompt_cache_key", _setting(cache_key=None)),
    Change("cache_control", _setting(marks_cache=False, hour_long=False)),
    Change("stream_options|include_usage", _setting(asks_for_usage=False)),
    Change("max_completion_tokens", _setting(cap_field="max_tokens")),
    _NO_CAP,
    Change("tool.choice", _setting(tool_choice=None)),
    Change(
        r"reasoning_content.*(missing|must be passed)|missing.*reasoning_content",
        rewrites.with_reasoning_content,
    ),
    Change(
        r"reasoning(?!.effort)|thinking_blocks|extra_content|provider_specific|signature",
        rewrites.without_reasoning,
        "The endpoint refuses the earlier reasoning, so that is left out.",
    ),
    Change(
        r"(tool.?(call|use)|function.?call)s?\W*.{0,12}\bids?\b|call_id",
        rewrites.with_plain_call_ids,
    ),
    Change(r"(content|text|message).*(empty|blank)|empty.*content", rewrites.without_empty_content),
    NO_VIDEO,
    IMAGES_FROM_THE_USER,
    NO_IMAGES,
    TOOLS_IN_FRONT,
    ONE_SYSTEM_MESSAGE,
    Change("alternate|role.*after role|consecutive|successive", rewrites.with_alternating_roles),
    _BARE,
)


@dataclass
class Dialect:
    """All clients of one endpoint share this."""

    window: int | None
    max_output: int | None
    is_window_certain: bool
    """The server or the user stated it, so it is not merely the model's."""
    changes: frozenset[Change] = field(default_factory=frozenset)
    has_answered: bool = False
    """The server has sent something, if only an error."""
    has_accepted: bool = False
    has_accepted_images: bool = False

    def apply(self, request: Request, on_trial: frozenset[Change] = frozenset()) -> Request:
        if changes := self.changes | on_trial:
            for change in _CHANGES:
                request = change.apply(request) if change in changes else request
        return request

    def accept(self, sent: Request, on_trial: frozenset[Change]) -> list[str]:
        """Keeps the changes with which a request succeeded. Returns what to tell the user."""
        self.has_accepted = True
        self.has_accepted_images = self.has_accepted_images or sent.has_images
        new, self.changes = on_trial - self.changes, self.changes | on_trial
        return [change.notice for change in _CHANGES if new and change in new and change.notice]

    def lower_cap(self, failure: ModelFailure, sent: Request) -> bool:
        """Takes the largest cap on a reply from a refusal that states it."""
        if failure.kind is not Kind.REJECTED or not CAP_FIELD.search(failure.words):
            return False
        ranges = re.sub(
            r"\[\d+, ?|(less than )?or equal to|between \d+ and", "at most ", failure.words
        )
        most = stated_limit(ranges, sent.max_output)
        if not (most and sent.max_output and most < sent.max_output):
            return False
        self.max_output = most
        return True

    def suggest(self, failure: ModelFailure, sent: Request, may_guess: bool) -> Change | None:
        """Returns a change that may mend a refused request, or raises if an image is at fault."""
        if failure.kind is Kind.OVERFLOW and not (self.has_accepted or self.is_window_certain):
            # The cap alone may be what does not fit a window that is not stated.
            return _NO_CAP if sent.max_output and not stated_limit(failure.words, None) else None
        # A refused video may be called an image, a file or a part, so its frames are always tried.
        if failure.kind in (Kind.REJECTED, Kind.BODY_TOO_LARGE) and sent.has_video:
            others = (c for c in _CHANGES[: _CHANGES.index(NO_VIDEO)] if _fits(c, failure, sent))
            return next(others, NO_VIDEO)
        if failure.kind not in (Kind.REJECTED, Kind.NO_TOOLS):
            return None
        about_images = sent.has_images and re.search(_IMAGES, failure.words, re.IGNORECASE)
        if about_images and _THESE_IMAGES.search(failure.words):
            raise ModelFailure(Kind.BAD_IMAGE, str(failure))
        likely = [c for c in _CHANGES if re.search(c.hint, failure.words, re.IGNORECASE)]
        if may_guess and failure.kind is Kind.REJECTED:
            likely.append(TOOLS_IN_FRONT)  # Kimi's name on a proxy says nothing of what is behind.
            likely += [] if self.has_accepted_images else [IMAGES_FROM_THE_USER, NO_IMAGES]
            likely += [] if self.has_accepted else [_BARE]
        if self.has_accepted_images:
            likely = [change for change in likely if change is not NO_IMAGES]
        change = next((c for c in likely if c.apply(sent).fields() != sent.fields()), None)
        if about_images and not change:
            raise ModelFailure(Kind.BAD_IMAGE, str(failure))
        return change


def _fits(change: Change, failure: ModelFailure, sent: Request) -> bool:
    is_hinted = re.search(change.hint, failure.words, re.IGNORECASE)
    return bool(is_hinted) and change.apply(sent).fields() != sent.fields()
