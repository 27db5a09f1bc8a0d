"""The calls that the tape cannot follow.

One with no rule still gives its result, as a step that raises if a sweep has to cross it, so that
a diagnostic needs no derivative. One whose result or effect could hide a value raises at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tapec_runtime.errors import ArgumentError, EscapeError, NoRuleError
from tapec_runtime.nests import list_leaves, map_lists
from tapec_runtime.registry import advice_for, name_of
from tapec_runtime.tape.access import is_active, read
from tapec_runtime.tape.graph import Node, Value, escaped, is_inexact, plain, recorders, root_of
from tapec_runtime.tape.plans import Plan
from tapec_runtime.tape.results import Kind, as_constants, kind_of, record_call
from tapec_runtime.tape.steps import Parts, like

Function = Callable[..., Any]


def writable(target: Any, function: Function) -> None:
    """Raise unless the tape can follow a write of `function` to `target`."""
    if isinstance(target, Value):
        if not target._mutable:
            raise ArgumentError(
                f"{name_of(function)} cannot write to a tensor, which is immutable.",
                "Compute a new one, or move the code to a function under @tapec.function.",
            )
    elif is_inexact(target):
        error = EscapeError(
            f"{name_of(function)} would write a tensor to a plain array, where it is not followed.",
            "Write `a = a + t` for `a += t`, or move the code to a function under @tapec.function.",
        )
        raise escaped(error)


def refuse_parameter(function: Function, plan: Plan, arguments: Sequence[Any], name: str) -> Any:
    cause = f"{name_of(function)} has no derivative with respect to `{name}`."
    return without_rule(function, *plan.split(arguments), cause)


def without_rule(function: Function, args: Any, kwargs: dict[str, Any], cause: str) -> Any:
    """Call a function on the bare data. `cause` says why its result has no derivative."""
    nodes: list[Node | None] = []
    lent: list[tuple[np.ndarray, np.ndarray]] = []

    def unpack(argument: Any) -> Any:
        data, node = read(argument)
        nodes.append(node)
        if type(data) is np.ndarray and (is_inexact(data) or isinstance(argument, Value)):
            lent.append((data.copy("K"), data))  # The function might write to it.
            return lent[-1][0]
        return data

    kind = kind_of((*args, *kwargs.values()))
    if kind._mutable and not any(map(is_active, list_leaves([*args, *kwargs.values()]))):
        return as_constants(kind, function(*plain(args), **plain(kwargs)))
    ans = function(
        *map_lists(unpack, list(args)), **{key: map_lists(unpack, x) for key, x in kwargs.items()}
    )
    # A write would be lost, whether the function made it or it is yet to come through the result.
    shared = {id(root_of(each)) for each in list_leaves(ans) if type(each) is np.ndarray}
    for copy, original in lent:
        is_written = not np.array_equal(copy, original, equal_nan=True)
        if is_written or (kind._mutable and id(copy) in shared):
            raise escaped(NoRuleError(cause, advice_for(function)))
    return _refusal(function, ans, nodes, kind, cause)


def unfollowed(function: Function, ans: Any, nodes: list[Node | None], kind: Kind) -> Any:
    """Return a result that has no derivative, unless it only hides one from the tape."""
    if isinstance(ans, (np.ndarray, np.generic)) and ans.dtype.kind in "OVUSmM":
        return _refusal(function, ans, nodes, kind, f"An array of {ans.dtype} has no derivative.")
    if recorders(nodes) and not isinstance(ans, (np.ndarray, np.generic, int, float, str | None)):
        # NumPy has handed the bare number to an object's own operator.
        cause = f"{name_of(function)} has no derivative if it gives a {type(ans).__name__}."
        raise escaped(NoRuleError(cause, "Write it with the object's own operator."))
    return as_constants(kind, ans)


def _refusal(function: Function, ans: Any, nodes: list[Any], kind: Kind, cause: str) -> Any:
    """Return the result of a call that cannot be crossed, as a step that raises if it is."""
    if not (traces := recorders(nodes)):
        return as_constants(kind, ans)
    error = NoRuleError(cause, advice_for(function))
    several = isinstance(ans, (tuple, list))
    results = ans if several else [ans]
    # Integers or text alone might spell the value out, as `as_integer_ratio` does.
    is_numeric = all(_kind(each) in "biufc" for each in results)
    if not is_numeric or not any(_kind(each) in "bfc" for each in results):
        raise escaped(error, traces)

    def pullback(parts: Parts, wanted: list[bool]) -> Sequence[Any]:
        raise error

    values = record_call(pullback, nodes, results, kind)
    return like(ans, values) if several else values[0]


def _kind(result: Any) -> str:
    is_number = type(result) is np.ndarray or isinstance(result, (int, float, complex, np.generic))
    return np.asarray(result).dtype.kind if is_number else "O"


def require_stepwise(function: Any, result: Any, operands: Any) -> None:
    """Raise if an object gave a comparison, or a ufunc such as `floor_divide`, its own meaning."""
    kind = np.asarray(result).dtype.kind if isinstance(result, (np.ndarray, float)) else "b"
    is_odd = kind == "O" if isinstance(function, np.ufunc) else kind in "fc"
    if is_odd and any(map(is_active, operands)):
        cause = f"An active value meets an object that has its own {function.__name__}."
        raise escaped(EscapeError(cause, "Call the object's method with the value directly."))
