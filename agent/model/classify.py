"""Sorts a server's errors by their meaning. No other code reads one to find its kind.

Statuses alone do not do: an overflow comes as 400, 403, 413, 429 and 500, or inside a stream.
"""

import json
import math
import re
import time
from typing import Any, NamedTuple

from agent.model.failures import Kind, ModelFailure

_MOST_READ = 1500  # Past this, an error only quotes the request.
_SMALLEST_WINDOW = 512


class _Words(NamedTuple):
    """A pattern that is compiled at the first error, and not at every start."""

    pattern: str

    def search(self, text: str) -> re.Match[str] | None:
        return re.search(self.pattern, text, re.IGNORECASE)


_FILTER = _Words(r"content.(filter|policy|management)|high risk|data.?inspection")
_QUOTA = _Words(
    r"exceeded_current_quota|insufficient.(\w+.)?(quota|balance|credit|funds)|credit balance"
    r"|budget.(has been )?exceeded|usage.limit|\b[TR]PD\b|per.?day"
)
_BY_THE_MINUTE = _Words(r"rate.?limit|concurren|per.?min|\b[TR]PM\b|too many requests|throttl")
_PLAN = _Words(r"\bplan\b|subscription|membership|only available for")
_BAD_KEY = _Words(r"authentication|permission_denied|api.key.(not.valid|invalid)|invalid.api.key")
_TOKENS = _Words(r"(?<!key )token|context(?! (deadline|cancel))|prompt|input (is|length)|n_ctx")
_EXCESS = _Words(
    r"exceed|too (long|large|many|big)|(longer|larger|greater|more) than|overflow|maximum context"
    r"|max(imum)?.(model|prompt|seq\w*|input).len|must (be|have) (<=|less|at most)|reduce the"
    r"|only .{0,60}up to|at least 1, got -|not enough|\u8d85\u8fc7|\u8d85\u51fa|\u8d85\u957f"
)
CAP_FIELD = _Words(r"max_?(completion_?|output_?|new_)?tokens")
_INPUT = _Words(r"context|prompt|input|messages|got -")
_TIME_OR_MEMORY = _Words(r"time.?out|timed out|deadline|memory|\d ?ms\b")
_BYTES = _Words(r"(message|body|payload|request|entity)[ _](size|too[ _]large)")
_FIELD_LIST = _Words(r"""['"]loc['"]:|extra.(inputs|forbidden)""")
_UNSUPPORTED = _Words(r"(not|n't|that) support|unsupported|not (a )?multimodal|requires --|jinja")
_TOOLS = _Words(
    r"support(s|ed)? (for )?(tool|function)|(tools?|function)([ _]\w+)?\W* (is|are) not supported"
    r"|enable-auto-tool-choice|requires --jinja"
)
_TEMPLATE = _Words(r"roles must alternate|chat template|system message must")
_BUSY = _Words(
    r"overloaded|degraded|(is|still|currently) loading|loading model|at capacity|temporar"
)
# The server could not use what its model wrote. Another sample may do.
_BAD_SAMPLE = _Words(r"tool_use_failed|tool call validation|failed_generation|parsing tool call")
# A router says so until it has found its replicas, and also of a wrong name. So few retries do.
_NO_WORKER = _Words(r"no worker available")
_WAIT = _Words(r"(?:try again|retry) (?:in|after) (\d+(?:\.\d+)?) ?(ms|s|sec|seconds?)\b")
_NUMBER = re.compile(r"(?<![\w.-])(\d{1,3}(?:,\d{3})+|\d{1,9})([kK])?(?![\w-]|\.\d| ?\+)")
_BEFORE_LIMIT = _Words(
    r"(limit|maximum|max[ _]\w+|allowed|context \w+|n_ctx|at most|up to|than|exceeds?|<=|>)"
    r"(\W+(length|is|of|only|the|tokens|size))*\W*\Z"
)


class _ServerError(NamedTuple):
    names: str
    """Its type and code."""
    message: str
    status: int | None = None


def classify(status: int | None, body: Any, retry_after: str | None = None) -> ModelFailure:
    """Sorts an HTTP error, or with no status, an error sent inside a stream."""
    error = _unpack(body)
    words = f"{error.names} {error.message}"[:_MOST_READ]
    heading = f"HTTP {status}" if status else "an error in the stream"
    reason = ": ".join(filter(None, [f"{heading} {error.names}".strip(), error.message]))
    wait = _parse_retry_after(retry_after)
    if wait is None and (asked := _WAIT.search(words)):
        wait = min(float(asked[1]), 1e9) / (1000 if asked[2] == "ms" else 1)
    kind = _kind(status or error.status, words)
    if kind is Kind.QUOTA and status == 429 and _passes_soon(words, wait):
        kind = Kind.RATE_LIMIT
    return ModelFailure(kind, reason, wait, words)


def _passes_soon(words: str, wait: float | None) -> bool:
    if wait is not None:
        return wait <= 60 and bool(_BY_THE_MINUTE.search(words))
    return bool(re.search("per.?min", words, re.IGNORECASE))


