"""Arrays of a subclass, such as masked arrays and matrices, that meet active values.

Such an array is always the real object, and holds active values as a plain array does: in the
shadow of its memory. What its class defines in Python runs instrumented. What it inherits from C
runs twice: on the real objects for the value and the class, and on plain views for the derivative.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from tapec_runtime.errors import NoRuleError
from tapec_runtime.nests import list_leaves, map_lists
from tapec_runtime.registry import name_of
from tapec_runtime.tape.access import ORDINARY_ARRAYS, is_active, read
from tapec_runtime.tape.graph import escaped, is_inexact, plain, recorders, root_of, wrap
from tapec_runtime.tape.memory import hold
from tapec_runtime.tape.steps import like
from tapec_runtime.tape.tensor import Standin, Tensor

Function = Callable[..., Any]

# Their functions make plain arrays of their operands before anything else.
_CONVERTING = ("numpy.linalg", "numpy.fft", "scipy")


def is_subclassed(thing: Any) -> bool:
    cls = type(thing)
    return issubclass(cls, np.ndarray) and cls not in ORDINARY_ARRAYS


def are_among(arguments: Sequence[Any]) -> bool:
    return any(map(is_subclassed, list_leaves(arguments)))


def as_base(thing: Any) -> Any:
    """Return an array of a subclass as a plain view of it, and all else as it is."""
    return np.ndarray.view(thing, np.ndarray) if is_subclassed(thing) else thing


@functools.lru_cache(maxsize=256)
def _has_own_methods(cls: type) -> bool:
    own = (vars(base) for base in cls.__mro__ if base not in np.ndarray.__mro__)
    return any(name[0] != "_" and name in vars(np.ndarray) for each in own for name in each)


def implementation(function: Any, arguments: Sequence[Any]) -> FunctionType | None:
    """Return the Python behind a function of NumPy's, if it may reach an operand's own methods."""
    found = getattr(function, "__wrapped__", function)
    if type(found) is not FunctionType or str(found.__module__).startswith(_CONVERTING):
        return None
    classes: set[Any] = {type(each) for each in list_leaves(arguments) if is_subclassed(each)}
    is_numpys = str(found.__globals__.get("__name__")).startswith("numpy")
    return found if is_numpys and any(map(_has_own_methods, classes)) else None


def call(real: Function, recorded: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Return `real(*args, **kwargs)`, with the derivative of `recorded` on the plain views."""

    def run(function: Function, convert: Function) -> Any:
        named = {name: map_lists(convert, each) for name, each in kwargs.items()}
        return function(*map_lists(convert, list(args)), **named)

    targets = [each for each in list_leaves(kwargs.get("out")) if each is not None]
    views = [np.asarray(plain(each)) for each in targets]
    before = [view.copy() for view in views]
    result = run(real, plain)
    for view, saved in zip(views, before, strict=True):
        view[...] = saved
    with np.errstate(all="ignore"):  # The real call has given whatever warning is due.
        if targets:
            run(recorded, as_base)
            return targets[0] if len(targets) == 1 else tuple(targets)
        if isinstance(result, np.ndarray) and _shows_an_operand(result, [*args, *kwargs.values()]):
            return result
        return _joined(real, result, run(recorded, as_base))


def _shows_an_operand(result: np.ndarray, arguments: Sequence[Any]) -> bool:
    """Tell whether a result is a view of an argument, and see that it has that one's values."""
    root = root_of(result)
    for argument in list_leaves(arguments):
        data = plain(argument)
        if isinstance(data, np.ndarray) and root_of(data) is root:
            held(argument)
            return True
    return False


def held(thing: Any) -> Any:
    """Return an array's stand-in as the plain array itself, which then holds its active values."""
    if type(thing) is not Standin or type(thing._primal) is not np.ndarray:
        return thing
    hold(thing._primal, read(thing)[1])
    return thing._primal


def _joined(function: Function, result: Any, formula: Any) -> Any:
    if isinstance(result, (tuple, list)):
        return like(
            result, [_joined(function, *pair) for pair in zip(result, formula, strict=True)]
        )
    if not is_inexact(result) or result is np.ma.masked:
        return result
    numbers = as_base(result)
    data, node = read(formula)
    if not recorders((node,)):
        return result
    if np.size(data) != np.size(numbers):
        raise _own_meaning(function)
    formula = wrap(Standin, data, node)
    if np.shape(data) != np.shape(numbers):
        formula = np.reshape(formula, np.shape(numbers))
    differs = plain(formula) != numbers
    if np.any(differs):  # A masked array puts what it likes under its mask.
        is_hidden = np.ma.getmaskarray(result)
        if not np.all(is_hidden | np.isclose(plain(formula), numbers, atol=0, equal_nan=True)):
            raise _own_meaning(function)
        formula = np.where(differs & is_hidden, numbers, formula)
    if not is_subclassed(result):
        return wrap(Standin, result, read(formula)[1])
    hold(numbers, read(formula)[1])
    return result


def _own_meaning(function: Function) -> Exception:
    cause = f"An array's class gives {name_of(function)} a meaning that tapec cannot follow."
    return escaped(NoRuleError(cause, "Convert it to a plain array first, with np.asarray."))


def viewed(array: Any, *args: Any, **kwargs: Any) -> Any:
    """`np.ndarray.view`, which may change the class. The view shares any active values."""
    if isinstance(data := plain(array), np.generic):
        is_same = type(data.view(*args, **kwargs)) is type(data)
        return array if is_same else array._exposed("its .view").view(*args, **kwargs)
    result = np.ndarray.view(data, *args, **kwargs)
    if result.dtype != data.dtype and is_active(array):
        cause = f"np.ndarray.view reads the bytes of an active array as {result.dtype}."
        raise escaped(NoRuleError(cause, "Use .astype, .real and .imag, which carry derivatives."))
    if isinstance(array, Tensor):
        if type(result) is np.ndarray and result.dtype == array.dtype:
            return array[...]
        held(array)
    return result
