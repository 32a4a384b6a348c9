"""SGLang's hook registry, made to fail when a target is missing."""

import pkgutil
from collections.abc import Callable
from typing import Any

from sglang.srt.plugins.hook_registry import HookRegistry, HookType


def replace(target: str, function: Callable[..., Any]) -> None:
    _register(target, function, HookType.REPLACE)


def after(target: str, function: Callable[..., Any]) -> None:
    """`function` gets the target's result, then its arguments."""
    _register(target, function, HookType.AFTER)


def _register(target: str, function: Callable[..., Any], kind: HookType) -> None:
    # The registry resolves targets later, and only logs those it cannot find.
    pkgutil.resolve_name(target)
    HookRegistry.register(target, function, kind)
