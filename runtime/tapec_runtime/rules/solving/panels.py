"""An integral by Gauss's rule, on panels that suit its derivatives too.

The interval is mapped to that from 0 to 1, so the limits are inputs of the integrand like any
other. A panel ends at each switch, and that edge moves as the switch does.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tapec_runtime import faults
from tapec_runtime.kernels import as_double, constant, valued
from tapec_runtime.rules.solving.jumps import (
    Crossing,
    Instruments,
    Stretch,
    Unfollowable,
    Watch,
    instruments_for,
)
from tapec_runtime.rules.solving.probes import blocks_for, probed
from tapec_runtime.rules.solving.switches import margins_of

Function = Callable[..., Any]

# Each node of Gauss's rule from 0 to 1, with its weight.
_RULE = (np.column_stack(np.polynomial.legendre.leggauss(15)) + np.array([1, 0])) / 2
# The same for the whole interval, and then for each half.
_NODES, _WEIGHTS = np.concatenate([_RULE, _RULE / 2, _RULE / 2 + np.array([0.5, 0])]).T.copy()
_MOST_PANELS, _DEEPEST = 4000, 600
# Derivatives are never found more loosely than the first, or more tightly than the second.
_LOOSEST, _TIGHTEST = 1e-9, 1e-13
# Next to a singular end, floats may allow no panel that is narrow enough. This much is then enough.
_TOLERABLE = 1e-6
# Where halving stops helping, with a relative error below the first, the integrand may be noisy.
# Once that has happened often enough, noise below the second is let pass, and any other is a fault.
_MAY_BE_NOISE, _TOLERABLE_NOISE, _MOST_STALLS = 1e-2, 1e-5, 24
# Switches are looked for this near to an end. At the end itself the integrand may not exist.
_EDGE = 1e-9
_STILL = Stretch(np.float64(0.0), np.float64(1.0), np.zeros((1, 1)))


class Guide(NamedTuple):
    """What the library's own integration has shown."""

    value: float
    #: How far from that the integral may be.
    allowed: float
    #: The edges of the panels to start with.
    edges: np.ndarray


def one_panel() -> np.ndarray:
    return np.array([0.0, 1.0])


def no_guide() -> Guide:
    return Guide(np.float64(0.0), np.float64(np.inf), one_panel())


def first_edges(breaks: list[float], a: float, b: float) -> np.ndarray:
    """Return the edges of panels that end at these places between the limits."""
    if not breaks or a == b:
        return one_panel()
    inner = _on_unit_scale(np.array(breaks, float), a, b)
    return np.unique([0.0, *inner[(inner > _EDGE) & (inner < 1 - _EDGE)], 1.0])


def integral(solve: Any, function: Function, a: Any, b: Any, tolerance: Any, guide: Guide) -> Any:
    """Return a formula for an integral, and its fault. It must be `cross_checked`."""
    integrand, origin = on_unit_interval(solve, function, a, b), np.zeros(1)
    tolerance = min(max(as_double(tolerance), _TIGHTEST), _LOOSEST)
    start, length = constant(as_double(a)), abs(constant(as_double(b) - a))
    offset = abs(start) / length if 0 < length < np.inf else np.float64(0.0)

    def rate(s: Any, y: Any) -> Any:
        return np.reshape(integrand(s), 1)

    def values(points: Any, y: Any) -> Any:
        found = solve.blank(len(points))
        for k in range(len(points)):
            found[k] = integrand(points[k])
        return found

    def refined(edges: Any) -> Any:
        return _refined(probed(solve, values), blocks_for(solve.order), edges, tolerance, offset)

    decides, fault = solve.decides(True, rate, np.float64(0.5), origin), solve.fault()
    edges, estimate, scale = one_panel(), np.float64(0.0), np.float64(np.inf)
    if decides and not fault:
        edges, estimate, scale, margins, speeds, fault = solve.on_values(
            (origin, estimate, scale, np.zeros(1, np.int64), origin, 0),
            _planned,
            solve.outlined(refined, origin),
            instruments_for(solve, True, rate, origin),
            guide.edges,
            solve.order,
        )
    elif not fault:
        edges, estimate, scale = solve.apart(refined, guide.edges)
    if edges[-1] < 1 or not abs(estimate - guide.value) <= guide.allowed + 1e-5 * scale:
        fault = faults.DIVERGENT
    is_followed = not fault or fault == faults.UNFOLLOWED_KINK
    low, total = np.float64(0.0), np.float64(0.0)
    for k in range(1, len(edges) if is_followed else 2):
        high = edges[k] if is_followed else np.float64(1.0)
        if decides and is_followed and margins[k]:
            for _ in range(solve.order):
                margin = margins_of(solve, True, rate, high, origin)[1][margins[k]]
                high = valued(edges[k], high - margin / speeds[k])
        for node, weight in _RULE:
            total = total + (high - low) * weight * integrand(low + (high - low) * node)
        low = high
    return total, fault


def _reach(a: Any, b: Any) -> tuple[Any, Any, Any]:
    return np.isinf(a), np.isinf(b), np.sign(b) if np.isinf(b) else -np.sign(a)


