"""`quad`: SciPy's own value, with the derivatives of Gauss's rule on panels that suit those too.

The integrand is called more often than by SciPy alone, and `repeats` hides the further calls.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite
from tapec_runtime.rules.proxies import valued
from tapec_runtime.rules.scipy.integrators import flow
from tapec_runtime.rules.scipy.jumps import Unfollowable, Watch
from tapec_runtime.rules.scipy.probes import Probe, bare, unfollowed
from tapec_runtime.rules.scipy.switches import with_deciders
from tapec_runtime.samples import POSITIVE, REAL, via
from tapec_runtime.tape.access import peeked
from tapec_runtime.tape.decisions import listening
from tapec_runtime.tape.repeats import Repeats
from tapec_runtime.tape.results import tripwire

# For the integral and for the probe of its derivatives, which may be in single precision. Gauss's
# rule then does far better than the error estimate on a smooth integrand.
_TOLERANCES = np.array([1e-9, 1e-6])
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(15)
# Switches are looked for this near to a finite end. At the end itself the integrand may not exist.
_EDGE = 1e-9


def _on_unit_interval(function: Any, a: Any, b: Any, scale: float = 1.0) -> Callable[[Any], Any]:
    """Return the function of `s` whose integral from 0 to 1 is that of `function` from a to b."""
    if np.isinf(a) and np.isinf(b):
        # The halves have different scales, so that switches at t and -t stay apart.
        right, left = (
            _on_unit_interval(function, 0.0, b, 2**0.25),
            _on_unit_interval(function, a, 0.0),
        )
        return lambda s: left(s) + right(s)
    if np.isinf(a) or np.isinf(b):
        end, way, sign = (a, scale * np.sign(b), 1) if np.isinf(b) else (b, np.sign(a), -1)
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
    repeats = Repeats(func, extra)
    integrand = _on_unit_interval(lambda t: np.sum(func(t, *extra)), a, b)
    breaks_in_s = None if breaks is None or low == high else (breaks - low) / (high - low)
    inputs = [a, b]

    def on_plain_values(t: float) -> Any:
        inputs.extend(found := with_deciders(func, t, *extra))
        return bare(found[0])[()]

    accuracy = peeked((epsabs, epsrel, limit))
    value, error = integrate.quad(on_plain_values, low, high, (), 0, *accuracy, breaks)
    edges = [_EDGE if np.isfinite(high - low) else None, 1 - _EDGE]
    with listening(None), repeats.hidden():
        result, watch = _followed(integrand, value, error, breaks_in_s, edges, inputs)
    watch.report()
    return result, error


def _followed(
    integrand: Callable[[Any], Any],
    value: float,
    error: float,
    breaks: Any,
    edges: Any,
    inputs: Any,
) -> tuple[Any, Watch]:
    """Return the plain `value` of an integral from 0 to 1 with its derivatives."""
    probe = Probe(integrand)
    sizes = np.max(np.abs([probe(s) for s in (_NODES + 1) / 2]), axis=0)
    precision = np.finfo(np.result_type(probe(_NODES[-1])[0], 0.0)).eps
    allowed = (sizes + (sizes == 0)) * np.maximum(_TOLERANCES, 10 * precision)

    def panels(breaks: Any) -> tuple[np.ndarray, np.ndarray, bool]:
        *_, report = integrate.quad_vec(
            lambda s: np.array(probe(np.float64(s))) / allowed,
            0.0,
            1.0,
            epsabs=1.0,
            epsrel=_TOLERANCES[0],
            limit=500,
            points=breaks,
            full_output=True,
        )
        starts, ends = report.intervals.T[:, :, None]
        nodes = np.ravel(starts + (ends - starts) * (_NODES + 1) / 2)
        return nodes, np.ravel((ends - starts) * _WEIGHTS / 2), report.success

    def rate(s: Any, y: Any) -> Any:
        return np.reshape(integrand(s), 1)

    nodes, weights, has_converged = panels(breaks)
    watch, origin, crossings = Watch(rate, (0.0, 1.0), sizes[0]), np.zeros(1), []
    refusal = NoRuleError("The integral does not converge well enough to have a derivative.")
    try:
        for s in sorted([*nodes, *filter(None, edges)]) if has_converged else ():
            while found := watch.advance(s, lambda s: origin):
                crossings += found
    except Unfollowable as fault:
        refusal, has_converged = fault.args[0], False
    if has_converged and crossings:  # Panels that end at the switches leave no error there.
        places = [each.after.t for each in crossings]
        nodes, weights, has_converged = panels([*places, *(() if breaks is None else breaks)])
    total = weights @ np.stack([integrand(s) for s in nodes])
    if not has_converged or abs(bare(total) - value) > 100 * error + 1e-5 * sizes[0]:
        return unfollowed(np.float64(value), [total, *inputs], refusal), watch
    for crossing in crossings:
        total = total + watch.across(crossing, origin, functools.partial(flow, rate))[0]
    if watch.kink_error:
        total = total + tripwire(total, 1, watch.kink_error)
    return valued(value, total), watch
