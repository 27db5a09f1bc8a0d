"""Rules for the incomplete gamma and beta functions, Student's CDF, and their inverses.

A derivative in a shape parameter is taken of whichever tail is smaller, to keep its digits.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from tapec_runtime.registry import elementwise
from tapec_runtime.rules.arithmetic import nonzero
from tapec_runtime.rules.scipy.stencil import parameter_slope
from tapec_runtime.samples import POSITIVE, REAL, UNIT, Domain, over
from tapec_runtime.singular.events import pole


def _tail_slope(lower: Any, upper: Any, position: int, args: Any, rate: Any) -> Any:
    rising = parameter_slope(lower, position, args, rate)
    return np.where(lower(*args) < 0.5, rising, -parameter_slope(upper, position, args, rate))


def _far(x: Any) -> Any:
    """Return a number for inf at which every slope has died away, and makes no NaN."""
    return np.where(x == np.inf, 1e30, x)


def _gamma_in_a(a: Any, x: Any) -> Any:
    x = _far(x)
    rate = np.abs(np.log(nonzero(x)) - special.psi(a)) + 1 / np.sqrt(a) + 1 / a
    return _tail_slope(special.gammainc, special.gammaincc, 0, (a, x), rate)


def _gamma_in_x(a: Any, x: Any) -> Any:
    return np.exp(special.xlogy(a - 1, _far(x)) - _far(x) - special.gammaln(a))


def _beta_in_shape(position: int, a: Any, b: Any, x: Any) -> Any:
    shape, share = (a, x) if position == 0 else (b, 1 - x)
    drift = np.log(nonzero(share)) - special.psi(shape) + special.psi(a + b)
    rate = np.abs(drift) + 1 / np.sqrt(shape) + 2 / shape
    return _tail_slope(special.betainc, special.betaincc, position, (a, b, x), rate)


def _beta_in_x(a: Any, b: Any, x: Any) -> Any:
    return np.exp(special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b))


def student_logpdf(t: Any, df: Any) -> Any:
    return np.log(special.poch(0.5 * df, 0.5)) - 0.5 * (
        np.log(np.pi * df) + (df + 1) * np.log1p(t**2 / df)
    )


def _student_in_df(df: Any, t: Any) -> Any:
    side = np.where(t < 0, 1.0, -1.0)
    return side * parameter_slope(special.stdtr, 0, (df, side * t), np.log1p(t**2 / df) + 2 / df)


_GAMMA, _BETA = over(POSITIVE, POSITIVE), over(POSITIVE, POSITIVE, UNIT)
_AT_ZERO = pole(lambda ans, a, x: x == 0, has_value=True)
_AT_AN_END = pole(lambda ans, a, b, x: (x == 0) | (x == 1), has_value=True)
_SHAPE = Domain(1.0, 3.0)

elementwise(
    special.gammainc,
    lambda g, ans, a, x: g * _gamma_in_a(a, x),
    lambda g, ans, a, x: g * _gamma_in_x(a, x),
    singularity=_AT_ZERO,
    samples=_GAMMA,
)
elementwise(
    special.gammaincc,
    lambda g, ans, a, x: -g * _gamma_in_a(a, x),
    lambda g, ans, a, x: -g * _gamma_in_x(a, x),
    singularity=_AT_ZERO,
    samples=_GAMMA,
)
elementwise(
    special.gammaincinv,
    lambda g, ans, a, p: -g * _gamma_in_a(a, ans) / _gamma_in_x(a, ans),
    lambda g, ans, a, p: g / _gamma_in_x(a, ans),
    samples=over(_SHAPE, UNIT),
)
elementwise(
    special.gammainccinv,
    lambda g, ans, a, q: -g * _gamma_in_a(a, ans) / _gamma_in_x(a, ans),
    lambda g, ans, a, q: -g / _gamma_in_x(a, ans),
    samples=over(_SHAPE, UNIT),
)
elementwise(
    special.betainc,
    lambda g, ans, a, b, x: g * _beta_in_shape(0, a, b, x),
    lambda g, ans, a, b, x: g * _beta_in_shape(1, a, b, x),
    lambda g, ans, a, b, x: g * _beta_in_x(a, b, x),
    singularity=_AT_AN_END,
    samples=_BETA,
)
elementwise(
    special.betaincc,
    lambda g, ans, a, b, x: -g * _beta_in_shape(0, a, b, x),
    lambda g, ans, a, b, x: -g * _beta_in_shape(1, a, b, x),
    lambda g, ans, a, b, x: -g * _beta_in_x(a, b, x),
    singularity=_AT_AN_END,
    samples=_BETA,
)
elementwise(
    special.betaincinv,
    lambda g, ans, a, b, p: -g * _beta_in_shape(0, a, b, ans) / _beta_in_x(a, b, ans),
    lambda g, ans, a, b, p: -g * _beta_in_shape(1, a, b, ans) / _beta_in_x(a, b, ans),
    lambda g, ans, a, b, p: g / _beta_in_x(a, b, ans),
    samples=over(_SHAPE, _SHAPE, UNIT),
)
elementwise(
    special.stdtr,
    lambda g, ans, df, t: g * _student_in_df(df, t),
    lambda g, ans, df, t: g * np.exp(student_logpdf(t, df)),
    samples=over(_SHAPE, REAL),
)
elementwise(
    special.stdtrit,
    lambda g, ans, df, p: -g * _student_in_df(df, ans) * np.exp(-student_logpdf(ans, df)),
    lambda g, ans, df, p: g * np.exp(-student_logpdf(ans, df)),
    samples=over(_SHAPE, UNIT),
)
