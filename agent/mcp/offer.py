"""What a server offers."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcp import types


@dataclass(frozen=True)
class ServerOffer:
    tools: dict[str, "types.Tool"] = field(default_factory=dict)
    """By the names that the model uses. The reader of resources is among them."""
    prompts: dict[str, "types.Prompt"] = field(default_factory=dict)
    """By the names of their slash commands."""
    resources: list["types.Resource | types.ResourceTemplate"] = field(default_factory=list)
    reader: str = ""
    """The name of the tool of ours that reads resources, if there are any."""
    left_out: list[str] = field(default_factory=list)
    """A sentence on each part that cannot be used."""
