"""`scipy.signal.lfilter` of a low order, in SciPy's own form: the second direct one, transposed."""

from __future__ import annotations

from typing import Any

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import View
from tapec.backends.native.loops.expressions import FLOAT, Expr
from tapec.backends.native.loops.nodes import Value
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers_later
from tapec.backends.native.lowering.operands import array, axis_from

_MOST_COEFFICIENTS = 9


@lowers_later("tapec_runtime.rules.scipy.signal", "lfilter", "signal.lfilter")
def _lfilter(b: Builder, top: Value, bottom: Value, x: Value, /, axis: Any = -1) -> View:
    signal, gains, feedback = array(b, x), _coefficients(b, top), _coefficients(b, bottom)
    if signal.dtype != FLOAT or not signal.ndim:
        raise Unsupported("it has machine code only for arrays of float64")
    along, lead = axis_from(axis, signal.ndim), feedback[0]
    if is_recursive := len(feedback) > 1:
        b.check(~lead.equals(0), ValueError, "the filter's first denominator must not be zero")
    else:
        b.check(signal.size > 0, ValueError, "the signal cannot be empty")
    count, zero = max(len(gains), len(feedback)), ex.constant(0, FLOAT)
    gains, feedback = (
        [*(b.let(c / lead) for c in each), *[zero] * (count - len(each))]
        for each in (gains, feedback)
    )
    result = b.allocate(FLOAT, signal.shape)
    with b.loops([*signal.shape[:along], *signal.shape[along + 1 :]]) as others:
        delays = [b.compute((), zero).at(()) for _ in range(count - 1)]
        with b.loop(signal.shape[along]) as step:
            place = [*others[:along], step, *others[along:]]
            given, held = b.let(signal.at(place)), [*map(b.let, delays), zero]
            found = b.let(held[0] + gains[0] * given)
            b.write((), result.at(place), found)
            for k, delay in enumerate(delays, 1):
                following = held[k] + given * gains[k]
                b.write((), delay, following - found * feedback[k] if is_recursive else following)
    return result


def _coefficients(b: Builder, value: Value) -> list[Expr]:
    view = array(b, value)
    count = view.size.known
    if view.ndim > 1 or not count or count > _MOST_COEFFICIENTS:
        raise Unsupported("it has machine code only for filters of a low, fixed order")
    return [b.let(ex.cast(view.at([ex.constant(k)][: view.ndim]), FLOAT)) for k in range(count)]
