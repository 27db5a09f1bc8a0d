"""Lists the decisions that a function takes on active values, and how near each is to changing.

A decision has an outcome, which is plain data, and a margin, which is recorded and passes through
zero where the outcome changes. One of an unknown kind has no margin.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tapec_runtime.nests import list_leaves
from tapec_runtime.registry import Nondifferentiable, lookup
from tapec_runtime.tape import decisions
from tapec_runtime.tape.access import exposed, is_active
from tapec_runtime.tape.graph import plain
from tapec_runtime.tape.operations import as_array
from tapec_runtime.tape.tensor import is_numeric


class Decision(NamedTuple):
    outcome: Any
    margin: Any = None


def _at_zero(x: Any, *_: Any) -> Decision:
    margin = np.real(x) + 0.0
    return Decision(np.sign(plain(margin)), margin)


def _compared(a: Any, b: Any, **_: Any) -> Decision | None:
    return _at_zero(np.subtract(a, b)) if is_numeric(a) and is_numeric(b) else None


def _at_integers(x: Any, **_: Any) -> Decision:
    return Decision(np.floor(plain(np.real(x))), np.real(x) - np.rint(plain(np.real(x))))


def _rounded(x: Any, decimals: Any = None, ndigits: Any = None, **_: Any) -> Decision:
    return _at_integers(x * 10.0 ** (decimals or ndigits or 0) + 0.5)


def _divided(x: Any, y: Any, **_: Any) -> Decision:
    return _at_integers(np.divide(x, y))


def _placed(v: Any, knots: Any) -> Decision:
    gaps = np.expand_dims(plain(v), -1) - plain(knots)
    return Decision(np.sum(gaps > 0, -1), v - knots[np.argmin(np.abs(gaps), -1)])


def _leading(extreme: Callable[..., Any]) -> Callable[..., Decision]:
    return lambda a, axis=None, **_: _at_zero(extreme(a, axis, keepdims=True) - a)


def _on_cut(z: Any, *_: Any) -> Decision | None:
    return _at_zero(np.imag(z)) if np.iscomplexobj(z) else None


def _table(*rows: tuple[Any, ...]) -> dict[Any, Callable[..., Decision | None]]:
    return {function: decide for decide, *functions in rows for function in functions}


# Both are keyed on the function of a rule, which stands for all its spellings.
_JUMPS = _table(
    (_compared, np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    (_at_zero, np.sign, np.signbit, np.heaviside, np.arctan2, bool, operator.truth),
    (lambda x, y: _at_zero(y), np.copysign),
    (_at_integers, np.floor, np.ceil, np.trunc, np.fix, np.modf),
    (_at_integers, int, math.floor, math.ceil, math.trunc, np.int32, np.int64),
    (_rounded, round, np.round, np.around, np.rint),
    (_divided, np.floor_divide, np.remainder, np.fmod),
    (lambda x, y: _rounded(x / y), math.remainder),
    (lambda x: _at_integers(np.log2(np.abs(x))), np.frexp),
    (lambda a, v, *_, **__: _placed(v, a), np.searchsorted),
    (lambda x, bins, *_, **__: _placed(x, bins), np.digitize),
    (_leading(np.max), np.argmax),
    (_leading(np.min), np.argmin),
    (_on_cut, np.angle, np.log, np.sqrt, np.power),
)
# These are continuous, but their derivatives jump.
_KINKS = _table(
    (_compared, np.maximum, np.minimum, np.fmax, np.fmin, max, min),
    (_at_zero, np.absolute, np.fabs),
    (lambda x, y: _at_zero(x * y), np.copysign),
    (_leading(np.max), np.max),
    (_leading(np.min), np.min),
)


def _hearing(function: Callable[..., Any], args: Any, kinks: bool, hear: Any) -> Any:
    """Call a function, and `hear(decide, called, args, kwargs)` for each of its decisions."""

    def listener(called: Any, given: Sequence[Any], keywords: dict[str, Any]) -> None:
        rule = lookup(called)
        known = getattr(rule, "function", None)
        decide = rule and ((kinks and _KINKS.get(known)) or _JUMPS.get(known))
        if called is Decision:
            hear(Decision, called, given, keywords)
        elif (decide or type(rule) is Nondifferentiable) and _active_among(given, keywords):
            hear(decide, called, given, keywords)

    with decisions.listening(listener):
        return function(*args)


def _active_among(args: Any, kwargs: dict[str, Any]) -> list[Any]:
    return list(filter(is_active, list_leaves([*args, *kwargs.values()])))


def decisions_of(function: Callable[..., Any], *args: Any, kinks: bool) -> tuple[Any, list[Any]]:
    """Call a function, and return its result with the decisions that it took, in order."""
    taken: list[Decision | None] = []
    result = _hearing(function, args, kinks, lambda *call: taken.append(_decision(*call)))
    return result, [each for each in taken if each is not None]


def with_deciders(function: Callable[..., Any], *args: Any) -> list[Any]:
    """Call a function, and return its result and then the active values that it decided on."""
    found: list[Any] = []
    result = _hearing(function, args, False, lambda *call: found.extend(_active_among(*call[2:])))
    return [result, *found]


@np.errstate(all="ignore")
def _decision(decide: Any, called: Any, args: Any, kwargs: dict[str, Any]) -> Decision | None:
    if decide:
        given = [as_array(each) if type(each) in (list, tuple) else exposed(each) for each in args]
        try:
            return decide(*given, **exposed(kwargs))  # type: ignore[no-any-return]
        except (TypeError, ValueError):  # The call has a form that is not foreseen here.
            pass
    outcome = called(*plain(list(args)), **plain(kwargs))
    parts = [np.ravel(each) for each in list_leaves(outcome)]
    is_discrete = parts and (decide or all(each.dtype.kind in "biu" for each in parts))
    return Decision(np.concatenate(parts)) if is_discrete else None


def pass_on(taken: Sequence[Decision]) -> None:
    """Give decisions to the integrator, if any, whose own function is running."""
    for decision in taken:
        decisions.announce(Decision, *decision)


def same_outcomes(first: Sequence[Decision], second: Sequence[Decision]) -> bool:
    return len(first) == len(second) and all(
        np.array_equal(a.outcome, b.outcome, equal_nan=True)
        for a, b in zip(first, second, strict=True)
    )
