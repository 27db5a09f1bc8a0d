"""log, and the functions that are made from it.

All write `x = 2**k * (1 + f)`, with `1 + f` between `sqrt(1 / 2)` and `sqrt(2)`, and take
`log(1 + f)` from an odd polynomial in `s = f / (2 + f)`.
"""

from __future__ import annotations

import math
from fractions import Fraction

from tapec.backends.native.library import coefficients
from tapec.backends.native.library.builder import (
    BOOL,
    Value,
    Variable,
    at_least,
    at_most,
    intrinsic,
    muladd,
    select,
)
from tapec.backends.native.library.exponential import LN2, exp, extended_exp
from tapec.backends.native.library.floats import (
    copysign,
    exact_product,
    exact_sum,
    format_of,
    pieces,
    polynomial,
)

# The table divides [0.75, 1.5) into cells, one of which has 1 at its centre.
_TABLE_BITS = 8
_CELL = 2 ** (52 - _TABLE_BITS)
_FIRST_CENTRE = 0x3FE8 << 48


def log(x: Value) -> Value:
    if x.type.lanes:
        k, f = _decompose(x)
        return _with_limits(x, muladd(k, LN2, _small_log1p(f)))
    if x.type.bits == 32:
        return log(x.cast("fpext", "f64")).cast("fptrunc", "f32")
    result = Variable(_tabulated_log(x))
    is_normal = (x.as_bits() - 2**52).compare("ult", "", 2046 * 2**52)
    with x.builder.when(~is_normal, rare=True):
        result.set(x.builder.call(x.type, "tapec.libm.log.f64", x))
    return result.get()


def log2(x: Value) -> Value:
    k, f = _decompose(x)
    return _with_limits(x, muladd(_small_log1p(f), 1 / LN2, k))


def log10(x: Value) -> Value:
    k, f = _decompose(x)
    width = format_of(x).fraction_bits + 1
    high, low = pieces(coefficients.LN2 / coefficients.LN10, [width - 12, width])
    rest = muladd(_small_log1p(f), float(1 / coefficients.LN10), k * low)
    return _with_limits(x, muladd(k, high, rest))


def log1p(x: Value) -> Value:
    return select(x.equals(0), x, _with_limits(1 + x, _finite_log1p(x)))


def logaddexp(a: Value, b: Value) -> Value:
    """Use NumPy's formula, in which `a - b` is rounded and the two terms may cancel."""
    gap = select(a.equals(b), 0, abs(a - b))  # Equal infinities are no distance apart.
    return at_least(a, b) + _finite_log1p(exp(-gap))


def arctanh(x: Value) -> Value:
    a = abs(x)
    twice = a + a
    ratio = select(a < 0.5, twice + twice * a / (1 - a), twice / (1 - a))
    return copysign(0.5 * log1p(ratio), x)


def arcsinh(x: Value) -> Value:
    a = abs(x)
    near = a + a * a / (1 + intrinsic("sqrt", muladd(a, a, 1)))
    return copysign(_area(a, near), x)


def arccosh(x: Value) -> Value:
    t = x - 1
    return select(x < 1, math.nan, _area(x, t + intrinsic("sqrt", muladd(t, t, t + t))))


# Beyond this exponent the squares of the rounding errors would show.
_LARGEST_SQUARED = 2**16


def power(x: Value, y: Value) -> Value:
    if not x.type.lanes:
        return intrinsic("pow", x, y)
    a = abs(x)
    if x.type.bits == 32:
        magnitude = exp(y.cast("fpext", "f64") * log(a.cast("fpext", "f64"))).cast("fptrunc", "f32")
    else:
        magnitude = _positive_power(a, y)
    magnitude = select(a.equals(1) & y.equals(y) | x.equals(1) | y.equals(0), 1, magnitude)
    is_odd = _is_integer(y) & ~_is_integer(0.5 * y)
    is_complex = (x < 0) & (x > -math.inf) & ~_is_integer(y)
    return select(is_complex, math.nan, select(is_odd, copysign(magnitude, x), magnitude))


def whole_power(x: Value, y: Value) -> Value:
    """Raise to a whole number, which is the same in every lane, by squaring."""
    b, result = x.builder, Variable(x)
    exponent = y.lane(0) if y.type.lanes else y
    is_small = (abs(exponent) <= _LARGEST_SQUARED) & b.target.has_fma
    with b.when(~is_small, rare=True):
        result.set(b.call(x.type, f"tapec.power.{x.type.suffix}", x, y))
    with b.when(is_small):
        base, slip = Variable(x), Variable(x.like(0))
        with b.when(exponent < 0):
            base.set(1 / x)
            slip.set(-y * muladd(-x, base.get(), 1))
        with b.when(exponent.equals(0)):
            base.set(1)
        rough, error = _by_squaring(base.get(), abs(exponent).cast("fptosi", "i64"))
        refined = rough + muladd(rough, slip.get(), error)
        result.set(select((abs(refined) < math.inf) & (abs(refined) > 0), refined, rough))
    return result.get()


def _by_squaring(x: Value, n: Value) -> tuple[Value, Value]:
    """Return `x**max(n, 1)` as products give it, and the sum of what their rounding has lost."""
    b, high, low = x.builder, Variable(x), Variable(x.like(0))
    zeros = b.call(n.type, "llvm.ctlz.i64", n | 1, b.value(BOOL, 1))
    bit = Variable(n.like(1) << (63 - zeros))
    with b.forever() as done:
        bit.set(bit.get() >> 1)
        b.leave(done, bit.get().equals(0))
        square, error = exact_product(high.get(), high.get())
        low.set(muladd(high.get() + high.get(), low.get(), error))
        high.set(square)
        with b.when(~(n & bit.get()).equals(0)):
            product, error = exact_product(square, x)
            low.set(muladd(low.get(), x, error))
            high.set(product)
    return high.get(), low.get()


