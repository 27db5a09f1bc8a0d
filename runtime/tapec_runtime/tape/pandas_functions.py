"""Calls of NumPy's and pandas's functions that involve both labels and active values."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec_runtime import nests, packages
from tapec_runtime.registry import Composite, Nondifferentiable, Rule, name_of
from tapec_runtime.tape import pandas_formulas as formulas
from tapec_runtime.tape.access import exposed, read
from tapec_runtime.tape.graph import Value, plain
from tapec_runtime.tape.labelled import (
    Function,
    Labelled,
    agree,
    announce_decision,
    hold_in,
    moved,
    relabelled,
)
from tapec_runtime.tape.labels import (
    arrays_in,
    has_labels,
    numbers_of,
    refusal,
    unwrapped,
)
from tapec_runtime.tape.memory import hold
from tapec_runtime.tape.operations import apply
from tapec_runtime.tape.pandas_formulas import array_of
from tapec_runtime.tape.pandas_methods import call_method

# NumPy hands these to the method of the same name, where it does not know its argument's class.
_DELEGATED = frozenset(
    {
        *(np.sum, np.prod, np.mean, np.std, np.var, np.max, np.min, np.amax, np.amin),
        *(np.cumsum, np.cumprod, np.clip, np.take, np.repeat, np.squeeze, np.transpose),
    }
)
_REDUCTIONS = {np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}
_unlabelled_apply = functools.partial(apply, heeds_labels=False)


def construct(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call `pd.Series`, `pd.DataFrame`, `pd.concat` or `pd.merge` with active values."""
    dtype = kwargs.pop("dtype", None)
    result = moved(function, args, kwargs)
    result = result if dtype is None else result.astype(dtype)
    for source in nests.leaves((args, kwargs)):
        if type(result) is Labelled and _shares_memory(result._pandas, source):
            hold(plain(source), read(source)[1])  # A write to either has to show in the other.
            hold_in(result._pandas, result)
            return result._pandas
    return result


def _shares_memory(table: Any, source: Any) -> bool:
    is_array = type(plain(source)) is np.ndarray and not has_labels(source)
    return is_array and any(np.may_share_memory(each, plain(source)) for each in arrays_in(table))


def call_function(
    function: Function, args: Sequence[Any], kwargs: dict[str, Any], rule: Rule | None
) -> Any:
    """`apply`, where an argument is a Series or a DataFrame."""
    args, kwargs = exposed(tuple(args)), exposed(kwargs)
    if isinstance(rule, Nondifferentiable):
        announce_decision(function, *args)
        return function(*unwrapped(tuple(args)), **unwrapped(kwargs))
    owner = getattr(function, "__self__", None)
    if rule is None:
        return _unlabelled_apply(function, args, kwargs, rule)
    if has_labels(args[0] if args else None):
        if function in _DELEGATED:
            receiver = args[0] if isinstance(args[0], Value) else _Constant(args[0])
            return function.__wrapped__(receiver, *args[1:], **kwargs)  # type: ignore[attr-defined]
        if type(owner) is np.ufunc and owner in _REDUCTIONS and function.__name__ == "reduce":
            options = {"axis": args[1] if len(args) > 1 else 0, **kwargs}
            return call_method(_REDUCTIONS[owner], args[0], skipna=False, **options)
        if function in (np.asarray, np.asanyarray) and len(args) == 1 and not kwargs:
            return args[0].to_numpy() if type(args[0]) is Labelled else array_of(args[0])
    arguments = (*args, *kwargs.values())
    if isinstance(rule, Composite) and not packages.is_numerical(function):
        return _unlabelled_apply(function, args, kwargs, rule)
    if getattr(rule, "writes", None) or any(callable(a) and type(a) is not type for a in arguments):
        return _unlabelled_apply(function, *_without_labels(args, kwargs, rule), rule)
    result = function(*unwrapped(tuple(args)), **unwrapped(kwargs))
    if not packages.is_numerical(function):  # The user's own rule is for the user's own function.
        given = _without_labels(args, kwargs, rule, only_recorded=True)
        numbers = numbers_of(result) if has_labels(result) else result
        array = _unlabelled_apply(lambda *args, **kwargs: numbers, *given, rule)
        return relabelled(result, array) if has_labels(result) else array
    with np.errstate(all="ignore"):
        return _by_formula(function, args, kwargs, rule, result)


def _by_formula(
    function: Function, args: Sequence[Any], kwargs: dict[str, Any], rule: Rule, result: Any
) -> Any:
    if function is operator.matmul or function is np.matmul:
        return relabelled(result, formulas.product(result, *args))
    first = result[0] if type(result) is tuple else result
    is_elementwise = type(function) is np.ufunc or function.__module__ in ("_operator", "builtins")
    if has_labels(first) and is_elementwise:
        array = formulas.arithmetic(function, first, *args)
    else:
        array = _unlabelled_apply(function, *_without_labels(args, kwargs, rule), rule)
    if type(result) is tuple and has_labels(first):
        return tuple(map(relabelled, result, array))
    if has_labels(result):
        return relabelled(result, array)
    if isinstance(array, Value) and not agree(numbers_of(result), np.asarray(plain(array))):
        raise refusal(f"gives {name_of(function)} a meaning of its own")
    return array


def _without_labels(
    args: Sequence[Any], kwargs: dict[str, Any], rule: Rule, only_recorded: bool = False
) -> tuple[list[Any], dict[str, Any]]:
    def bare(argument: Any) -> Any:
        if not has_labels(argument) or (only_recorded and not isinstance(argument, Value)):
            return argument
        return array_of(argument) if isinstance(argument, Value) else np.asarray(argument)

    return [*map(bare, args)], {name: bare(argument) for name, argument in kwargs.items()}


class _Constant:
    """A plain Series or DataFrame whose method is about to be given active arguments."""

    def __init__(self, data: Any) -> None:
        self._primal = data

    def __getattr__(self, name: str) -> Any:
        return functools.partial(call_method, name, self._primal)
