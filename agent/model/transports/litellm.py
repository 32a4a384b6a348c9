"""The LiteLLM transport, and the only home of litellm. Importing this takes seconds."""

import contextlib
import gc
import json
import logging
import os
import re
import sys
import warnings
from collections.abc import AsyncGenerator, Iterator
from dataclasses import replace
from typing import Any

import msgspec

from agent.errors import UsageError
from agent.model.classify import classify
from agent.model.endpoint import Endpoint
from agent.model.failures import Kind, ModelFailure
from agent.model.profiles import Price, Profile, known_profile
from agent.model.transport import Request
from agent.model.transports import interception
from agent.model.transports.direct import stream_completion
from agent.model.transports.http import Connections
from agent.model.transports.interception import ChatRequest, Exchange

# Without these, the import downloads files and loads the workspace's .env.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
os.environ["LITELLM_MODE"] = "PRODUCTION"

warnings.filterwarnings("ignore", module="pydantic")

interception.install()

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
_KIMI_FIELDS = ("reasoning_effort", "prompt_cache_key", "prompt_cache_options")
_CHUNKS_KEPT = 16
_ANY_REQUEST = Request([{"role": "user", "content": "."}], [], asks_for_usage=False)


class LiteLLMTransport:
    def __init__(self, endpoint: Endpoint, connections: Connections, window: int | None) -> None:
        self._endpoint = endpoint
        self._connections = connections
        self._window = window
        self._profile = bundled_profile(endpoint)
        if endpoint.provider == "ollama_chat":
            # Of a model that is not in its table, LiteLLM asks whatever is at Ollama's usual port.
            entry = {"litellm_provider": "ollama", "mode": "chat", "supports_vision": True}
            litellm.model_cost.setdefault(f"ollama/{endpoint.served_name}", entry)

    def profile(self) -> Profile:
        return self._profile

    async def stream(self, request: Request) -> AsyncGenerator[Any, None]:
        """LiteLLM reads the replies of other protocols. OpenAI-style ones are read as they come."""
        gc.collect(1)  # Earlier requests' bodies lie in cycles, and are large.
        endpoint = self._endpoint
        exchange = Exchange(self._connections, endpoint.provider, endpoint.key)
        # Where nothing needs translating, LiteLLM gives only the URL, the key and the name.
        arguments = self._arguments(_ANY_REQUEST if endpoint.is_openai_style else request)
        try:
            async with contextlib.aclosing(_translated(arguments, exchange)) as chunks:
                async for chunk in chunks:
                    yield chunk
            return
        except ChatRequest as chat:
            url, headers, body = chat.url, chat.headers, chat.body
        if endpoint.is_openai_style:
            body = msgspec.json.encode(json.loads(body) | request.fields())
        read = stream_completion(self._connections, url, {**headers, **request.headers()}, body)
        async with contextlib.aclosing(read) as chunks:
            async for chunk in chunks:
                yield chunk

    def _arguments(self, request: Request) -> dict[str, Any]:
        endpoint = self._endpoint
        messages = [_with_reasoning_content(message) for message in request.messages]
        # LiteLLM may edit what it is given, and the next request must extend this one.
        fields = _copy(replace(request, messages=messages).fields())
        if known_profile(endpoint.model):
            # These go out verbatim; as arguments LiteLLM would rewrite or refuse them.
            fields["extra_body"] = {key: fields.pop(key) for key in _KIMI_FIELDS if key in fields}
        if endpoint.provider == "ollama_chat" and self._window:
            fields["num_ctx"] = self._window
        key = endpoint.key
        if key is None and (
            endpoint.provider == "moonshot" or (endpoint.name and endpoint.base_url)
        ):
            key = "none"  # Or LiteLLM would send the provider's key to a host that is not its own.
        return {
            **fields,
            "model": endpoint.model,
            "api_base": endpoint.base_url,
            "api_key": key,
            "max_retries": 0,
            "timeout": _LONGER_THAN_OUR_TIMEOUTS,
            "drop_params": True,
        }


def bundled_profile(endpoint: Endpoint) -> Profile:
    """Returns what LiteLLM's table says of a model, or raises if there is no such provider."""
    provider = endpoint.provider
    if provider not in litellm.provider_list and not _is_json_provider(provider):
        raise UsageError(
            f"LiteLLM has no provider named {provider!r}. Write --model PROVIDER/MODEL, "
            "as in openrouter/moonshotai/kimi-k3.1-pro, or name your server with --base-url."
        )
    info = litellm.model_cost.get(endpoint.model) or litellm.model_cost.get(endpoint.served_name)
    if not info:
        return Profile(takes_effort=endpoint.is_openai_style)
    fresh, output = info.get("input_cost_per_token"), info.get("output_cost_per_token")
    price = None
    if fresh is not None and output is not None:
        cached = info.get("cache_read_input_token_cost") or fresh
        written = info.get("cache_creation_input_token_cost") or fresh
        price = Price(fresh * 1e6, cached * 1e6, output * 1e6, written * 1e6)
    return Profile(
        window=info.get("max_input_tokens"),
        max_output=info.get("max_output_tokens"),
        price=price,
        takes_effort=bool(info.get("supports_reasoning")),
        sees_images=bool(info.get("supports_vision")),
    )


async def _translated(arguments: dict[str, Any], exchange: Exchange) -> AsyncGenerator[Any, None]:
    stream = None
    try:
        with exchange.intercepting():
            stream = await litellm.acompletion(**arguments)
        while True:
            with exchange.intercepting():
                chunk = await anext(stream, None)
            if chunk is None:
                return
            # It keeps them all, at kilobytes each, though only those at the ends hold usage.
            del getattr(stream, "chunks", [])[_CHUNKS_KEPT:-_CHUNKS_KEPT]
            yield chunk.model_dump(exclude_none=True, warnings=False)
    except Exception as error:
        raise exchange.failure or _classify(error) from None
    finally:
        await exchange.cleanup.aclose()
        if stream is not None:
            await stream.aclose()


def _is_json_provider(name: str) -> bool:
    from litellm.llms.openai_like.json_loader import JSONProviderRegistry

    return bool(JSONProviderRegistry.exists(name))


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def _with_reasoning_content(message: dict[str, Any]) -> dict[str, Any]:
    """Copies `reasoning` to `reasoning_content`, the only key that LiteLLM's adapters know."""
    if "reasoning" not in message:
        return message
    return {"reasoning_content": message["reasoning"], **message}


def _classify(error: BaseException) -> ModelFailure | UsageError:
    """Classifies an error that LiteLLM found itself, in our settings or inside a stream."""
    chain = list(_causes(error))
    if ours := next((cause for cause in chain if isinstance(cause, UsageError)), None):
        return ours
    if any(isinstance(cause, json.JSONDecodeError) for cause in chain):
        return ModelFailure(Kind.TRANSIENT, f"the stream broke ({chain[-1]})")
    source = next((cause for cause in reversed(chain) if hasattr(cause, "status_code")), error)
    message = re.sub(r"litellm\.\w+: ", "", str(getattr(source, "message", source)))
    return classify(getattr(source, "status_code", None), getattr(source, "body", None) or message)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(12):
        if error is None:
            return
        yield error
        error = getattr(error, "original_exception", None) or error.__cause__ or error.__context__
