"""What the elementary functions are made of: float formats, polynomials and exact arithmetic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from tapec.backends.native.library.builder import Operand, Value, intrinsic, muladd


class Format(NamedTuple):
    """An IEEE 754 binary format: the stored bits of its fraction, and its exponent's bias."""

    fraction_bits: int
    bias: int

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, and leaves that in the low bits."""
        return 1.5 * 2.0**self.fraction_bits

    @property
    def negligible(self) -> float:
        """Below this, `x + x**2` rounds to `x`."""
        return 2.0 ** -(self.fraction_bits + 2)


def format_of(x: Value) -> Format:
    return Format(23, 127) if x.type.bits == 32 else Format(52, 1023)


def pieces(constant: Fraction, widths: Sequence[int]) -> list[float]:
    """Split a constant into a sum of floats that have so many significant bits each."""
    found = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(constant)[1] - width)
        piece = round(constant / unit) * unit
        found.append(float(piece))
        constant -= piece
    return found


def polynomial(x: Value, coefficients: Sequence[Operand]) -> Value:
    """Evaluate by Estrin's scheme, whose depth is the logarithm of the degree."""
    if len(coefficients) == 1:
        return x.like(coefficients[0])
    pairs = zip(coefficients[::2], coefficients[1::2], strict=False)
    folded: list[Operand] = [muladd(x, high, low) for low, high in pairs]
    return polynomial(x * x, [*folded, *coefficients[2 * len(folded) :]])


def exact_product(a: Value, b: Operand) -> tuple[Value, Value]:
    """Return a rounded product and its rounding error. Neither factor may be near overflow."""
    product = a * b
    if a.builder.target.has_fma:
        return product, muladd(a, b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(a.like(b))
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def exact_sum(large: Value, small: Value) -> tuple[Value, Value]:
    """Return a rounded sum and its rounding error, given that `large` is zero or the larger."""
    total = large + small
    return total, large - total + small


def copysign(magnitude: Operand, sign: Value) -> Value:
    return intrinsic("copysign", magnitude, sign)


def _halves(x: Value) -> tuple[Value, Value]:
    spread = x * (2.0 ** (format_of(x).fraction_bits // 2 + 1) + 1)
    high = spread - (spread - x)
    return high, x - high
