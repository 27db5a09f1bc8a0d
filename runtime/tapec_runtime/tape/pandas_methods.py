"""The methods of a Series or a DataFrame that may be given active values.

Each runs pandas's own for its value. Its derivative comes from a formula, or from following tags.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import warnings
from typing import Any

import numpy as np

from tapec_runtime.introspection import signature_of
from tapec_runtime.registry import name_of
from tapec_runtime.tape import pandas_formulas as formulas
from tapec_runtime.tape.access import exposed, peeked
from tapec_runtime.tape.graph import plain
from tapec_runtime.tape.labelled import (
    Function,
    Labelled,
    announce_decision,
    gathered,
    moved,
    no_rule,
    relabelled,
    require_constant,
    view_of,
    viewing,
)
from tapec_runtime.tape.labels import (
    has_labels,
    loose_numbers_of,
    numbers_of,
    unwrapped,
)
from tapec_runtime.tape.pandas_tags import Pool

_SPLITTING = {
    "groupby": "Grouped",
    "resample": "Grouped",
    "rolling": "Windows",
    "expanding": "Windows",
}
_CALLING_BACK = ("apply", "map")


def is_declared(name: str) -> bool:
    """Tell whether the method of this name may be given active values."""
    tables = formulas.FORMULAS, formulas.MOVES, formulas.SORTS, formulas.CONSTANTS
    return name in (*_SPLITTING, *_CALLING_BACK) or any(name in each for each in tables)


@functools.cache
def _signature(method: Function) -> inspect.Signature:
    """A deprecation's wrapper shows the signature that is to come, and accepts the present one."""
    return signature_of(inspect.unwrap(method))


def call_method(name: str, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Return `receiver.name(*args, **kwargs)`, for a Series or a DataFrame, recorded or not."""
    receiver = exposed(receiver)
    data = unwrapped(receiver)
    method = getattr(type(data), name)
    if name in formulas.CONSTANTS:
        announce_decision(name, receiver, *args)
        return method(data, *unwrapped(args), **unwrapped(kwargs))
    if kwargs.pop("inplace", False):
        receiver = receiver if type(receiver) is Labelled else view_of(receiver)
        receiver._require_unshared()
        return receiver._become(call_method(name, receiver, *args, **kwargs))
    if name in _SPLITTING:
        from tapec_runtime.tape import pandas_groups

        require_constant(name, (args, kwargs))
        kind = getattr(pandas_groups, _SPLITTING[name])
        return kind(receiver, lambda table: method(table, *unwrapped(args), **unwrapped(kwargs)))
    if name in _CALLING_BACK:
        return _applied(method, receiver, *args, **kwargs)
    if name in formulas.SORTS:
        return _sorted(method, receiver, *args, **kwargs)
    if name == "assign" and any(map(callable, kwargs.values())):
        for key, value in kwargs.items():  # Each function sees the columns before its own.
            receiver = call_method(
                name, receiver, **{key: value(receiver) if callable(value) else value}
            )
        return receiver
    if name in ("mask", "where"):
        args = tuple(each(receiver) if callable(each) else each for each in args)
        kwargs = {key: each(receiver) if callable(each) else each for key, each in kwargs.items()}
    if name in formulas.MOVES:
        result = moved(method, (receiver, *args), kwargs, name in formulas.SEES_MISSING)
        return viewing(receiver, result)
    given = _signature(method).bind(receiver, *args, **kwargs).arguments
    result = method(data, *unwrapped(args), **unwrapped(kwargs))
    if given.get("numeric_only") and data.ndim == 2:
        receiver = call_method("select_dtypes", receiver, ["number", "bool"])
    if numbers_of(result).dtype.kind not in "fc":
        return result
    formula, accepted = formulas.FORMULAS[name]
    options = {}
    for parameter, argument in {**given, **given.get("kwargs", {})}.items():
        if parameter in accepted:
            options[parameter] = argument
        elif parameter not in ("self", "kwargs") and argument is not None:
            raise no_rule(f"The rule of {name_of(method)} does not cover `{parameter}`.")
    with np.errstate(all="ignore"):  # pandas has given whatever warning is due.
        return relabelled(result, formula(result, receiver, **options), loose_numbers_of(data))


def _applied(method: Function, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`apply` or `map`."""
    if not args:
        raise no_rule(f"The rule of {name_of(method)} takes its function by position.")
    function, *rest = args
    if type(function) is np.ufunc and not (rest or kwargs):
        return function(receiver)
    if has_labels(function) or type(function) is dict:
        require_constant("keys", [receiver])
        return moved(method, (receiver, *args), kwargs)

    def run(table: Any, function: Any) -> Any:
        return method(table, function, *rest, **kwargs)

    return calling_back(receiver, run, function)


def _sorted(method: Function, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    peeked(receiver)
    data, renumbers = unwrapped(receiver), kwargs.pop("ignore_index", False)
    order = method(data.reset_index(drop=True), *args, **kwargs).index
    if kwargs.get("axis", 0) not in (0, "index"):
        raise no_rule(f"The rule of {name_of(method)} does not cover `axis`.")
    return receiver.take(order).reset_index(drop=True) if renumbers else receiver.take(order)


def calling_back(table: Any, run: Function, function: Any) -> Any:
    """Return `run(table, function)`, where pandas only splits the table and joins the results."""
    if not callable(function):
        raise no_rule(
            f"pandas has no derivative here for a {type(function).__name__} of functions."
        )
    given, made, results = Pool(), Pool(), []
    twin = given.tagged(table)

    def on_tags(tags: Any, /, *args: Any, **kwargs: Any) -> Any:
        results.append(function(_untagged(given, tags), *args, **kwargs))
        return unwrapped(results[-1])

    result, again = run(twin, on_tags), iter(results)
    with warnings.catch_warnings(action="ignore"):
        return gathered(made, result, run(twin, lambda *_, **__: made.tagged(next(again))))


def _untagged(pool: Pool, tags: Any) -> Any:
    """Return the part of a table that a part of its twin stands for."""
    positions = pool.positions(tags)
    if not (is_tag := positions >= 0).any():
        return tags
    numbers = plain(pool.elements)[positions]
    if not has_labels(tags):
        return gathered(pool, numbers if np.ndim(tags) else numbers.item(), tags)
    part = tags.mask(is_tag, numbers)
    with contextlib.suppress(AttributeError):  # A group's key.
        object.__setattr__(part, "name", tags.name)
    return gathered(pool, part, tags)
