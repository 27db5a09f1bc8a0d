"""`tapec.function`: runs any NumPy code under the user's own `GradientTape`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tapec import fallback
from tapec.api.callees import compiled_call
from tapec.frontend import source
from tapec_runtime.errors import ArgumentError
from tapec_runtime.registry import composite


def function(f: Callable[..., Any] | None = None) -> Any:
    """Decorate a function so that a `GradientTape` can follow all that it does.

    Inside it tensors behave as arrays: it may store them in arrays, update them in place and pass
    them to `math`. If it compiles, it is one step on the tape.

    Parameters
    ----------
    f : callable
        It may read variables from its closure, its globals or `self`.

    Returns
    -------
    callable
        Takes and returns tensors.

    Examples
    --------
    >>> import tapec
    >>> import math
    >>> @tapec.function
    ... def decayed(rate):
    ...     return math.exp(-2 * rate)
    >>> rate = tapec.Variable(0.0)
    >>> with tapec.GradientTape() as tape:
    ...     level = decayed(rate)
    >>> print(tape.gradient(level, rate).numpy())
    -2.0
    """
    if f is None:
        return function
    if not callable(f):
        raise ArgumentError(f"tapec.function takes a function, not {f!r:.60}.")
    source.remember(f)

    @functools.wraps(f)
    def on_tape(*args: Any, **kwargs: Any) -> Any:
        return _call(f, args, kwargs)

    return on_tape


def _call(f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return fallback.call_on_tape(f, args, kwargs, compiled_call)


@composite(_call)
def _inlined(f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """To the compiler, the decorator changes nothing."""
    return f(*args, **kwargs)
