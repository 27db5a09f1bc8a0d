"""Version 2 of what exported modules may call. It adds to version 1, which they go on using."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from tapec_runtime.exported.v1 import floating

__all__ = ["settling"]


def settling(wrt: tuple[str, ...], position: int | None, kinds: tuple[str, ...]) -> Any:
    """Decorate an entry that returns its result, and whether the point may be singular."""

    def decorate(flagged: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(flagged)
        def entry(*args: Any, **kwargs: Any) -> Any:
            result, is_suspect = flagged(*args, **kwargs)
            if not is_suspect:
                return result
            from tapec_runtime.singular.exports import settled

            call = inspect.signature(flagged).bind(*args, **kwargs)
            call.arguments.update({name: floating(call.arguments[name]) for name in wrt})
            return settled(flagged, call, result, wrt, position, kinds)

        return entry

    return decorate
