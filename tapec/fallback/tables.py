"""Routes instrumented code's calls of pandas to the rules for Series and DataFrames.

Those are imported only once one of them meets an active value.
"""

from __future__ import annotations

import functools
import sys
from types import MethodType
from typing import Any

import numpy as np

from tapec.fallback.operands import Resolve
from tapec.fallback.routes import Function, as_callback, carries, opaque, settled
from tapec_runtime.packages import library_of
from tapec_runtime.tape.access import exposed, is_active, read
from tapec_runtime.tape.decisions import announce, listeners
from tapec_runtime.tape.graph import Value, wrap
from tapec_runtime.tape.labels import has_labels, unwrapped
from tapec_runtime.tape.tensor import Standin

#: The methods that call a function of the user's on each part of a table.
CALLING_BACK = frozenset({"apply", "map", "agg", "aggregate", "transform", "assign", "pipe"})
_INDEXERS = {"_LocIndexer": "loc", "_iLocIndexer": "iloc", "_AtIndexer": "at", "_iAtIndexer": "iat"}


def function(original: Any) -> Function | None:
    """Return the route to one of pandas's functions or classes, if it may take active values."""
    pandas = sys.modules.get("pandas")
    if pandas is None or library_of(original) != "pandas":
        return None
    if original in (pandas.isna, pandas.notna):
        return functools.partial(_is_missing, original)
    name = getattr(original, "__name__", "")
    if name.startswith("is_") and vars(pandas.api.types).get(name, ...) is original:
        return functools.partial(_of_types, original)
    is_known = original in (pandas.Series, pandas.DataFrame, pandas.concat, pandas.merge)
    return functools.partial(_construct, original) if is_known else None


def _of_types(test: Function, *args: Any, **kwargs: Any) -> Any:
    return test(*map(unwrapped, args), **kwargs)


def _is_missing(test: Function, values: Any) -> Any:
    if listeners and is_active(values):
        announce(np.isnan, wrap(Standin, *read(values)))
    return test(unwrapped(values))


def _construct(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if not carries((*args, *kwargs.values())):
        return opaque(original, takes_tensors=True)(*args, **kwargs)
    from tapec_runtime.tape import pandas_functions

    return pandas_functions.construct(original, *args, **kwargs)


def method(resolve: Resolve, bound: MethodType, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method of a plain Series or DataFrame, whose arguments may be active."""
    receiver, name = bound.__self__, bound.__name__
    if (view := exposed(receiver)) is not receiver:
        return getattr(view, name)(*exposed(args), **exposed(kwargs))
    if carries((*args, *kwargs.values())):
        from tapec_runtime.tape import pandas_methods

        if pandas_methods.is_declared(name):
            call: Function = functools.partial(pandas_methods.call_method, name, receiver)
            call = with_callbacks(resolve, call) if name in CALLING_BACK else call
            return settled(call(*exposed(args), **exposed(kwargs)))
    return resolve(bound.__func__)(receiver, *args, **kwargs)


def is_recorded(thing: Any) -> bool:
    """Tell whether an object is a table, or the groups of one, with active values."""
    is_groups = type(thing).__module__ == "tapec_runtime.tape.pandas_groups"
    return is_groups or (has_labels(thing) and is_active(thing))


def with_callbacks(resolve: Resolve, call: Function) -> Function:
    """Return a method that instruments the functions that it is given."""

    def given(each: Any) -> Any:
        is_code = callable(each) and not isinstance(each, type | np.ufunc)
        return as_callback(each, resolve) if is_code else each

    return lambda *args, **kwargs: call(
        *map(given, args), **{k: given(v) for k, v in kwargs.items()}
    )


def for_store(container: Any, value: Any) -> Any:
    """Return what to store in, if a store in a plain table or its `loc` involves active values."""
    indexer = _INDEXERS.get(type(container).__name__)
    table = getattr(container, "obj", None) if indexer else container
    if not has_labels(table) or isinstance(table, Value) or not carries((table, value)):
        return None
    from tapec_runtime.tape import labelled

    view = labelled.view_of(table)
    return getattr(view, indexer) if indexer else view
