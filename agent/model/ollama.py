"""Ollama cuts a prompt that is longer than its window in silence, and its default one is small.

Its own API takes a window with each request. Its OpenAI-style one does not.
"""

import asyncio
import contextlib

from agent.model.failures import ModelFailure
from agent.model.listing import as_window
from agent.model.transports.http import Connections

DEFAULT_WINDOW = 32_768
"""What it is asked for. A model's full window may take more memory than the machine has."""
SMALL_WINDOW = (
    "Ollama runs {model} with a window of {window:,} tokens, which cannot be set at this URL. For "
    "a larger one, use --model ollama/{model}, or start Ollama with OLLAMA_CONTEXT_LENGTH."
)
_ASKING_SECONDS, _LOADING_SECONDS = 3, 300
_NO_ANSWER = (ModelFailure, TimeoutError, AttributeError, LookupError, TypeError)


async def trained_window(
    connections: Connections, root: str, key: str | None, model: str
) -> int | None:
    """Returns the most that the model can take, or None if this is not Ollama."""
    with contextlib.suppress(*_NO_ANSWER):
        async with asyncio.timeout(_ASKING_SECONDS):
            shown = await connections.fetch_json(f"{root}/api/show", key, {"model": model})
        facts = shown["model_info"]
        return as_window(facts[f"{facts['general.architecture']}.context_length"])
    return None


async def running_window(
    connections: Connections, root: str, key: str | None, model: str
) -> int | None:
    """Has the model loaded, as the first request would, since only then is its window known."""
    with contextlib.suppress(*_NO_ANSWER):
        async with asyncio.timeout(_LOADING_SECONDS):
            await connections.fetch_json(f"{root}/api/generate", key, {"model": model})
            running = await connections.fetch_json(f"{root}/api/ps", key)
        return as_window({m["name"]: m for m in running["models"]}[model]["context_length"])
    return None
