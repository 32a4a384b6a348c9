"""What the browser tool keeps between calls. It lives as long as its runtime."""

import asyncio
from dataclasses import dataclass, field

from agent.sandbox.service import SandboxService


@dataclass
class BrowserState:
    service: SandboxService | None = None
    turn_taking: asyncio.Lock = field(default_factory=asyncio.Lock)
    snapshot: str = ""
    """The page as it last was, from which the next action's changes are worked out."""
