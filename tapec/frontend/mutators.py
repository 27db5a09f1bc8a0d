"""Tells which of the libraries' functions and methods may change an argument."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tapec.frontend.values import Value
from tapec.ir import types
from tapec.ir.nodes import Const
from tapec.system.signatures import parameters_of

#: Functions and methods that change an argument whatever their options.
NAMES = frozenset(
    {"shuffle", "sort", "partition", "fill", "put", "putmask", "place", "copyto", "resize", "at"}
    | {"setfield", "setflags", "byteswap", "fill_diagonal", "put_along_axis", "next", "readinto"}
    | {"setitem", "delitem", "setattr", "delattr", "exec", "eval"}
)
#: How the names start of the options that make a function write.
OPTIONS = ("out", "overwrite", "inplace")

# The methods by which the objects of those packages change themselves.
_SELF_CHANGING = re.compile(
    r"i?set.*|add_.*|extend|insert|pop|update|prune|sort_indices|sum_duplicates|eliminate_zeros"
    r"|__(set.*|del.*|i(?!n|ter).*)__"
)
#: Methods that only read, whichever of the usual classes the receiver turns out to have.
READERS = frozenset(
    name
    for name in (*dir(np.ndarray), *dir(str), "items", "keys", "values", "get", "to_numpy")
    if name not in NAMES and not _SELF_CHANGING.fullmatch(name)
)
# Functions that write under an option with some other name.
_OTHER_OPTIONS = {"nan_to_num": {"copy"}} | {
    f"distance_transform_{method}": {"distances", "indices"} for method in ("bf", "cdt", "edt")
}
# Many functions of these modules write, and their signatures do not show it.
_WRITING_MODULES = ("numpy.ma", "numpy.lib.recfunctions")


def is_mutator(value: Value) -> bool:
    """Tell whether a value is a function that writes, such as `np.ndarray.sort`."""
    is_function = isinstance(value, Const) and callable(value.value)
    return is_function and getattr(value.value, "__name__", "") in NAMES  # type: ignore[union-attr]


def may_write(function: Any, args: Sequence[Value], keywords: Collection[str]) -> bool:
    """Tell whether a call of a function of one of `packages.FUNCTIONAL` may change an argument."""
    name, module = (str(getattr(function, each, "")) for each in ("__name__", "__module__"))
    if name in NAMES or module.startswith(_WRITING_MODULES):
        return True
    is_method = hasattr(function, "__objclass__") or "." in getattr(function, "__qualname__", "")
    if is_method and _SELF_CHANGING.fullmatch(name):
        return True
    return has_writing_option(function, args, keywords)


def method_may_write(
    kind: type, name: str, args: Sequence[Value], keywords: Collection[str]
) -> bool:
    """Tell the same of a method of one of those packages' classes. `args` has the receiver."""
    is_listed = name in NAMES or _SELF_CHANGING.fullmatch(name)
    return bool(is_listed) or has_writing_option(getattr(kind, name, None), args, keywords)


def has_writing_option(function: Any, args: Sequence[Value], keywords: Collection[str]) -> bool:
    """Tell whether a call gives `out`, `overwrite_a` or the like, by name or by position."""
    given = list(keywords)
    if len(args) > 1:
        parameters = list(parameters_of(function).values())[: len(args)]
        given += [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
        # Older versions of NumPy publish no signatures for their C functions.
        if (
            not parameters
            and len(args) > 3
            and types.is_array(getattr(args[-1], "type", types.ANY))
        ):
            return True
    others = _OTHER_OPTIONS.get(getattr(function, "__name__", ""), ())
    return any(name.startswith(OPTIONS) or name in others for name in given)
