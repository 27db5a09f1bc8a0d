"""`quad`: SciPy's own value, with the derivatives of Gauss's rule on panels that suit those too.

The integrand is called more often than by SciPy alone, so it must have no effects that matter.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite
from tapec_runtime.rules.scipy.probes import Probe, bare, change_in, unfollowed
from tapec_runtime.samples import POSITIVE, REAL, via

# For the integral and for the probe of its derivatives, which may be in single precision. Gauss's
# rule then does far better than the error estimate on a smooth integrand.
_TOLERANCES = np.array([1e-9, 1e-6])
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(15)


def _on_unit_interval(function: Callable[[Any], Any], a: Any, b: Any) -> Callable[[Any], Any]:
    """Return the function of `s` whose integral from 0 to 1 is that of `function` from a to b."""
    if np.isinf(a) and np.isinf(b):
        right, left = _on_unit_interval(function, 0.0, b), _on_unit_interval(function, a, 0.0)
        return lambda s: left(s) + right(s)
    if np.isinf(a) or np.isinf(b):
        end, way, sign = (a, np.sign(b), 1) if np.isinf(b) else (b, np.sign(a), -1)
        return lambda s: sign * way * function(end + way * (1 - s) / s) / s**2
    return lambda s: (b - a) * function(a + (b - a) * s)


def _sampled(k: Any, a: Any) -> Any:
    return integrate.quad(lambda t: np.cos(k * t), a, 2.5)[0]


@composite(integrate.quad, needs_tape=True, samples=[via(_sampled, POSITIVE(), REAL())])
def _quad(
    func: Callable[..., Any],
    a: Any,
    b: Any,
    args: Any = (),
    *,
    epsabs: float = 1.49e-8,
    epsrel: float = 1.49e-8,
    limit: int = 50,
    points: Any = None,
) -> Any:
    extra = args if isinstance(args, tuple) else (args,)
    low, high, breaks = bare(a)[()], bare(b)[()], None if points is None else bare(points)
    value, error = integrate.quad(
        lambda t: bare(func(t, *extra)).item(), low, high, (), 0, epsabs, epsrel, limit, breaks
    )
    integrand = _on_unit_interval(lambda t: np.sum(func(t, *extra)), a, b)
    probe = Probe(integrand)
    sizes = np.max(np.abs([probe(s) for s in (_NODES + 1) / 2]), axis=0)
    precision = np.finfo(np.result_type(probe(_NODES[-1])[0], 0.0)).eps
    allowed = (sizes + (sizes == 0)) * np.maximum(_TOLERANCES, 10 * precision)
    *_, report = integrate.quad_vec(
        lambda s: np.array(probe(np.float64(s))) / allowed,
        0.0,
        1.0,
        epsabs=1.0,
        epsrel=_TOLERANCES[0],
        limit=500,
        points=None if breaks is None or low == high else (breaks - low) / (high - low),
        full_output=True,
    )
    starts, ends = report.intervals.T[:, :, None]
    nodes = np.ravel(starts + (ends - starts) * (_NODES + 1) / 2)
    total = np.ravel((ends - starts) * _WEIGHTS / 2) @ np.stack([integrand(s) for s in nodes])
    if report.success and abs(bare(total) - value) <= 100 * error + 1e-5 * sizes[0]:
        return value + change_in(total), error
    refusal = NoRuleError("The integral does not converge well enough to have a derivative.")
    return unfollowed(np.float64(value), [total], refusal), error
