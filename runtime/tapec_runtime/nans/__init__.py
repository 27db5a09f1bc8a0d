"""`debug_nans`: finds what made a gradient's NaN or inf.

Inside its block every derivative runs on the tape. `places` notes where each step is taken,
`tape.nan_origins` follows the value back to a `Culprit`, and `reports` words the error.
"""

from __future__ import annotations

import cmath
import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import numpy as np

watching = contextvars.ContextVar("debug_nans", default=False)


@contextlib.contextmanager
def debug_nans() -> Iterator[None]:
    """Raise an error for a gradient that holds a NaN or an inf, and say what made it.

    The error gives the operation, its operands at the element that failed, the pass of each loop
    around it and the calls that led there. A value that the function discards, as in the other arm
    of `np.where`, is not reported. The block covers the present thread. Derivatives in it run on
    the tape, which is slow.

    Raises
    ------
    NonFiniteError
        From the derivative's call, after the function has run to its end.

    Examples
    --------
    >>> import numpy as np
    >>> import tapec
    >>> try:
    ...     with tapec.debug_nans():
    ...         tapec.grad(lambda x: np.sum(np.sqrt(x)))(np.array([1.0, 0.0]))
    ... except tapec.NonFiniteError as error:
    ...     print(error.cause.splitlines()[1])
    At element [1], `x` is 0.0.
    """
    with _set(True):
        yield


def unwatched() -> contextlib.AbstractContextManager[None]:
    return _set(False)


@contextlib.contextmanager
def _set(is_watching: bool) -> Iterator[None]:
    token = watching.set(is_watching)
    try:
        yield
    finally:
        watching.reset(token)


def flaw_in(value: Any) -> str:
    """Return "a NaN" or "an inf" if a number, an array or a tuple of them holds one."""
    if isinstance(value, tuple):
        return next(filter(None, map(flaw_in, value)), "")
    if issubclass(type(value), float | complex):
        return "a NaN" if cmath.isnan(value) else "an inf" if cmath.isinf(value) else ""
    inexact = issubclass(type(value), np.ndarray | np.generic) and value.dtype.kind in "fc"
    if not inexact or np.isfinite(value).all():
        return ""
    return "a NaN" if np.isnan(value).any() else "an inf"
