"""exp, and the functions that are made from it.

All write `x = k * log(2) + r`, and take `exp(r) - 1` from one polynomial. `k` travels in the low
bits of a float, since not every CPU converts vectors between floats and 64-bit integers.
"""

from __future__ import annotations

import math

from tapec.backends.native.library import coefficients
from tapec.backends.native.library.builder import (
    Value,
    Variable,
    any_lane,
    at_least,
    at_most,
    muladd,
    select,
)
from tapec.backends.native.library.floats import copysign, format_of, pieces, polynomial

LN2 = float(coefficients.LN2)
_TABLE_BITS = 8
_TABLE_SIZE = 2**_TABLE_BITS


def exp(x: Value) -> Value:
    if x.type.lanes:
        return _vector_exp(x)
    if x.type.bits == 32:
        return exp(x.cast("fpext", "f64")).cast("fptrunc", "f32")
    result = Variable(_tabulated_exp(x))
    with x.builder.when(~(abs(x) < 700), rare=True):
        # A zero is common where a large cost stands for "impossible", and needs no call.
        result.set(0)
        with x.builder.when(~(x < -746)):
            result.set(x.builder.call(x.type, "tapec.libm.exp.f64", x))
    return result.get()


def extended_exp(x: Value, tail: Value) -> Value:
    """Return `exp(x + tail)`, for a tail about as small as the rounding error of `x`."""
    k, r = _reduce(_saturate(x, LN2), 2 * format_of(x).bias)
    q = _small_expm1(r)
    return _scale(1 + muladd(tail, 1 + q, q), k)


def _vector_exp(x: Value) -> Value:
    """Scale in one step where every lane's result is normal, which gives the same bits as two."""
    bias, (lowest, highest) = format_of(x).bias, _limits(x, LN2)
    k, r = _reduce(x, bias)
    mantissa = 1 + _small_expm1(r)
    result = Variable(mantissa * _power_of_two(k))
    with x.builder.when(any_lane(abs(x) > (bias - 2) * LN2), rare=True):
        scaled = _scale(mantissa, k + bias)
        result.set(select(x < lowest, 0, select(x > highest, math.inf, scaled)))
    return result.get()


def exp2(x: Value) -> Value:
    x, rounder = _saturate(x, 1), format_of(x).rounder + 2 * format_of(x).bias
    k = x + rounder
    return _scale(1 + _small_expm1((x - (k - rounder)) * LN2), k.as_bits())


def expm1(x: Value) -> Value:
    scale, q = _quarter_exp(at_least(x, -50))
    return select(abs(x) < format_of(x).negligible, x, 4 * muladd(scale, q, scale - 0.25))


def expit(x: Value) -> Value:
    e = exp(-abs(x))
    return select(x < 0, e, 1) / (1 + e)


def tanh(x: Value) -> Value:
    k, r = _reduce(at_least(-2 * abs(x), -50), format_of(x).bias)
    scale, q = _power_of_two(k), _small_expm1(r)
    return copysign(muladd(scale, q, scale - 1) / muladd(scale, q, scale + 1), x)


def sinh(x: Value) -> Value:
    scale, q = _quarter_exp(abs(x))
    v = muladd(scale, q, scale - 0.25)
    magnitude = muladd(0.5, v / (v + 0.25), v + v)
    return select(abs(x) < format_of(x).negligible, x, copysign(magnitude, x))


def cosh(x: Value) -> Value:
    scale, q = _quarter_exp(abs(x))
    quarter = muladd(scale, q, scale)
    return muladd(2, quarter, 0.125 / quarter)


def exp_table() -> list[float]:
    """Return the bits of `2**(j / size)`, less what shifting `j` towards the exponent adds."""
    padding = 0.0  # Entries are loaded in pairs.
    return [*(_unshifted(2.0 ** (j / _TABLE_SIZE), j) for j in range(_TABLE_SIZE)), padding]


def _unshifted(power: float, j: int) -> float:
    fraction = power - 1 - j / _TABLE_SIZE
    return 1 + fraction if fraction >= 0 else 1 + fraction / 2


def _tabulated_exp(x: Value) -> Value:
    """Trade most of the polynomial for a look-up, which runs beside it. The result is normal."""
    rounder = format_of(x).rounder
    shifted = muladd(x, _TABLE_SIZE / LN2, rounder)
    k, bits = shifted - rounder, shifted.as_bits()
    entry = x.builder.symbol("tapec.table.exp").offset(x.type, bits & (_TABLE_SIZE - 1))
    # In a vector the sum stays in the floating-point registers, which are slow to leave and enter.
    exponent = shifted.splat(2).as_bits() << (52 - _TABLE_BITS)
    scale = (entry.load(exponent.type) + exponent).as_float().lane(0)
    fused = x.builder.target.has_fma
    high, low = pieces(coefficients.LN2 / _TABLE_SIZE, [53 if fused else 32, 53])
    rough = muladd(k, -high, x)
    r = muladd(k, -low, rough)
    if not fused:  # Otherwise the higher powers need not wait for the last bits.
        rough = r
    square = rough * rough
    rest = muladd(square, 1 / 24, muladd(rough, 1 / 6, 1 / 2))
    return muladd(scale, muladd(square, rest, r), scale)


def _limits(x: Value, unit: float) -> tuple[float, float]:
    """Return arguments just beyond where the result underflows to zero and overflows."""
    fraction_bits, bias = format_of(x)
    return -(bias + fraction_bits + 2) * unit, (bias + 2) * unit


def _saturate(x: Value, unit: float) -> Value:
    lowest, highest = _limits(x, unit)
    return at_most(at_least(x, lowest), highest)


def _reduce(x: Value, bias: int) -> tuple[Value, Value]:
    """Return an integer with `k + bias` in its low bits, and `r`."""
    width = format_of(x).fraction_bits + 1
    rounder = format_of(x).rounder + bias
    shifted = muladd(x, 1 / LN2, rounder)
    k = shifted - rounder
    high, low = pieces(coefficients.LN2, [width - 12, width])  # So that k * high is exact.
    return shifted.as_bits(), muladd(k, -low, muladd(k, -high, x))


def _small_expm1(r: Value) -> Value:
    return muladd(r * r, polynomial(r, coefficients.EXP[r.type.element]), r)


def _power_of_two(biased: Value) -> Value:
    return (biased << format_of(biased).fraction_bits).as_float()


def _scale(x: Value, twice_biased: Value) -> Value:
    """Multiply by `2**k` in two steps, since it need not be a float itself."""
    half = twice_biased >> 1
    return x * _power_of_two(half) * _power_of_two(twice_biased - half)


def _quarter_exp(x: Value) -> tuple[Value, Value]:
    """Return `scale` and `q` with `exp(x) / 4 = scale * (1 + q)`, finite even where cosh is not."""
    bias = format_of(x).bias
    k, r = _reduce(at_most(x, (bias + 2.25) * LN2), bias - 2)
    return _power_of_two(k), _small_expm1(r)
