"""Makes a call that the engines take apart raise where the library's own function does.

A composite's body, or a store in place of `out=`, may accept what the library rejects. So the
library itself is asked about each form of call: its options, shapes and dtypes. Only the checks
that depend on the numbers in an array are left to the body.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tapec_runtime.errors import NoRuleError, TapecError
from tapec_runtime.registry import Composite, advice_for, name_of

Function = Callable[..., Any]

_OPTIONS = frozenset({int, bool, str, type(None), type(Ellipsis), type})
_MOST_FORMS = 4096
_accepted: set[Hashable] = set()

# These end in a ufunc, which broadcasts its result to `out`.
_BROADCASTING = re.compile(r"clip|conj(ugate)?|a?round|fix|outer|is(pos|neg)inf")


def can_validate(rule: Composite) -> bool:
    """Tell whether a composite's function is known to do nothing but compute."""
    is_own = str(rule.body.__module__).startswith("tapec_runtime.rules")
    return is_own and not (rule.needs_tape or rule.solves)


def validate(function: Function, /, *args: Any, **kwargs: Any) -> None:
    """Raise what the function does. It gets copies, as it may write to its arguments."""
    args, kwargs = copy.deepcopy((args, kwargs))
    if getattr(function, "__objclass__", None) is np.ndarray:
        # The engines file a scalar's methods, and attributes such as `mT`, under the array's.
        args = np.asarray(args[0]), *args[1:]
        function = function if callable(function) else function.__get__
    with np.errstate(all="ignore"):
        function(*args, **kwargs)


def _form(value: Any) -> Hashable:
    """Return all of an argument but its data. Code, objects and iterators are a `LookupError`."""
    cls: Any = type(value)
    if cls is np.ndarray:
        return value.shape, value.dtype
    if cls in _OPTIONS or isinstance(value, (np.integer, np.dtype)):
        return cls, value
    if cls is float:  # It may be data or an option, such as a width or a count.
        return cls, value > 0, value == 0, value.is_integer()
    if cls is complex or isinstance(value, np.generic):
        return cls
    if cls is list or cls is tuple:
        return cls, *map(_form, value)
    if cls is slice:
        return cls, _form((value.start, value.stop, value.step))
    raise LookupError


def validated(
    function: Function, args: Any, kwargs: dict[str, Any], body: Callable[[], Any]
) -> Any:
    """Return `body()`, which computes `function(*args, **kwargs)` another way."""
    try:
        form = function, *map(_form, args), *kwargs, *map(_form, kwargs.values())
    except LookupError:
        form = None
    if form is None:
        return body()
    if form not in _accepted:
        validate(function, *args, **kwargs)
        if len(_accepted) >= _MOST_FORMS:
            _accepted.clear()
        _accepted.add(form)
    try:
        return body()
    except (ValueError, TypeError, LookupError, ZeroDivisionError, OverflowError) as error:
        failure = error
    validate(function, *args, **kwargs)
    if isinstance(failure, TapecError):
        raise failure
    cause = f"The rule of {name_of(function)} does not cover this call: {failure}"
    raise NoRuleError(cause, advice_for(function)) from failure


def fixed_axes(function: Function) -> int | None:
    """Return how many of a result's last axes `out=` may not stretch. None stands for all."""
    if isinstance(function, np.ufunc):
        core = (function.signature or "").partition("->")[2].strip("()")
        return len(core.split(",")) if core else 0
    return 0 if _BROADCASTING.fullmatch(getattr(function, "__name__", "")) else None


def check_output(result: Any, out: Any, fixed: int | None) -> None:
    """Raise if `out` has not the result's shape on the axes that `fixed_axes` counts."""
    rank = np.ndim(result)
    if np.ndim(out) < rank or (fixed is None and np.ndim(out) != rank):
        raise ValueError("output parameter has the wrong number of dimensions")
    for axis in range(rank if fixed is None else min(fixed, rank)):
        if np.shape(result)[-1 - axis] != np.shape(out)[-1 - axis]:
            raise ValueError("output parameter has the wrong shape")
