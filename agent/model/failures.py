"""Why a request failed, whether to try again, and what to tell the user."""

import json
import math
import re
import time
from enum import Enum, auto
from typing import Any

from agent.errors import ModelError
from agent.model.endpoint import MOONSHOT_CHINA_URL, MOONSHOT_URL, Endpoint
from agent.text.escaping import well_formed
from agent.text.wording import in_one_line


class Kind(Enum):
    TRANSIENT = auto()
    RATE_LIMIT = auto()
    UNREACHABLE = auto()
    KEY = auto()
    QUOTA = auto()
    FILTERED = auto()
    NOT_FOUND = auto()
    OVERFLOW = auto()
    """The request has more tokens than the window holds."""
    BODY_TOO_LARGE = auto()
    """The request has more bytes than the endpoint takes."""
    REJECTED = auto()
    ENDLESS = auto()


RETRYABLE = (Kind.TRANSIENT, Kind.RATE_LIMIT, Kind.UNREACHABLE)
TOO_LARGE = (Kind.OVERFLOW, Kind.BODY_TOO_LARGE)

_OVERFLOW = re.compile(
    r"input token length too long|exceeds the model specification|exceeded model token limit"
    r"|model's (maximum )?context length|context.length.exceeded|exceeds the available context"
    r"|prompt is too long|max_completion_tokens is too large",
    re.IGNORECASE,
)
_QUOTA = re.compile(r"exceeded_current_quota|insufficient_quota|\bTPD\b|tokens per day", re.I)
_SEND_LESS = (
    "Even compacted, this does not fit the model's window. Send less, or lower `pack_tokens`; "
    "if the server's window is smaller than the model's, give it with --context-window."
)
_REMEDIES = {
    Kind.TRANSIENT: "Try again later with `kimi-agent run --continue`.",
    Kind.RATE_LIMIT: "Wait, then go on with `kimi-agent run --continue`.",
    Kind.UNREACHABLE: (
        "Check that the server is up (yours starts with `kimi-agent serve up`), "
        "and --base-url (the `base_url` setting)."
    ),
    Kind.QUOTA: "Top up the account or wait for its daily limit to reset, then use --continue.",
    Kind.FILTERED: "The provider's content filter refused this. Rephrase it in a new session.",
    Kind.NOT_FOUND: "Check --model, and that --base-url is the API's root (it often ends in /v1).",
    Kind.OVERFLOW: _SEND_LESS,
    Kind.BODY_TOO_LARGE: _SEND_LESS,
    Kind.REJECTED: "Check --model and --base-url; `kimi-agent doctor` tests them.",
    Kind.ENDLESS: (
        "The model or its server does not stop. Check the server with `kimi-agent doctor`, or "
        "ask for less with `kimi-agent run --continue`."
    ),
}


class RequestFailed(ModelError):
    def __init__(self, message: str, kind: Kind) -> None:
        super().__init__(message)
        self.kind = kind


class ModelFailure(Exception):
    """One attempt's failure."""

    def __init__(self, kind: Kind, reason: str, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.kind = kind
        self.retry_after = retry_after

    def reason(self, endpoint: Endpoint) -> str:
        """Returns the reason in a form that is safe to show and to store.

        The key is removed, since servers like to quote one that they refused.
        """
        text = str(self)
        if endpoint.key and len(endpoint.key) >= 6:
            text = text.replace(endpoint.key, "[key]")
        return in_one_line(well_formed(text), 400).rstrip(".")

    def explain(self, endpoint: Endpoint, attempts: int = 1) -> ModelError:
        tries = f" {attempts} times" if attempts > 1 else ""
        remedy = _key_remedy(endpoint) if self.kind is Kind.KEY else _REMEDIES[self.kind]
        cause = f"The request to {endpoint.label} failed{tries}: {self.reason(endpoint)}."
        return RequestFailed(f"{cause}\n{remedy}", self.kind)


def from_response(status: int | None, body: Any, retry_after: str | None = None) -> ModelFailure:
    """Classify an HTTP error, or with no status, an error sent inside a stream."""
    error_type, message, code = _unpack(body)
    described = f"{error_type} {message}"
    effective = status or code
    if _QUOTA.search(described) or effective == 402:
        kind = Kind.QUOTA
    elif "content_filter" in described:
        kind = Kind.FILTERED
    elif effective in (401, 403) or re.search("authentication|permission_denied", error_type):
        kind = Kind.KEY
    elif effective == 413:
        kind = Kind.BODY_TOO_LARGE
    elif effective != 429 and _OVERFLOW.search(described):
        kind = Kind.OVERFLOW
    elif effective in (404, 405):
        kind = Kind.NOT_FOUND
    elif "overloaded" in described:
        kind = Kind.TRANSIENT
    elif effective == 429 or "rate_limit" in error_type:
        kind = Kind.RATE_LIMIT
    elif effective is None:
        kind = Kind.REJECTED if "invalid_request" in error_type else Kind.TRANSIENT
    else:
        kind = Kind.TRANSIENT if effective == 408 or effective >= 500 else Kind.REJECTED
    heading = f"HTTP {status}" if status else "an error in the stream"
    reason = ": ".join(filter(None, [f"{heading} {error_type}".strip(), message]))
    return ModelFailure(kind, reason, _parse_retry_after(retry_after))


def _unpack(body: Any) -> tuple[str, str, int | None]:
    """Returns the type, message and status from any of the error shapes that servers use."""
    if isinstance(body, bytes):
        body = body.decode(errors="replace")
    if isinstance(body, str):
        try:
            body = json.loads(body)
        except (ValueError, RecursionError):
            return "", re.sub(r"<[^<>]*>", " ", body).strip(), None
    error = body.get("error", body) if isinstance(body, dict) else body
    if not isinstance(error, dict):
        return "", str(error or ""), None
    code = error.get("code")
    names = [name for name in (error.get("type"), code) if isinstance(name, str)]
    message = error.get("message") or error.get("detail") or ""
    status = code if isinstance(code, int) and 400 <= code < 600 else None
    return " ".join(dict.fromkeys(names)), str(message), status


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


def _key_remedy(endpoint: Endpoint) -> str:
    if endpoint.key is None and endpoint.base_url is None:
        return "Set the provider's own key variable, or KIMI_AGENT_API_KEY, to a valid key."
    if endpoint.key is None:
        return (
            f"It wants a key. Run `kimi-agent login --base-url {endpoint.base_url}`, "
            "or set KIMI_AGENT_API_KEY."
        )
    remedy = f"The key came from {endpoint.key_origin}. Replace it with a valid one."
    if endpoint.is_moonshot:
        other = MOONSHOT_URL if ".cn" in endpoint.label else MOONSHOT_CHINA_URL
        remedy += f" A key from Moonshot's other region needs --base-url {other}."
    return remedy
