"""Lists the decisions that a function takes on floats, and how near each is to changing.

A decision is a pair. Its *outcome* is discrete, and its *margin* is smooth and passes through zero
where the outcome changes. One of an unknown kind has None for a margin.
"""

from __future__ import annotations

import bisect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.nests import list_leaves
from tapec_runtime.registry import Linear, Nondifferentiable, has_trait, lookup
from tapec_runtime.tape import decisions
from tapec_runtime.tape.access import exposed, is_active
from tapec_runtime.tape.graph import plain
from tapec_runtime.tape.operations import as_array
from tapec_runtime.traits import Trait

Decision = tuple[Any, Any]
Decide = Callable[..., Decision | None]
Function = Callable[..., Any]


def _at_zero(x: Any, *_: Any) -> Decision:
    margin = np.real(x) + 0.0
    return np.sign(margin), margin


def _compared(a: Any, b: Any, **_: Any) -> Decision:
    return _at_zero(np.subtract(a, b))


def _at_integers(x: Any, *_: Any, **__: Any) -> Decision:
    return np.floor(np.real(x)), np.real(x) - np.rint(np.real(x))


def _rounded(x: Any, decimals: Any = None, ndigits: Any = None, **_: Any) -> Decision:
    return _at_integers(x * 10.0 ** (decimals or ndigits or 0) + 0.5)


def _divided(x: Any, y: Any, **_: Any) -> Decision:
    return _at_integers(np.divide(x, y))


def _placed(v: Any, knots: Any, *_: Any, **__: Any) -> Decision:
    gaps = np.expand_dims(v, -1) - knots
    return np.sum(gaps > 0, -1), v - knots[np.argmin(np.abs(gaps), -1)]


def _searched(knots: Any, v: Any, *_: Any, **__: Any) -> Decision:
    return _placed(v, kernels.array(knots))


def _largest(a: Any, axis: Any = None, **_: Any) -> Decision:
    return _at_zero(np.max(a, axis, keepdims=True) - a)


def _smallest(a: Any, axis: Any = None, **_: Any) -> Decision:
    return _at_zero(np.min(a, axis, keepdims=True) - a)


def _on_cut(z: Any, *_: Any) -> Decision | None:
    return _at_zero(np.imag(z)) if np.iscomplexobj(z) else None


def _sign_of_second(x: Any, y: Any) -> Decision:
    return _at_zero(y)


def _sign_of_either(x: Any, y: Any) -> Decision:
    return _at_zero(x * y)


def _nearest_multiple(x: Any, y: Any) -> Decision:
    return _rounded(x / y)


def _exponent(x: Any) -> Decision:
    return _at_integers(np.log2(np.abs(x)))


def unmeasured(*_: Any, **__: Any) -> None:
    """Stands for a decision whose outcome is the call's own result."""


def _table(*rows: tuple[Any, ...]) -> dict[Any, Decide]:
    return {function: decide for decide, *functions in rows for function in functions}