def stated_limit(words: str, cap: int | None) -> int | None:
    """Finds the limit among the numbers of a refusal, beside the request's size and its `cap`."""
    ranked = []
    for match in _NUMBER.finditer(words):
        number = int(match[1].replace(",", "")) * (1024 if match[2] else 1)
        if number >= _SMALLEST_WINDOW and _BEFORE_LIMIT.search(words[: match.start()][-60:]):
            is_round = number % 256 == 0 or number % 1000 == 0
            ranked.append((number != cap, is_round, -number))
    return -max(ranked)[2] if ranked else None


def stated_input(words: str, cap: int | None, window: int) -> int | None:
    """Finds the input's size in a refusal that counts the `cap` too, if the input alone fits."""
    numbers = {int(found.replace(",", "")) for found in re.findall(r"\b\d[\d,]{0,10}", words)}
    if cap is None or cap not in numbers:
        return None
    return max((n for n in numbers - {cap} if window - cap < n < window * 0.9), default=None)


def _kind(status: int | None, words: str) -> Kind:
    if _BAD_SAMPLE.search(words) or (status == 404 and _NO_WORKER.search(words)):
        return Kind.TRANSIENT
    if _FILTER.search(words) and status not in (502, 503, 504):
        return Kind.FILTERED
    if status == 402:  # Kimi's membership service answers so while it cannot check a plan.
        return Kind.TRANSIENT if "unable to verify" in words else Kind.QUOTA
    if _QUOTA.search(words):
        return Kind.QUOTA
    if _is_overflow(status, words):
        return Kind.OVERFLOW
    if status == 429 or (status in (None, 400, 403) and _BY_THE_MINUTE.search(words)):
        return Kind.BUSY if "overloaded" in words else Kind.RATE_LIMIT
    if status in (401, 403):
        return Kind.PLAN if _PLAN.search(words) else Kind.KEY
    if status == 413 or _BYTES.search(words):
        return Kind.BODY_TOO_LARGE
    if _BAD_KEY.search(words):
        return Kind.KEY
    if _TOOLS.search(words):
        return Kind.NO_TOOLS
    if status in (502, 503, 504, 529) or (status in (None, 400, 500) and _BUSY.search(words)):
        return Kind.BUSY
    if _UNSUPPORTED.search(words) or _TEMPLATE.search(words):
        return Kind.REJECTED
    if status in (404, 405):
        return Kind.NOT_FOUND
    if status == 407:
        return Kind.UNREACHABLE
    if status is None:
        return Kind.REJECTED if re.search("invalid_request|BadRequest", words) else Kind.TRANSIENT
    return Kind.TRANSIENT if status in (408, 409, 499) or status >= 500 else Kind.REJECTED


def _is_overflow(status: int | None, words: str) -> bool:
    if not (_TOKENS.search(words) and _EXCESS.search(words)) or _FIELD_LIST.search(words):
        return False
    if status == 429 or _BY_THE_MINUTE.search(words):  # No wait helps one that is over a minute's.
        return "too large" in words
    if status in (401, 403, 502, 503, 504):  # Tokens are also what people log in with.
        return "context" in words.lower().replace("context deadline", "")
    if status in (None, 408, 500) and _TIME_OR_MEMORY.search(words):
        return False
    return bool(_INPUT.search(words)) or not CAP_FIELD.search(words)


def _unpack(body: Any) -> _ServerError:
    """Reads any of the shapes that servers give an error."""
    if isinstance(body, bytes):
        body = body.decode(errors="replace")
    if isinstance(body, str):
        try:
            body = json.loads(body)
        except (ValueError, RecursionError):
            return _ServerError("", re.sub(r"</?[a-zA-Z!][^<>]*>", " ", body).strip())
    if isinstance(body, list) and body:
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    if not isinstance(error, dict):
        beside = body.get("message") if isinstance(body, dict) else None
        return _ServerError("", f"{error or ''} {beside or ''}".strip())
    code, gateway = error.get("code"), error.get("metadata")
    names = [name for name in (error.get("type"), code) if isinstance(name, str)]
    parts = [_message(error.get("message") or error.get("detail") or "")]
    if isinstance(gateway, dict) and gateway.get("raw"):  # What OpenRouter's provider said.
        parts.append(_message(gateway["raw"]))
    if isinstance(field := error.get("param"), str) and field not in parts[0]:
        parts.append(f"({field})")
    status = int(code) if re.fullmatch("[45][0-9][0-9]", str(code)) and code else None
    return _ServerError(" ".join(dict.fromkeys(names)), " ".join(parts), status)


def _message(message: Any) -> str:
    """Leaves out the `input` of a validation error, which quotes the conversation."""
    if isinstance(message, dict):
        message = message.get("detail", message)
    if isinstance(message, list) and all(isinstance(entry, dict) for entry in message):
        message = [{key: entry.get(key) for key in ("loc", "msg")} for entry in message]
    return str(message)


def _parse_retry_after(value: str | None) -> float | None:
    if not value:
        return None
    try:
        seconds = float(value)
    except ValueError:
        from email.utils import mktime_tz, parsedate_tz

        date = parsedate_tz(value)
        if date is None:
            return None
        try:
            seconds = mktime_tz(date) - time.time()
        except (ValueError, OverflowError):
            return None
    return max(0.0, seconds) if math.isfinite(seconds) else None
