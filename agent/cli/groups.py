"""Giving several commands the same options, without each listing them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Command = Callable[..., None]


def takes(group: Command) -> Callable[[Command], Command]:
    """Adds the parameters of `group` to a command, which finds their values in `context.params`."""
    shared = inspect.signature(group).parameters

    def decorate(command: Command) -> Command:
        own = inspect.signature(command).parameters

        @functools.wraps(command)
        def with_group(**given: Any) -> None:
            command(**{name: given[name] for name in own})

        joined = [p.replace(kind=p.KEYWORD_ONLY) for p in {**shared, **own}.values()]
        vars(with_group)["__signature__"] = inspect.Signature(joined)
        with_group.__annotations__ = group.__annotations__ | command.__annotations__
        return with_group

    return decorate
