"""A provider's own record of its reasoning, often signed or encrypted, which it wants back."""

from typing import Any

from agent.model.stream.values import storable, string

_LISTS = ("thinking_blocks", "reasoning_details", "reasoning_items")
_WHOLE = ("reasoning_opaque", "encrypted_content", "extra_content")
FIELDS = (*_LISTS, *_WHOLE)
# The blocks that come in pieces, by their type, and the key of their text.
_TEXT_KEYS = {"thinking": "thinking", "reasoning.text": "text", "reasoning.summary": "summary"}


class ProviderReasoning:
    def __init__(self) -> None:
        self._fields: dict[str, Any] = {}

    def add(self, delta: dict[str, Any]) -> int:
        """Takes these fields from a delta, and returns how many characters that adds."""
        added = 0
        for name in filter(delta.get, FIELDS):
            if name in _WHOLE:
                self._fields[name] = storable(delta[name])
                added += len(str(self._fields[name]))
            else:
                blocks = self._fields.setdefault(name, [])
                added += sum(_add_block(blocks, block) for block in delta[name])
        return added

    def fields(self) -> dict[str, Any]:
        fields = dict(self._fields)
        # Anthropic refuses a block that it has not signed.
        fields["thinking_blocks"] = [
            block
            for block in fields.get("thinking_blocks", ())
            if block.get("signature") or block.get("data")
        ]
        return {name: storable(value) for name, value in fields.items() if value}


def _add_block(blocks: list[dict[str, Any]], block: dict[str, Any]) -> int:
    """Adds a block, or a piece of the last one. A signature closes a block."""
    last = blocks[-1] if blocks else {}
    key = _TEXT_KEYS.get(string(block.get("type")))
    is_piece = all(block.get(name) == last.get(name) for name in ("type", "index"))
    if not key or not is_piece or last.get("signature"):
        blocks.append(dict(block))
        return len(str(storable(block)))
    so_far, piece = string(last.get(key)), string(block.get(key))
    if block.get("signature") and piece == so_far:  # LiteLLM repeats the whole text beside it.
        piece = ""
    rest = {name: value for name, value in block.items() if value and name != key}
    changed = {name: value for name, value in rest.items() if last.get(name) != value}
    last |= changed | {key: so_far + piece}
    return len(piece) + (len(str(storable(changed))) if changed else 0)
