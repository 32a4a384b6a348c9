"""The LiteLLM transport, and the only home of litellm. Importing this takes seconds."""

import contextlib
import gc
import json
import logging
import os
import re
import sys
import warnings
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from agent.errors import UsageError
from agent.model.bodies import bounded
from agent.model.endpoint import Endpoint
from agent.model.failures import Kind, ModelFailure, from_response
from agent.model.profiles import Price, Profile, known_profile
from agent.model.read_ahead import ReadAhead
from agent.model.transport import Request

# Without these, the import downloads files and loads the workspace's .env.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
os.environ["LITELLM_MODE"] = "PRODUCTION"

warnings.filterwarnings("ignore", module="pydantic")

import httpx  # noqa: E402
import litellm as _litellm  # noqa: E402

litellm: Any = _litellm
litellm.suppress_debug_info = True
litellm.disable_hf_tokenizer_download = True
# Otherwise missing usage is replaced by an estimate that looks like a count.
litellm.disable_token_counter = True
litellm.REPEATED_STREAMING_CHUNK_LIMIT = sys.maxsize
for _logger in ("LiteLLM", "LiteLLM Router", "LiteLLM Proxy"):
    logging.getLogger(_logger).disabled = True

_LONGER_THAN_OUR_TIMEOUTS = 86400
_OPENAI_STYLE = ("hosted_vllm", "moonshot", "openrouter")
_KIMI_FIELDS = ("reasoning_effort", "prompt_cache_key", "prompt_cache_options")
_CHUNKS_KEPT = 16

# LiteLLM makes its own HTTP clients, differently for each provider, and none bounds a body.
# This holds the clean-up of our request, and None while anything else reads a body.
_cleanup: ContextVar[contextlib.ExitStack | None] = ContextVar("cleanup", default=None)
_read_body = httpx.Response.aiter_bytes


def _read_bounded(self: httpx.Response, chunk_size: int | None = None) -> AsyncIterator[bytes]:
    blocks, cleanup = _read_body(self, chunk_size), _cleanup.get()
    return ReadAhead(bounded(self, blocks), cleanup).blocks() if cleanup else blocks


httpx.Response.aiter_bytes = _read_bounded  # type: ignore[method-assign]


@contextlib.contextmanager
def _bounding(cleanup: contextlib.ExitStack) -> Iterator[None]:
    token = _cleanup.set(cleanup)
    try:
        yield
    finally:
        _cleanup.reset(token)


class LiteLLMTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._provider = endpoint.model.partition("/")[0]
        if self._provider not in litellm.provider_list and not _is_json_provider(self._provider):
            raise UsageError(
                f"LiteLLM has no provider named {self._provider!r}. Write --model PROVIDER/MODEL, "
                "as in openrouter/moonshotai/kimi-k3.1-pro, or name your server with --base-url."
            )

    def profile(self) -> Profile:
        name = self._endpoint.model
        info = litellm.model_cost.get(name) or litellm.model_cost.get(name.partition("/")[2])
        if not info:
            return Profile(takes_effort=self._provider in _OPENAI_STYLE)
        fresh, output = info.get("input_cost_per_token"), info.get("output_cost_per_token")
        price = None
        if fresh is not None and output is not None:
            cached = info.get("cache_read_input_token_cost") or fresh
            price = Price(fresh * 1e6, cached * 1e6, output * 1e6)
        return Profile(
            window=info.get("max_input_tokens"),
            max_output=info.get("max_output_tokens"),
            price=price,
            takes_effort=bool(info.get("supports_reasoning")),
            sees_images=bool(info.get("supports_vision")),
        )

    async def stream(self, request: Request) -> AsyncGenerator[Any, None]:
        gc.collect(1)  # Earlier requests' bodies lie in cycles, and are large.
        stream, cleanup = None, contextlib.ExitStack()
        try:
            with _bounding(cleanup):
                stream = await litellm.acompletion(**self._arguments(request))
            while True:
                with _bounding(cleanup):
                    chunk = await anext(stream, None)
                if chunk is None:
                    return
                # It keeps them all, at kilobytes each, though only those at the ends hold usage.
                del getattr(stream, "chunks", [])[_CHUNKS_KEPT:-_CHUNKS_KEPT]
                yield _as_received(chunk.model_dump(exclude_none=True, warnings=False), stream)
        except Exception as error:
            raise _classify(error) from None
        finally:
            cleanup.close()
            if stream is not None:
                await stream.aclose()

    async def close(self) -> None:
        await litellm.close_litellm_async_clients()

    def _arguments(self, request: Request) -> dict[str, Any]:
        endpoint = self._endpoint
        messages = [_with_reasoning_content(message) for message in request.messages]
        fields = replace(request, messages=messages).fields()
        # LiteLLM may edit what it is given, and the next request must extend this one.
        fields = _copy(fields)
        if self._provider in _OPENAI_STYLE or known_profile(endpoint.model):
            # These go out verbatim; as arguments LiteLLM would rewrite or refuse them.
            fields["extra_body"] = {key: fields.pop(key) for key in _KIMI_FIELDS if key in fields}
        key = endpoint.key
        if key is None and self._provider == "moonshot":
            key = "none"  # Or LiteLLM would send MOONSHOT_API_KEY to a host that is not Moonshot.
        return {
            **fields,
            "model": endpoint.model,
            "api_base": endpoint.base_url,
            "api_key": key,
            "max_retries": 0,
            "timeout": _LONGER_THAN_OUR_TIMEOUTS,
            "drop_params": True,
        }


def _is_json_provider(name: str) -> bool:
    from litellm.llms.openai_like.json_loader import JSONProviderRegistry

    return bool(JSONProviderRegistry.exists(name))


def _as_received(chunk: dict[str, Any], stream: Any) -> dict[str, Any]:
    """Restores the older, flat `cached_tokens`, which LiteLLM's summary of usage drops."""
    if chunk.get("usage"):
        for original in getattr(stream, "chunks", [])[-3:]:
            if cached := getattr(getattr(original, "usage", None), "cached_tokens", None):
                chunk["usage"]["cached_tokens"] = cached
    return chunk


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def _with_reasoning_content(message: dict[str, Any]) -> dict[str, Any]:
    """Copies `reasoning` to `reasoning_content`, the only key that LiteLLM's adapters know."""
    if "reasoning" not in message:
        return message
    return {"reasoning_content": message["reasoning"], **message}


def _classify(error: BaseException) -> ModelFailure:
    """Classifies the original error beneath LiteLLM's, whose classes lose what Kimi said."""
    chain = list(_causes(error))
    for cause in reversed(chain):
        if isinstance(cause, ModelFailure):
            return cause
        if isinstance(cause, httpx.HTTPStatusError) and (body := _body_of(cause.response)):
            response = cause.response
            return from_response(response.status_code, body, response.headers.get("retry-after"))
    if any(isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout) for cause in chain):
        return ModelFailure(Kind.UNREACHABLE, f"no connection ({chain[-1]})")
    if any(isinstance(cause, httpx.TransportError | json.JSONDecodeError) for cause in chain):
        return ModelFailure(Kind.TRANSIENT, f"the stream broke ({chain[-1]})")
    source = next((cause for cause in reversed(chain) if hasattr(cause, "status_code")), error)
    message = re.sub(r"litellm\.\w+: ", "", str(getattr(source, "message", source)))
    headers = getattr(error, "litellm_response_headers", None) or {}
    details = getattr(source, "body", None)
    status = getattr(source, "status_code", None)
    return from_response(status, details or message, headers.get("retry-after"))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(12):
        if error is None:
            return
        yield error
        error = getattr(error, "original_exception", None) or error.__cause__ or error.__context__


def _body_of(response: httpx.Response) -> bytes:
    try:
        return response.content
    except httpx.ResponseNotRead:
        return b""
