"""Rules for what `scipy.special` builds from exp and log: logistic functions and entropies."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from tapec_runtime.registry import composite, elementwise, lookup
from tapec_runtime.rules.linalg.degeneracy import ratio
from tapec_runtime.rules.linalg.parts import real
from tapec_runtime.rules.operands import as_array, as_complex_as, promoted
from tapec_runtime.samples import ANY, POSITIVE, REAL, UNIT, case, over
from tapec_runtime.singular.events import EDGE_AT_ZERO, pole

elementwise(special.expit, lambda g, ans, x: g * ans * special.expit(-x), samples=over(REAL))
elementwise(special.log_expit, lambda g, ans, x: g * special.expit(-x), samples=over(REAL))
elementwise(special.logit, lambda g, ans, p: g / (p * (1 - p)), samples=over(UNIT))
elementwise(special.cosm1, lambda g, ans, x: -g * np.sin(x), samples=over(REAL))
elementwise(
    special.exp10, lambda g, ans, x: g * ans * math.log(10), overflows=True, samples=over(REAL)
)


def _exprel_slope(x: Any) -> Any:
    # It has overflowed long before, and SciPy's time grows with the argument, without limit.
    return 0.5 * special.hyp1f1(2.0, 3.0, np.minimum(x, 1000.0))


def _boxcox_power(logarithm: Any, ans: Any, power: Any) -> Any:
    """Return the slope in the power, from the base's logarithm. At zero, `ans` is -1 / power."""
    at_zero = logarithm == -np.inf
    logarithm = np.where(at_zero, 0.0, logarithm)
    usual = logarithm**2 * _exprel_slope(power * logarithm)
    return np.where(at_zero, np.where(at_zero, ans, 0.0) ** 2, usual)


elementwise(
    special.exprel, lambda g, ans, x: g * _exprel_slope(x), overflows=True, samples=over(REAL)
)

for _name in ("expm1", "log1p", "exp2", "cbrt"):
    _rule: Any = lookup(getattr(np, _name))
    elementwise(
        getattr(special, _name), *_rule.partials, overflows=_rule.overflows, samples=over(POSITIVE)
    )

if hasattr(special, "softplus"):  # SciPy 1.15 added it.

    @composite(special.softplus, samples=[REAL(3)])
    def _softplus(x: Any) -> Any:
        return np.logaddexp(0, as_array(x))


elementwise(
    special.xlogy,
    lambda g, ans, x, y: g * np.log(as_complex_as(y, ans)),
    lambda g, ans, x, y: g * ratio(x, y),
    singularity=pole(lambda ans, x, y: y == 0, has_value=True),
    samples=over(ANY, POSITIVE),
)
elementwise(
    special.xlog1py,
    lambda g, ans, x, y: g * np.log1p(as_complex_as(y, ans)),
    lambda g, ans, x, y: g * ratio(x, 1 + y),
    singularity=pole(lambda ans, x, y: y == -1, has_value=True),
    samples=over(REAL, POSITIVE),
)
elementwise(
    special.entr,
    lambda g, ans, x: -g * (np.log(x) + 1),
    singularity=EDGE_AT_ZERO,
    samples=over(POSITIVE),
)
elementwise(
    special.rel_entr,
    lambda g, ans, x, y: g * (np.log(x / y) + 1),
    lambda g, ans, x, y: -g * ratio(x, y),
    singularity=EDGE_AT_ZERO,
    samples=over(POSITIVE, POSITIVE),
)
elementwise(
    special.kl_div,
    lambda g, ans, x, y: g * np.log(x / y),
    lambda g, ans, x, y: g * (1 - ratio(x, y)),
    singularity=EDGE_AT_ZERO,
    samples=over(POSITIVE, POSITIVE),
)
elementwise(
    special.huber,
    lambda g, ans, delta, r: g * np.maximum(np.abs(r) - delta, 0),
    lambda g, ans, delta, r: g * np.clip(r, -delta, delta),
    samples=over(POSITIVE, REAL),
)
elementwise(
    special.pseudo_huber,
    lambda g, ans, delta, r: g * (2 * ans / delta - r**2 / np.hypot(delta, r)),
    lambda g, ans, delta, r: g * delta * r / np.hypot(delta, r),
    samples=over(POSITIVE, REAL),
)
elementwise(
    special.boxcox,
    lambda g, ans, x, power: g * np.power(x, power - 1.0),
    lambda g, ans, x, power: g * _boxcox_power(np.log(x), ans, power),
    singularity=EDGE_AT_ZERO,
    samples=over(POSITIVE, REAL),
)
elementwise(
    special.boxcox1p,
    lambda g, ans, x, power: g * np.power(1 + x, power - 1.0),
    lambda g, ans, x, power: g * _boxcox_power(np.log1p(x), ans, power),
    samples=over(POSITIVE, REAL),
)
elementwise(
    special.inv_boxcox,
    lambda g, ans, y, power: g * ans ** (1 - power),
    lambda g, ans, y, power: (
        -g * ans ** (1 - power) * np.log(ans) ** 2 * _exprel_slope(power * np.log(ans))
    ),
    samples=over(UNIT, UNIT),
)


def _peak(a: Any, axis: Any) -> Any:
    """Return about the largest value. Rounded, it has no derivative, which would only cancel."""
    a, keepdims = real(a), axis is not None
    if np.size(a) == 0:
        return np.floor(np.sum(a, axis=axis, keepdims=keepdims)) - np.inf
    return np.floor(np.max(a, axis=axis, keepdims=keepdims))


def _finite(peak: Any) -> Any:
    return np.where(np.isfinite(peak), peak, 0)


@composite(
    special.logsumexp,
    samples=[
        REAL(2, 3),
        case([REAL(), 1.0, REAL()]),
        case(REAL(2, 3, 2), axis=(0, 2), keepdims=True),
        case(REAL(2, 3), -1, POSITIVE(3)),
        case(REAL(2, 3), axis=0, b=REAL(2, 1), return_sign=True),
    ],
)
def _logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a, keepdims = as_array(a), bool(keepdims)
    if b is None:
        peak = _peak(a, axis)
        terms = np.exp(a - _finite(peak))
    else:
        a, b = promoted(a, as_array(b)), as_array(b)
        peak = _peak(np.where(b == 0, -np.inf, a), axis)
        terms = np.exp(a - _finite(peak))
        terms = b * np.where((b == 0) & ~np.isfinite(terms), 0, terms)
    if axis is not None and not keepdims:
        peak = np.squeeze(peak, axis)
    total = np.sum(terms, axis=axis, keepdims=keepdims)
    # Where every term is zero, adding one keeps the derivative at zero and the value at -inf.
    nothing = peak == -np.inf
    if return_sign:
        return np.log(np.abs(total) + nothing) + peak, np.sign(total)
    return np.log(total + nothing) + peak


_AXES = [REAL(2, 3), case(REAL(2, 3), axis=0), case([REAL(), 0.0], -1)]


@composite(special.softmax, samples=_AXES)
def _softmax(x: Any, axis: Any = None) -> Any:
    x = as_array(x)
    weights = np.exp(x - _peak(x, axis))
    return weights / np.sum(weights, axis=axis, keepdims=axis is not None)


@composite(special.log_softmax, samples=_AXES)
def _log_softmax(x: Any, axis: Any = None) -> Any:
    x = as_array(x)
    shifted = x - _finite(_peak(x, axis))
    return shifted - np.log(np.sum(np.exp(shifted), axis=axis, keepdims=axis is not None))
