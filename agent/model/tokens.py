"""Token counts without a tokenizer: the endpoint's last count, plus a guess at what is new."""

import math
from typing import Any

import msgspec

from agent.model.transport import Request

_TYPICAL_BYTES_PER_TOKEN = 4
_FEWEST_BYTES_PER_TOKEN = 2
# An image is billed by its area, not its size. This allows for one of 2,000 px square.
_IMAGE_TOKENS = 5200


class InputEstimator:
    """Estimates the input of one session's requests, each of which extends the last."""

    def __init__(self) -> None:
        self._counted_messages = 0
        self._counted_tokens = 0

    def observe(self, request: Request, input_tokens: int) -> None:
        self._counted_messages, self._counted_tokens = len(request.messages), input_tokens

    @property
    def counted(self) -> int:
        """The input of the last request, as the endpoint counted it."""
        return self._counted_tokens

    def likely(self, request: Request) -> int:
        return self._estimate(request, _TYPICAL_BYTES_PER_TOKEN)

    def at_most(self, request: Request) -> int:
        return self._estimate(request, _FEWEST_BYTES_PER_TOKEN)

    def _estimate(self, request: Request, bytes_per_token: int) -> int:
        size = 0 if self._counted_messages else len(msgspec.json.encode(request.tools))
        images = 0
        for message in request.messages[self._counted_messages :]:
            content: Any = message.get("content")
            if isinstance(content, list):
                images += sum(len(part.get("frames", [part])) for part in content[1:])
                message = {**message, "content": [part.get("text") for part in content]}
            size += len(msgspec.json.encode(message))
        return self._counted_tokens + size // bytes_per_token + images * _IMAGE_TOKENS


def estimate_output(characters: int) -> int:
    return math.ceil(characters / _TYPICAL_BYTES_PER_TOKEN)