def log_table() -> list[float]:
    """Return the reciprocal and the logarithm of each cell's centre."""
    size = 2**_TABLE_BITS
    centres = [0.75 + j / (2 * size) if 2 * j < size else 0.5 + j / size for j in range(size)]
    return [entry for centre in centres for entry in (1 / centre, math.log(centre))]


def _tabulated_log(x: Value) -> Value:
    """Trade the division and half of the polynomial for a look-up. `x` is positive and normal."""
    bits = x.as_bits()
    position = bits - (_FIRST_CENTRE - _CELL // 2)
    cell = (position >> (52 - _TABLE_BITS)) & (2**_TABLE_BITS - 1)
    entry = x.builder.symbol("tapec.table.log").offset(x.type, 2 * cell)
    k = x.builder.emit(bits.type, f"ashr {position}, 52")
    mantissa, centre = bits - (position & -(2**52)), _FIRST_CENTRE + cell * _CELL
    r = (mantissa.as_float() - centre.as_float()) * entry.load(x.type)
    coarse = muladd(k.cast("sitofp", "f64"), LN2, entry.offset(x.type, 1).load(x.type))
    square = r * r
    leading = muladd(square, muladd(r, 1 / 3, -1 / 2), r)
    rest = muladd(square, -1 / 6, muladd(r, 1 / 5, -1 / 4))
    return muladd(square * square, rest, coarse + leading)


def _split(x: Value) -> tuple[Value, Value, Value]:
    """Return a normal number's `k` as a float, `k` as a biased exponent, and `f`."""
    form, one = format_of(x), x.like(1).as_bits()
    biased = (x.as_bits() + (one - x.like(math.sqrt(0.5)).as_bits())) >> form.fraction_bits
    k = (biased | x.like(form.rounder).as_bits()).as_float() - (form.rounder + form.bias)
    return k, biased, (x.as_bits() - (biased << form.fraction_bits) + one).as_float() - 1


def _decompose(x: Value) -> tuple[Value, Value]:
    """Return `k` and `f` for any positive finite number."""
    fraction_bits, bias = format_of(x)
    is_subnormal = x < 2.0 ** (1 - bias)
    k, _, f = _split(select(is_subnormal, x * 2.0**fraction_bits, x))
    return select(is_subnormal, k - fraction_bits, k), f


def _small_log1p(f: Value) -> Value:
    s = f / (2 + f)
    z = s * s
    # 2 * s equals f - s * f, which keeps the division's error out of the leading term.
    return muladd(s, muladd(z, polynomial(z, coefficients.LOG[f.type.element]), -f), f)


def _finite_log1p(x: Value) -> Value:
    fraction_bits, bias = format_of(x)
    rounded = 1 + x
    k, biased, f = _split(rounded)
    twice_inverse = ((2 * bias + 1 - biased) << fraction_bits).as_float()
    f = muladd((x - (rounded - 1)) * twice_inverse, 0.5, f)  # Restores what 1 + x lost.
    return muladd(k, LN2, _small_log1p(f))


def _with_limits(x: Value, logarithm: Value) -> Value:
    """Override a logarithm where `x` is not positive and finite."""
    limit = select(x < 0, math.nan, select(x.equals(0), -math.inf, x))
    return select((x > 0) & (x < math.inf), logarithm, limit)


def _area(x: Value, near: Value) -> Value:
    """Return `log1p(near)`, or its limit `log(2 * x)` well before squaring `x` overflows."""
    is_far = x > 1 / format_of(x).negligible
    logarithm = log1p(select(is_far, x, near))
    return select(is_far, logarithm + LN2, logarithm)


def _is_integer(x: Value) -> Value:
    a, whole = abs(x), 2.0 ** format_of(x).fraction_bits
    return (a >= whole) | (a + whole - whole).equals(a)


def _positive_power(x: Value, y: Value) -> Value:
    high, low = _long_log(x)
    y = at_most(at_least(y, -1e30), 1e30)  # Any larger exponent gives the same result.
    product, error = exact_product(y, _with_limits(x, high))
    return extended_exp(product, select(abs(product) < 1000, muladd(y, low, error), 0))


def _long_log(x: Value) -> tuple[Value, Value]:
    """Return a double's logarithm to about 64 bits, since exp magnifies its error."""
    k, f = _decompose(x)
    divisor, divisor_error = exact_sum(f.like(2), f)
    inverse = 1 / divisor
    s = f * inverse
    product, error = exact_product(s, divisor)
    s_low = (f - product - error - s * divisor_error) * inverse
    z, z_low = exact_product(s, s)
    cube, cube_low = exact_product(z, s)
    thirds, thirds_low = pieces(Fraction(2, 3), [53, 53])
    cubic, low = exact_product(cube, thirds)
    low = muladd(cube, thirds_low, muladd(muladd(z_low, s, cube_low), thirds, low))
    low = muladd(s_low, muladd(2, muladd(z, z, z), 2), low)  # Times the series' derivative.
    low = muladd(cube * z, polynomial(z, coefficients.LONG_LOG["f64"]), low)
    ln2_high, ln2_low = pieces(coefficients.LN2, [41, 53])
    high, first_error = exact_sum(k * ln2_high, s + s)
    high, second_error = exact_sum(high, cubic)
    return exact_sum(high, muladd(k, ln2_low, first_error + second_error) + low)