# Both are keyed on the function of a rule, which stands for all its spellings.
_JUMPS = _table(
    (_compared, np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    (_at_zero, np.sign, np.signbit, np.heaviside, np.arctan2, bool, operator.truth),
    (_sign_of_second, np.copysign),
    (_at_integers, np.floor, np.ceil, np.trunc, np.fix, np.modf),
    (_at_integers, int, math.floor, math.ceil, math.trunc, np.int32, np.int64),
    (_rounded, round, np.round, np.around, np.rint),
    (_divided, np.floor_divide, np.remainder, np.fmod),
    (_nearest_multiple, math.remainder),
    (_exponent, np.frexp),
    (_searched, np.searchsorted, bisect.bisect_left, bisect.bisect_right),
    (_placed, np.digitize),
    (_largest, np.argmax),
    (_smallest, np.argmin),
    (_on_cut, np.angle, np.log, np.sqrt, np.power),
)
# These are continuous, but their derivatives jump.
_KINKS = _table(
    (_compared, np.maximum, np.minimum, np.fmax, np.fmin, max, min),
    (_at_zero, np.absolute, np.fabs),
    (_sign_of_either, np.copysign),
    (_largest, np.max),
    (_smallest, np.min),
    (_placed, np.interp),
)
# These change only with a number's type, or where it stops being finite.
_STEADY = ("isfinite", "isinf", "isnan", "isscalar", "iterable", "isfortran", "can_cast")


def decider(function: Any, kinks: bool, is_discrete: bool) -> Decide | None:
    """Return what gives a call's decision from its arguments, if it may take one.

    `is_discrete` says that its result is made of integers or bools.
    """
    rule = lookup(function)
    if rule and (found := (kinks and _KINKS.get(rule.function)) or _JUMPS.get(rule.function)):
        return found
    is_blind = has_trait(function, Trait.QUERY | Trait.LIKE)
    if not is_discrete or is_blind or getattr(function, "__name__", "") in _STEADY:
        return None
    return (
        _at_integers
        if type(rule) is Linear
        else unmeasured
        if type(rule) is Nondifferentiable
        else None
    )


# Summaries of the decisions, which both engines run.


def signature_of(solve: Any, kinks: bool, rate: Function, t: Any, y: Any) -> tuple[Any, Any]:
    """Return a function's value, and a number that changes if any outcome does."""
    total, count = np.float64(0.0), 0

    def hear(outcome: Any, margin: Any) -> None:
        nonlocal total, count
        flat = np.ravel(kernels.constant(outcome + 2.0))
        # No sum of whole multiples of these weights is zero.
        total = total + np.sum(flat / (np.arange(len(flat)) + (count + np.pi)))
        count = count + len(flat)

    value = solve.listening(hear, kinks, rate, t, y)
    return kernels.constant(value), total if total == total else np.float64(-1.0)


def margins_of(solve: Any, kinks: bool, rate: Function, t: Any, y: Any) -> tuple[Any, Any]:
    """Return a function's value, and every margin of its decisions after a zero."""
    found = np.zeros(1)

    def hear(outcome: Any, margin: Any) -> None:
        nonlocal found
        if margin is not None:
            found = np.concatenate([found, np.ravel(margin)])

    value = solve.listening(hear, kinks, rate, t, y)
    return value, found


# Listening on the tape.


def _listening(listener: Any, kinks: bool, function: Function, *args: Any) -> Any:
    def on_call(called: Any, given: Sequence[Any], named: dict[str, Any]) -> None:
        decide = decider(called, kinks, type(lookup(called)) is Nondifferentiable)
        if decide and (active := [*filter(is_active, list_leaves([*given, *named.values()]))]):
            listener(decide, called, given, named, active)

    with decisions.listening(on_call):
        return function(*args)


def hearing(hear: Function, kinks: bool, function: Function, *args: Any) -> Any:
    """Call a function, and `hear(outcome, margin)` for each decision on an active value."""

    def listener(decide: Decide, called: Any, given: Any, named: Any, active: Any) -> None:
        if decision := _decision(decide, called, given, named):
            hear(plain(decision[0]), decision[1])

    return _listening(listener, kinks, function, *args)


def with_deciders(function: Function, *args: Any) -> tuple[Any, list[Any]]:
    """Call a function, and return its result and the active values that it decided on."""
    found: list[Any] = []
    return _listening(lambda *call: found.extend(call[-1]), False, function, *args), found


@np.errstate(all="ignore")
def _decision(decide: Decide, called: Any, args: Any, kwargs: dict[str, Any]) -> Decision | None:
    if decide is not unmeasured:
        given = [as_array(each) if type(each) in (list, tuple) else exposed(each) for each in args]
        try:
            return decide(*given, **exposed(kwargs))
        except (TypeError, ValueError):  # The call has a form that is not foreseen here.
            pass
    parts = [np.ravel(each) for each in list_leaves(called(*plain(list(args)), **plain(kwargs)))]
    kinds = "biu" if decide is unmeasured else "biuf"
    is_known = parts and all(each.dtype.kind in kinds for each in parts)
    return (np.concatenate(parts), None) if is_known else None
