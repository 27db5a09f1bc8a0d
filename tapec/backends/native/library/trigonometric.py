"""sin, cos and tan, their inverses, and hypot.

The first three write `x = k * pi / 2 + r` and choose between two polynomials in `r`. An argument
too large to reduce that way goes to the C library, behind a branch, without affecting other lanes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from tapec.backends.native.library import coefficients
from tapec.backends.native.library.builder import (
    Value,
    Variable,
    any_lane,
    at_least,
    intrinsic,
    muladd,
    select,
)
from tapec.backends.native.library.floats import copysign, format_of, pieces, polynomial


class _Reduction(NamedTuple):
    """Up to `limit`, `k` times each piece of `pi / 2` but the last is subtracted unrounded."""

    limit: float
    widths: tuple[int, ...]


# By the float's width, and whether the CPU has fused multiply-add.
_REDUCTIONS = {
    (64, True): _Reduction(2.0**40, (53, 53, 53)),
    (64, False): _Reduction(2.0**20, (33, 33, 33, 53)),
    (32, True): _Reduction(2.0**15, (24, 24, 24)),
}
_ROW_SIZE = 3 + len(coefficients.COS["f64"])


def sin(x: Value) -> Value:
    return _periodic("sin", x, _sine, _quadrant_sine)


def cos(x: Value) -> Value:
    return _periodic("cos", x, _cosine, lambda k, r: _quadrant_sine(k + 1, r))


def tan(x: Value) -> Value:
    return _periodic("tan", x, lambda r: _sine(r) / _cosine(r), _quadrant_tangent)


def arctan(x: Value) -> Value:
    a = abs(x)
    angle = _small_arctan(select(a > 1, 1 / a, a))
    return copysign(select(a > 1, math.pi / 2 - angle, angle), x)


def arctan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    ratio = select(is_steep, run, rise) / select(is_steep, rise, run)
    # Two zeros lie on the axis, and two infinities on the diagonal.
    ratio = select(rise.equals(run), select(run.equals(0), run, 1), ratio)
    angle = _small_arctan(ratio)
    angle = select(is_steep, math.pi / 2 - angle, angle)
    return copysign(select(x.as_bits() < 0, math.pi - angle, angle), y)


def arcsin(x: Value) -> Value:
    return arctan2(x, _other_side(x))


def arccos(x: Value) -> Value:
    return arctan2(_other_side(x), x)


def quadrant_table() -> list[float]:
    """Return `a`, `b` and `P` for each quadrant, whose sine is `(a * r + b) * (1 + z * P(z))`."""
    sine, cosine = (*coefficients.SIN["f64"], 0), (-0.5, *coefficients.COS["f64"])
    return [1, 0, *sine, 0, 1, *cosine, -1, 0, *sine, 0, -1, *cosine]


def _periodic(
    name: str,
    x: Value,
    near_zero: Callable[[Value], Value],
    reduced: Callable[[Value, Value], Value],
) -> Value:
    builder = x.builder
    if x.type.bits == 32 and not (x.type.lanes and builder.target.has_fma):
        wide = x.cast("fpext", "f64")
        return builder.call(wide.type, f"tapec.{name}.{wide.type.suffix}", wide).cast(
            "fptrunc", "f32"
        )
    if not x.type.lanes:
        # The reduction is half of the latency, and the angles of a recurrence change slowly.
        with builder.when(abs(x) < math.pi / 4):
            with builder.when(x.equals(0), rare=True):
                builder.finish(x.like(1) if name == "cos" else x)
            builder.finish(near_zero(x))
    limit, widths = _REDUCTIONS[x.type.bits, builder.target.has_fma]
    rounder = format_of(x).rounder
    shifted = muladd(x, 2 / math.pi, rounder)
    k, r = shifted - rounder, x
    for piece in pieces(coefficients.PI / 2, widths):
        r = muladd(k, -piece, r)
    result = Variable(reduced(shifted.as_bits(), r))
    if x.type.lanes and name != "cos":  # The polynomial loses the sign of a zero.
        result.set(select(x.equals(0), x, result.get()))
    is_large = abs(x) > limit
    with builder.when(any_lane(is_large), rare=True):
        exact = builder.call(x.type, f"tapec.libm.{name}.{x.type.suffix}", x)
        result.set(select(is_large, exact, result.get()))
    return result.get()


def _sine(r: Value) -> Value:
    z = r * r
    return muladd(r * z, polynomial(z, coefficients.SIN[r.type.element]), r)


def _cosine(r: Value) -> Value:
    z = r * r
    return muladd(z * z, polynomial(z, coefficients.COS[r.type.element]), muladd(z, -0.5, 1))


def _quadrant_sine(k: Value, r: Value) -> Value:
    if not k.type.lanes:
        # Fetching the coefficients overlaps the reduction, where a choice of results would not.
        row = k.builder.symbol("tapec.table.sin").offset(r.type, (k & 3) * _ROW_SIZE)
        slope, constant, *rest = (row.offset(r.type, i).load(r.type) for i in range(_ROW_SIZE))
        leading, z = muladd(r, slope, constant), r * r
        return muladd(leading * z, polynomial(z, rest), leading)
    unsigned = select((k & 1).equals(0), _sine(r), _cosine(r))
    return (unsigned.as_bits() ^ ((k & 2) << (k.type.bits - 2))).as_float()


def _quadrant_tangent(k: Value, r: Value) -> Value:
    is_even, sine, cosine = (k & 1).equals(0), _sine(r), _cosine(r)
    return select(is_even, sine, -cosine) / select(is_even, cosine, sine)


def _small_arctan(t: Value) -> Value:
    z = t * t
    return muladd(t * z, polynomial(z, coefficients.ARCTAN[t.type.element]), t)


def _other_side(x: Value) -> Value:
    fused = x.builder.target.has_fma
    return intrinsic("sqrt", muladd(-x, x, 1) if fused else (1 - x) * (1 + x))


def hypot(x: Value, y: Value) -> Value:
    """Scale by a power of two where a square would overflow or underflow."""
    bias, (a, b) = format_of(x).bias, (abs(x), abs(y))
    limit, factor, larger = 2.0 ** (bias // 2 - 12), 2.0 ** (3 * bias // 4), at_least(a, b)
    is_huge, is_tiny = larger > limit, larger < 1 / limit
    scale = select(is_huge, 1 / factor, select(is_tiny, factor, x.like(1)))
    back = select(is_huge, factor, select(is_tiny, 1 / factor, x.like(1)))
    c, d = a * scale, b * scale
    length = intrinsic("sqrt", muladd(c, c, d * d)) * back
    return select(a.equals(math.inf) | b.equals(math.inf), math.inf, length)
