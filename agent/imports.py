"""Imports a library without the extras that it would load if they were there."""

import importlib
import sys
from collections.abc import Iterable


def import_without(names: Iterable[str], extras: Iterable[str]) -> None:
    """The extras still load on demand."""
    unloaded = [extra for extra in extras if extra not in sys.modules]
    sys.modules.update(dict.fromkeys(unloaded))  # type: ignore[arg-type]
    try:
        for name in names:
            importlib.import_module(name)
    finally:
        for extra in unloaded:
            del sys.modules[extra]
