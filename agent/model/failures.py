"""The kinds of failure of a request, and what to tell the user about each."""

from enum import Enum, auto

from agent.errors import ModelError
from agent.model.endpoint import MOONSHOT_CHINA_URL, MOONSHOT_URL, Endpoint
from agent.text.escaping import well_formed
from agent.text.wording import in_one_line


class Kind(Enum):
    TRANSIENT = auto()
    BUSY = auto()
    """The server is loading, restarting or overloaded."""
    RATE_LIMIT = auto()
    UNREACHABLE = auto()
    UNTRUSTED = auto()
    """The TLS handshake cannot succeed."""
    KEY = auto()
    QUOTA = auto()
    PLAN = auto()
    """The key is good, but its plan does not cover the request."""
    FILTERED = auto()
    NOT_FOUND = auto()
    OVERFLOW = auto()
    """The request has more tokens than the window holds."""
    BODY_TOO_LARGE = auto()
    """The request has more bytes than the endpoint takes."""
    BAD_IMAGE = auto()
    """The endpoint takes images, but not these, or not so many."""
    NO_TOOLS = auto()
    REJECTED = auto()
    LEAKED_CALL = auto()
    ENDLESS = auto()


TOO_LARGE = (Kind.OVERFLOW, Kind.BODY_TOO_LARGE)

_ELSEWHERE = "`kimi-agent run --continue` with --model or --base-url goes on at another endpoint."
_LATER = "Try again later with `kimi-agent run --continue`."
_WAIT_LONGER = f"{_LATER} The `retry_timeout` setting says how long a run waits."
_SEND_LESS = (
    "Even compacted, this does not fit the model's window. Send less, or lower `pack_tokens`; "
    "if the server's window is smaller than the model's, give it with --context-window."
)
_PARSER = "--tool-call-parser in SGLang and vLLM, --jinja in llama.cpp"
_REMEDIES = {
    Kind.TRANSIENT: _LATER,
    Kind.BUSY: _WAIT_LONGER,
    Kind.RATE_LIMIT: _WAIT_LONGER,
    Kind.UNREACHABLE: (
        "Check that the server is up (yours starts with `kimi-agent serve up`), "
        "and --base-url (the `base_url` setting)."
    ),
    Kind.UNTRUSTED: (
        "If a private authority signed the server's certificate, name the authority's file in "
        "SSL_CERT_FILE. If the server speaks plain HTTP, begin --base-url with http://."
    ),
    Kind.QUOTA: "Top up the account or wait for its daily limit to reset, then use --continue.",
    Kind.PLAN: f"The key's plan does not cover this. Choose a larger plan. {_ELSEWHERE}",
    Kind.FILTERED: "The provider's content filter refused this. Rephrase it in a new session.",
    Kind.NOT_FOUND: "Check --model, and that --base-url is the API's root (it often ends in /v1).",
    Kind.OVERFLOW: _SEND_LESS,
    Kind.BODY_TOO_LARGE: _SEND_LESS,
    Kind.BAD_IMAGE: f"The endpoint refuses an image. {_ELSEWHERE}",
    Kind.NO_TOOLS: (
        f"The agent needs tool calls. Choose a model that has them, or turn them on ({_PARSER})."
    ),
    Kind.REJECTED: f"Check --model and --base-url; `kimi-agent doctor` tests them. {_ELSEWHERE}",
    Kind.LEAKED_CALL: f"The server does not parse this model's calls. Turn that on ({_PARSER}).",
    Kind.ENDLESS: (
        "The model or its server does not stop. Check the server with `kimi-agent doctor`, or "
        "ask for less with `kimi-agent run --continue`."
    ),
}
_SUBSCRIPTION_REMEDIES = {
    Kind.QUOTA: (
        "Your Kimi subscription's quota is used up. Wait for it to reset and use --continue, or "
        f"choose a larger plan. {_ELSEWHERE}"
    ),
    Kind.PLAN: (
        "Your Kimi subscription's plan does not cover this. Choose another model with --model, "
        "or a larger plan."
    ),
}
_ERROR_KINDS = {
    Kind.KEY: "credentials",
    Kind.QUOTA: "quota",
    Kind.PLAN: "quota",
    Kind.FILTERED: "content_filter",
    **dict.fromkeys(TOO_LARGE, "context_window"),
}


class RequestFailed(ModelError):
    def __init__(self, message: str, kind: Kind) -> None:
        super().__init__(message)
        self.kind = kind
        self.error_kind = _ERROR_KINDS.get(kind, self.error_kind)


class ModelFailure(Exception):
    """One attempt's failure."""

    def __init__(
        self, kind: Kind, reason: str, retry_after: float | None = None, words: str = ""
    ) -> None:
        super().__init__(reason)
        self.kind = kind
        self.retry_after = retry_after
        self.words = words
        """What the server itself said."""
        self.was_billed = False

    def reason(self, endpoint: Endpoint) -> str:
        """Returns the reason in a form that is safe to show and to store.

        The key is removed, since servers like to quote one that they refused.
        """
        text = str(self)
        if endpoint.key and len(endpoint.key) >= 6:
            text = text.replace(endpoint.key, "[key]")
        return in_one_line(well_formed(text), 400).rstrip(".")

    def explain(self, endpoint: Endpoint, attempts: int = 1, detail: str = "") -> RequestFailed:
        tries = f" {attempts} times" if attempts > 1 else ""
        remedies = _REMEDIES | (_SUBSCRIPTION_REMEDIES if endpoint.is_subscription else {})
        remedy = _key_remedy(endpoint) if self.kind is Kind.KEY else remedies[self.kind]
        cause = f"The request to {endpoint.label} failed{tries}: {self.reason(endpoint)}."
        return RequestFailed("\n".join(filter(None, [cause, detail, remedy])), self.kind)


def _key_remedy(endpoint: Endpoint) -> str:
    if endpoint.key is None and endpoint.name:
        return (
            f"It wants a key. Run `kimi-agent login --model {endpoint.name}`, or name a variable "
            f"with `key_env` in [models.{endpoint.name}]."
        )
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
        remedy += (
            f" A key from Moonshot's other region needs --base-url {other}, and one from a Kimi "
            "subscription needs `kimi-agent login --subscription`."
        )
    elif endpoint.is_subscription:
        remedy += " It must come from the Kimi Code console, not from Moonshot's platform."
    return remedy
