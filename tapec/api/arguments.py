"""Finds the arguments that `wrt` names in a call, and checks that they can be differentiated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec.ir.types import Num, Sketch
from tapec.system.signatures import Slot, parameters_of
from tapec_runtime import nests
from tapec_runtime.dispatch import Traced
from tapec_runtime.errors import ArgumentError, OptionError

_NUMBERS = (float, int, complex, np.ndarray, np.float64, type(None))

Wrt = Slot | tuple[Slot, ...]
#: A call's arguments, its keywords, and the slots of those that are differentiated.
Bound = tuple[tuple[Any, ...], dict[str, Any], tuple[Slot, ...]]


class HoldsObjects(ArgumentError):
    """An argument is no nest of floats, but `objects` can take it apart. `call` is bound."""

    call: Bound


def checked_wrt(function: Any, wrt: Any) -> Wrt:
    """Return `wrt` in its usual form, or raise if no call of the function could satisfy it."""
    wrt = tuple(wrt) if isinstance(wrt, list | range) else wrt
    named = wrt if isinstance(wrt, tuple) else (wrt,)
    if not named or not all(
        isinstance(each, int | str) and not isinstance(each, bool) for each in named
    ):
        raise OptionError(
            f"wrt must be a position, a parameter name or a tuple of them, not {wrt!r}."
        )
    for name in (each for each in named if isinstance(each, str)):
        parameters = parameters_of(function)
        takes_any = not parameters or any(
            each.kind is each.VAR_KEYWORD for each in parameters.values()
        )
        if name not in parameters and not takes_any:
            raise OptionError(
                f"wrt names {name!r}, but the parameters are {', '.join(parameters)}."
            )
    return wrt


def bind(function: Any, wrt: Wrt, args: Sequence[Any], kwargs: dict[str, Any]) -> Bound:
    """Return a call's arguments, with those named by `wrt` made floating-point, and their slots."""
    if _needs_no_change(named := wrt if isinstance(wrt, tuple) else (wrt,), args):
        return tuple(args), dict(kwargs), named
    given: dict[Slot, Any] = dict([*enumerate(args), *kwargs.items()])
    slots = tuple(
        _slot(function, each, len(args), given)
        for each in (wrt if isinstance(wrt, tuple) else (wrt,))
    )
    if len(set(slots)) < len(slots):
        raise OptionError(f"wrt={wrt!r} names one argument twice.")
    opened = [slot for slot in slots if _holds_objects(given[slot])]
    for slot in slots:
        given[slot] = given[slot] if slot in opened else _differentiable(given[slot], slot)
    keywords = {name: value for name, value in given.items() if isinstance(name, str)}
    call = tuple(given[position] for position in range(len(args))), keywords, slots
    if opened:
        kind = type(given[opened[0]]).__name__
        error = HoldsObjects(
            f"Argument {opened[0]!r}, a {kind}, can be differentiated only in a plain call.",
            "For this, pass floats or float arrays, or a nest of them.",
        )
        error.call = call
        raise error
    return call


def _holds_objects(value: Any) -> bool:
    if all(type(each) in _NUMBERS or isinstance(each, Traced) for each in nests.leaves(value)):
        return False
    from tapec.api import objects

    return objects.are_in(value)


def _needs_no_change(named: tuple[Slot, ...], args: Sequence[Any]) -> bool:
    """Tell quickly, since the tape binds at every call, if only plain floats are named."""
    for slot in named:
        arg = args[slot] if type(slot) is int and 0 <= slot < len(args) else None
        if not (type(arg) is float or (type(arg) is np.ndarray and arg.dtype.kind == "f")):
            return False
    return len(set(named)) == len(named)


def sketch(function: Any, wrt: Wrt) -> Bound:
    """Like `bind`, for a call whose arguments are floating-point, of unknown rank."""
    required = [each for each in parameters_of(function).values() if each.default is each.empty]
    args = [0.0 for each in required if each.kind < each.VAR_POSITIONAL] or [0.0]
    kwargs = {each.name: 0.0 for each in required if each.kind is each.KEYWORD_ONLY}
    given, kwargs, slots = bind(function, wrt, args, kwargs)
    unknown = Sketch(Num(np.dtype(float)))
    return (unknown,) * len(given), dict.fromkeys(kwargs, unknown), slots


def _slot(function: Any, named: Slot, count: int, given: dict[Slot, Any]) -> Slot:
    """Return where an argument is in a call, adding its default to `given` if it was left out."""
    if isinstance(named, int) and -count <= named < count:
        return named % count
    if named in given:
        return named
    parameters = parameters_of(function)
    positional = [name for name, each in parameters.items() if each.kind < each.VAR_POSITIONAL]
    name = positional[named] if isinstance(named, int) and 0 <= named < len(positional) else named
    if name in positional[:count]:
        return positional.index(name)
    parameter = parameters.get(name)  # type: ignore[arg-type]
    if name not in given:
        if (
            not parameter
            or parameter.default is parameter.empty
            or parameter.kind is parameter.POSITIONAL_ONLY
        ):
            raise ArgumentError(f"wrt names the argument {name!r}, which this call does not give.")
        given[name] = parameter.default
    return name


def _is_whole(value: Any) -> bool:
    return type(value) is int or isinstance(value, np.integer)


def _differentiable(value: Any, slot: Slot) -> Any:
    if _is_whole(value):
        return float(value) if type(value) is int else np.float64(value)
    if type(value) is np.ndarray and value.dtype.kind in "iu":
        return value.astype(np.float64)
    is_flat = type(value) is list and all(
        _is_whole(each) or isinstance(each, float | np.floating) for each in value
    )
    if is_flat and any(map(_is_whole, value)):
        return [float(item) if _is_whole(item) else item for item in value]
    if not sum(_is_leaf(leaf, slot) for leaf in nests.leaves(value)):
        raise ArgumentError(
            f"Argument {slot!r}, a {type(value).__name__}, holds nothing to differentiate.",
            "Pass floats or float arrays, or a nest of them. Inside a nest, integers are settings.",
        )
    return value


def _is_leaf(value: Any, slot: Slot) -> bool:
    if (
        isinstance(value, Traced)
        or type(value) in (float, complex)
        or isinstance(value, np.inexact)
    ):
        return True
    if type(value) in (np.ndarray, np.memmap):
        return value.dtype.kind in "fc"
    if isinstance(value, np.ndarray | float | complex) or (
        hasattr(value, "__array__") and not isinstance(value, np.generic)
    ):
        raise ArgumentError(
            f"Argument {slot!r} holds a {type(value).__name__}, which has its own arithmetic.",
            "Convert it with np.asarray if a plain array will do.",
        )
    return False
