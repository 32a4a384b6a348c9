"""Talks to a running server."""

import contextlib
import json
import ssl
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import httpx
from httpx_sse import connect_sse

from serving.errors import ServerError, ServingError
from serving.launch.entry import is_loopback
from serving.launch.startup import answers

Json = dict[str, Any]
_SECONDS = 3600  # A cold prompt of a million tokens takes minutes.


@dataclass
class ChatReply:
    text: str = ""
    reasoning: str = ""
    calls: list[Json] = field(default_factory=list)
    usage: Json = field(default_factory=dict)
    finish: str | None = None
    piece_seconds: list[float] = field(default_factory=list)
    """When each piece came, counted from the request."""
    seconds: float = 0
    replica: str | None = None
    """The URL of the replica that answered, if a router names it."""

    @property
    def pieces(self) -> int:
        return len(self.piece_seconds)

    @property
    def first_token_seconds(self) -> float:
        return self.piece_seconds[0] if self.piece_seconds else 0

    @property
    def cached(self) -> int:
        details = self.usage.get("prompt_tokens_details") or {}
        return int(details.get("cached_tokens") or self.usage.get("cached_tokens") or 0)


class BadResponse(ServerError):
    """The server answered with an HTTP error, or with something unusable (`status` 0)."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class EndpointClient:
    def __init__(self, url: str, key: str | None = None) -> None:
        """Checks the server's `url`, which may end in /v1."""
        try:
            parts = urlsplit(url)
            if (
                parts.scheme not in ("http", "https")
                or not parts.hostname
                or parts.username
                or parts.port == 0
            ):
                raise ValueError
        except ValueError:
            raise ServingError(
                "The URL must look like http://127.0.0.1:30000, with no key in it."
            ) from None
        self.root = url.rstrip("/").removesuffix("/v1")
        self._key = key
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(_SECONDS, connect=10),
            limits=httpx.Limits(max_connections=None),  # `serve load` must not queue here.
            trust_env=not is_loopback(parts.hostname),
            verify=_authorities() if parts.scheme == "https" else True,
        )

    def for_url(self, url: str) -> "EndpointClient":
        """Returns a client with the same key, for a replica behind this router."""
        return EndpointClient(url, self._key)

    def answers(self, path: str) -> bool:
        return answers(self._http, self.root + path)

    def text(self, method: str, path: str, body: Json | None = None) -> str:
        with self._explaining_errors():
            response = self._http.request(method, self.root + path, json=body)
            self._check(response)
            return response.text

    def json(self, method: str, path: str, body: Json | None = None) -> Any:
        with self._explaining_errors():
            return json.loads(self.text(method, path, body))

    def first_model(self) -> Json:
        with self._explaining_errors():
            return dict(self.json("GET", "/v1/models")["data"][0])

    def confirm_key(self) -> None:
        """Raises if the server refuses the key. A router lists its models to anybody."""
        self.first_model()
        try:
            self.text("GET", "/get_model_info")
        except BadResponse as error:
            if error.status == 401:
                raise

    def chat(self, body: Json, headers: dict[str, str] | None = None) -> ChatReply:
        body = {**body, "stream": True, "stream_options": {"include_usage": True}}
        reply, began = ChatReply(), time.monotonic()
        url = f"{self.root}/v1/chat/completions"
        with (
            self._explaining_errors(),
            connect_sse(self._http, "POST", url, json=body, headers=headers or {}) as source,
        ):
            self._check(source.response)
            reply.replica = source.response.headers.get("x-smg-routed-worker-id")
            for event in source.iter_sse():
                if event.data.strip() not in ("", "[DONE]"):
                    _add_chunk(reply, event.json(), time.monotonic() - began)
        reply.seconds = time.monotonic() - began
        return reply

    @property
    def key(self) -> str | None:
        return self._key

    def _check(self, response: httpx.Response) -> None:
        if not response.is_success:
            said = " ".join(response.read()[:400].decode(errors="replace").split())
            if self._key:
                said = said.replace(self._key, "[key]")
            remedy = " Set KIMI_SERVE_KEY to its key." if response.status_code == 401 else ""
            where = f"{self.root}{response.url.path}"
            raise BadResponse(
                f"{where} answered {response.status_code}: {said}{remedy}", response.status_code
            )

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            remedy = "Check the URL, or run `kimi-agent serve up`."
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                remedy = "Use the name in its certificate, and name your own in SSL_CERT_FILE."
            raise ServerError(f"Cannot reach {self.root}: {error}. {remedy}") from None
        except (httpx.HTTPError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise BadResponse(
                f"{self.root} gave an answer that cannot be used: {error!r}", 0
            ) from None


def _authorities() -> ssl.SSLContext:
    """Reads SSL_CERT_FILE also for loopback, where the other variables do not count."""
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise ServingError(f"Cannot use SSL_CERT_FILE: {error.strerror}. Correct it.") from None


def _add_chunk(reply: ChatReply, chunk: Json, seconds: float) -> None:
    if chunk.get("error"):
        raise ValueError(chunk["error"])
    reply.usage = chunk.get("usage") or reply.usage
    for choice in (chunk.get("choices") or [])[:1]:
        delta = choice.get("delta") or {}
        reasoning = delta.get("reasoning_content") or delta.get("reasoning") or ""
        reply.text += delta.get("content") or ""
        reply.reasoning += reasoning
        reply.finish = choice.get("finish_reason") or reply.finish
        reply.usage = choice.get("usage") or reply.usage
        for part in delta.get("tool_calls") or []:
            while len(reply.calls) <= min(part.get("index") or 0, 100):
                reply.calls.append(
                    {"id": "", "type": "function", "function": {"name": "", "arguments": ""}}
                )
            call = reply.calls[part.get("index") or 0]
            call["id"] = call["id"] or part.get("id") or ""
            for name in ("name", "arguments"):
                call["function"][name] += (part.get("function") or {}).get(name) or ""
        if delta.get("content") or reasoning or delta.get("tool_calls"):
            reply.piece_seconds.append(seconds)
