"""What an endpoint's list of models says of them."""

import asyncio
from typing import Any, NamedTuple

from agent.model.endpoint import Endpoint
from agent.model.failures import Kind, ModelFailure
from agent.model.transports.http import Connections

# vLLM and SGLang, OpenRouter and Kimi, Groq, Mistral, LiteLLM's proxy, llama.cpp.
_WINDOW_KEYS = (
    *("max_model_len", "context_length", "context_window", "max_context_length"),
    *("max_input_tokens", "n_ctx"),
)
_SMALLEST_WINDOW = 1024


class ServedModel(NamedTuple):
    id: str
    window: int | None = None


async def list_models(
    endpoint: Endpoint, connections: Connections, seconds: float
) -> list[ServedModel]:
    try:
        async with asyncio.timeout(seconds):
            listing = await connections.fetch_json(f"{endpoint.base_url}/models", endpoint.key)
    except TimeoutError:
        raise ModelFailure(Kind.TRANSIENT, f"/models did not answer in {seconds:g} s") from None
    try:
        entries = listing if isinstance(listing, list) else listing["data"]
        return [ServedModel(str(entry["id"]), _window(entry)) for entry in entries]
    except (KeyError, TypeError):
        raise ModelFailure(Kind.NOT_FOUND, "/models did not answer with a list of models") from None


def find_model(name: str, served: list[ServedModel]) -> ServedModel | None:
    """A server with one model, such as llama.cpp, serves it under any name."""
    names = (name, f"{name}:latest", name.partition(":")[0])
    listed = (model for wanted in names for model in served if model.id == wanted)
    return next(listed, served[0] if len(served) == 1 else None)


def as_window(value: Any) -> int | None:
    return value if type(value) is int and _SMALLEST_WINDOW <= value < 2**40 else None


def _window(entry: dict[str, Any]) -> int | None:
    fields = entry | (entry["meta"] if isinstance(entry.get("meta"), dict) else {})
    return next(filter(None, (as_window(fields.get(key)) for key in _WINDOW_KEYS)), None)