def on_unit_interval(solve: Any, function: Function, a: Any, b: Any) -> Function:
    """Return the function of `s` whose integral from 0 to 1 is that of `function` from a to b."""
    a, b = as_double(a), as_double(b)
    is_from_afar, is_to_afar, way = solve.hidden(_reach, a, b)

    def integrand(s: Any) -> Any:
        if is_from_afar and is_to_afar:
            x, stretching = way * (1 / (1 - s) - 1 / s), way * (1 / (1 - s) ** 2 + 1 / s**2)
        elif is_from_afar or is_to_afar:
            x = a + way * (1 / s - 1) if is_to_afar else b - way * (1 / s - 1)
            stretching = way / s**2
        else:
            x, stretching = a + (b - a) * s, b - a
        return stretching * as_double(function(x))

    return integrand


def _on_unit_scale(x: np.ndarray, a: float, b: float) -> np.ndarray:
    if np.isinf(a) and np.isinf(b):
        return 2 / (2 - np.sign(b) * x + np.hypot(x, 2))
    if np.isinf(a) or np.isinf(b):
        return 1 / (1 + np.abs(x - (a if np.isinf(b) else b)))
    return (x - a) / (b - a)


def _refined(values: Function, blocks: int, edges: Any, tolerance: float, offset: float) -> Any:
    """Halve panels until each agrees with its halves. Returns the edges, the sums and their scale.

    Floats tell points apart only relative to their distance from `-offset`. If no panels will do,
    the last edge is short of 1.
    """
    found, pending = np.empty(_MOST_PANELS + 1), np.empty(len(edges) + _DEEPEST)
    errors_before, stalls = np.full(len(pending), np.inf), 0
    count, waiting, low = 1, len(edges) - 1, np.float64(0.0)
    found[0], pending[:waiting] = low, edges[:0:-1]
    total, scale, origin = np.zeros(blocks), np.zeros(blocks), np.zeros(blocks * len(_NODES))
    while waiting and count <= _MOST_PANELS:
        high = pending[waiting - 1]
        heights = values(low + (high - low) * _NODES, origin)
        terms = (high - low) * _WEIGHTS * np.reshape(heights, (blocks, len(_NODES)))
        whole, sizes = np.sum(terms[:, : len(_RULE)], axis=1), np.sum(np.abs(terms), axis=1) / 2
        scale = np.maximum(scale, np.maximum(sizes, np.abs(total)))
        # A probe that is next to nothing may be all rounding error.
        allowed = np.maximum(scale, 1e-6 * scale[0]) + 1e-300
        gaps = np.abs(np.sum(terms, axis=1) - 2 * whole)
        error, own = np.max(gaps / allowed), np.max(gaps / (sizes + 1e-6 * sizes[0] + 1e-300))
        is_stalled = errors_before[waiting - 1] / 8 < own < _MAY_BE_NOISE and 0 < low < high < 1
        stalls += int(is_stalled and error > tolerance)
        is_noise = is_stalled and stalls > _MOST_STALLS
        is_narrowest = high - low < 4e-13 * (high + offset) or waiting == len(pending)
        is_tolerable = (is_narrowest and error <= _TOLERABLE) or (
            is_noise and own <= _TOLERABLE_NOISE
        )
        if error <= tolerance or is_tolerable:
            found[count], total = high, total + whole
            count, waiting, low = count + 1, waiting - 1, high
        elif is_narrowest or is_noise or error != error:
            break
        else:
            pending[waiting], errors_before[waiting - 1 : waiting + 1] = (low + high) / 2, own
            waiting += 1
    return np.copy(found[:count]), total[0], scale[0]


@np.errstate(all="ignore")
def _planned(refined: Function, instruments: Instruments, edges: np.ndarray, order: int) -> Any:
    """Like `_refined`, with edges at the switches. Their margins, speeds and fault follow."""
    watch, crossings = Watch(instruments, (0.0, 1.0), 1.0, order), dict[float, Crossing]()
    try:
        cut = _cut(watch, edges, crossings)
        while True:
            given, (edges, total, scale) = len(cut), refined(cut)
            cut = _cut(watch, edges, crossings) if len(edges) > given else edges
            if cut is edges or edges[-1] < 1:
                break
        fault = watch.fault
    except Unfollowable as refusal:
        edges, total, scale = one_panel(), np.float64(0.0), np.float64(np.inf)
        crossings, fault = {}, refusal.args[0]
    margins, speeds = np.zeros(len(edges), np.int64), np.ones(len(edges))
    for place, crossing in crossings.items():
        at = min(int(np.searchsorted(edges, place)), len(edges) - 1)
        margins[at], speeds[at] = crossing.margin, crossing.speed
    return edges, total, scale, margins, speeds, fault


def _cut(watch: Watch, edges: np.ndarray, crossings: dict[float, Crossing]) -> np.ndarray:
    """Add the switches to `crossings`, and return the edges with any new ones among them."""
    found: list[float] = []
    low = _EDGE
    watch.begin(low, _STILL.coefficients[0])
    for high in np.clip(edges[1:], _EDGE, 1 - _EDGE).tolist():
        looks = 8 + int(64 * (high - low))
        while crossing := watch.advance(_STILL, low, high, looks, _STILL, len(found) < 200):
            low = crossing.after.t
            if not any(abs(low - each) < 1e-11 for each in crossings):
                found.append(crossing.before.t)
                crossings[crossing.before.t] = crossing
        low = max(low, high)
    if not found:
        return edges
    is_apart = np.abs(edges[:, None] - found).min(axis=1) > 1e-11
    return np.unique([*edges[is_apart], *found])
