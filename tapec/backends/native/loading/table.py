"""Makes the Python objects that machine code uses, from the descriptions that come with it."""

from __future__ import annotations

import builtins
import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tapec.backends import tracebacks
from tapec.backends.native.loading import objects, records, routines
from tapec.backends.native.loading.conventions import (
    EXACT_IN_FLOAT,
    EXHAUSTED,
    RAISING,
    SURPRISED,
    UNDERFLOW,
)
from tapec_runtime.errors import OUT_OF_MEMORY, SpeculationError

if TYPE_CHECKING:
    from tapec.backends.native.loading.region import Region

_FAULTS: dict[str, tuple[type[Exception], str]] = {
    EXHAUSTED: (MemoryError, OUT_OF_MEMORY),
    UNDERFLOW: (IndexError, "pop from empty list"),
    SURPRISED: (
        SpeculationError,
        "A function returned another type or shape than the compiler had inferred for it, or an "
        'int beyond 64 bits. backend="numpy" makes no use of that inference.',
    ),
}


def is_quiet() -> bool:
    """Tell whether `np.errstate` lets floating-point errors pass, as machine code does."""
    return not any(setting in RAISING for setting in np.geterr().values())


def entry_for(description: tuple[Any, ...], region: Region, following: types.CellType) -> Any:
    """`following` holds the next version to try. What may never be reached is put off."""
    match description:
        case ("next",):
            return following
        case ("python",):
            return lambda *args: region.in_python()(*args)
        case ("type", "ndarray"):
            return np.ndarray
        case ("type", "records"):
            return records.Records
        case ("layout", layout):
            return layout
        case ("lend", layout):
            return operator.methodcaller("lend", layout)
        case ("update",):
            return records.update
        case ("type", "scalar" | "descr" as which, code):
            return np.dtype(code).type if which == "scalar" else type(np.dtype(code))
        case ("type", name):
            return getattr(builtins, name)
        case ("dtype", code):
            return np.dtype(code)
        case ("constant", place):
            return region.constant(place)
        case ("errstate", part):
            return (*objects.error_settings(), is_quiet)[part]
        case ("special errstate",):
            return routines.is_special_quiet
        case ("fault", label):
            return functools.partial(_fail, *_FAULTS[label], region, None)
        case ("failure", place, module, name, message):
            exception = getattr(sys.modules[module], name)
            return functools.partial(_fail, exception, message, region, place)
        case ("callback", place, forms):
            return _callback(region, place, forms)
    return None


def _fail(
    exception: type[Exception], message: str, region: Region, place: int | None, details: bytes
) -> NoReturn:
    error = exception(message.format(*np.frombuffer(details, np.int64).tolist()))
    if place is None:
        raise error
    tracebacks.raise_at(error, region.compiler.inventory.items[place].span)


def _callback(region: Region, place: int, forms: tuple[tuple[str, str], ...]) -> Callable[..., Any]:
    """Return a function that runs a statement, and gives its results as a tuple, in set forms."""
    conversions = [_conversion(*form) for form in forms]
    compiled = functools.cache(lambda: region.in_python(place))

    def run(*args: Any) -> tuple[Any, ...]:
        return tuple(map(operator.call, conversions, compiled()(*args)))

    return run


def _conversion(form: str, code: str) -> Callable[[Any], Any]:
    """Return what tidies a result of the inferred type. The code itself refuses any other."""
    if form == "object":
        return lambda value: value
    dtype = np.dtype(code)
    kind = type(dtype.type(0).item()) if form == "python" else dtype.type

    def scalar(value: Any) -> Any:
        is_close = type(value) is not kind and isinstance(value, int | float | complex | np.generic)
        if type(value) is int and abs(value) > EXACT_IN_FLOAT:
            return value
        return kind(value) if is_close and np.can_cast(type(value), dtype, "same_kind") else value

    def array(value: Any) -> Any:
        if type(value) not in (np.ndarray, np.memmap) or value.dtype.newbyteorder("=") != dtype:
            return value
        if form == "dense" and not (value.flags.carray and value.dtype.isnative):
            value = np.array(value, dtype, order="C")
        if value.flags.aligned and value.dtype.isnative:
            return value.view(dtype, np.ndarray) if _differs(value, dtype) else value
        if (
            form == "readable"
        ):  # Nothing here writes to it, and nothing later may write to the copy.
            value = np.array(value, dtype)
            value.flags.writeable = False
        return value

    return array if form in ("dense", "strided", "readable") else scalar


def _differs(array: np.ndarray, dtype: np.dtype) -> bool:
    """Tell whether the code would take an array for another type, as it would `long long`."""
    return type(array) is not np.ndarray or array.dtype.num != dtype.num or not array.dtype.isnative
