"""Rules for functions given by samples: differences, quadrature and interpolation."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.registry import adjoint, composite, nondifferentiable, overload
from tapec_runtime.rules.axes import along, axes_of
from tapec_runtime.rules.operands import as_array, as_doubles, as_floats, in_dtype
from tapec_runtime.samples import ANY, POSITIVE, REAL, UNIT, Domain, Draw, case


def grid(*shape: int) -> Draw:
    """Describe unevenly spaced coordinates that rise from about -1 along the last axis."""
    return UNIT(*shape, prepare=lambda steps: np.cumsum(steps + 0.2, axis=-1) - 1.5)


def part(a: Any, axis: int, start: Any, stop: Any, step: Any = None) -> Any:
    """Return a slice of one axis."""
    index = slice(start, stop, step)
    return a[index] if axis in (0, -np.ndim(a)) else a[along(axis, index)]


def lined_up(coordinates: Any, a: Any, axis: int) -> Any:
    """Shape a vector so that it runs along an axis of `a`. Other ranks are left as they are."""
    trailing = np.ndim(a) - 1 - axis % np.ndim(a)
    if np.ndim(coordinates) != 1 or trailing == 0:
        return coordinates
    return coordinates[(slice(None),) + (None,) * trailing]


@composite(
    np.diff,
    samples=[
        ANY(4),
        case(ANY(4, 2), 2, 0),
        case(ANY(2, 3), prepend=ANY(), append=ANY(2, 2)),
        case([ANY(), 1.0, ANY()], prepend=0),
    ],
)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n == 0:
        return a
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n!r}")
    a = as_array(a)
    if np.ndim(a) == 0:
        raise ValueError("diff requires input that is at least one dimensional")
    if prepend is not None or append is not None:
        before = [] if prepend is None else [_edge(as_array(prepend), a, axis)]
        after = [] if append is None else [_edge(as_array(append), a, axis)]
        a = np.concatenate([*before, a, *after], axis)
    for _ in range(n):
        a = part(a, axis, 1, None) - part(a, axis, None, -1)
    return a


def _edge(values: Any, a: Any, axis: int) -> Any:
    if np.ndim(values) > 0:
        return values
    shape = [1 if k == axis % np.ndim(a) else np.shape(a)[k] for k in range(np.ndim(a))]
    return np.broadcast_to(values, tuple(shape))


@composite(np.ediff1d, samples=[ANY(2, 2), case(REAL(3), to_end=[REAL(), 1.0], to_begin=REAL())])
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = np.diff(np.ravel(as_array(ary)))
    if to_begin is None and to_end is None:
        return steps
    before = [] if to_begin is None else [np.ravel(as_array(to_begin))]
    after = [] if to_end is None else [np.ravel(as_array(to_end))]
    return kernels.cast(np.concatenate([*before, steps, *after]), np.result_type(steps))


@composite(
    np.gradient,
    samples=[
        ANY(4),
        case(ANY(3, 4), POSITIVE(), edge_order=2),
        case(ANY(4, 3), grid(4), POSITIVE()),
        case(ANY(4, 2), grid(4), axis=0, edge_order=2),
    ],
)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_floats(f)
    axes = axes_of(axis, np.ndim(f))
    spacings = [as_floats(spacing) for spacing in varargs] if len(varargs) else [1.0]
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings = spacings * len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    slopes = [_slopes(f, spacings[k], axes[k], edge_order) for k in range(len(axes))]
    return slopes[0] if len(axes) == 1 else tuple(slopes)


def _slopes(f: Any, spacing: Any, axis: int, edge_order: int) -> Any:
    """Return the slope of the parabola through each point and its neighbours."""
    if np.shape(f)[axis] <= edge_order:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    before, here, after = part(f, axis, None, -2), part(f, axis, 1, -1), part(f, axis, 2, None)
    if np.ndim(spacing) == 0:
        first_step = second_step = next_to_last_step = last_step = spacing
        middle = (after - before) / (2.0 * spacing)
    else:
        if np.ndim(spacing) != 1 or len(spacing) != np.shape(f)[axis]:
            raise ValueError("distances must be scalars, or 1d and as long as their dimension")
        steps = np.diff(spacing)
        first_step, second_step, next_to_last_step, last_step = [
            lined_up(each, f, axis) for each in (steps[:1], steps[1:2], steps[-2:-1], steps[-1:])
        ]
        left, right = lined_up(steps[:-1], f, axis), lined_up(steps[1:], f, axis)
        # On an even grid NumPy does not read the point itself, so a gap there does no harm.
        here = np.where(np.all(steps == steps[0]) & ~np.isfinite(here), 0, here)
        middle = (right * (here - before) / left + left * (after - here) / right) / (left + right)
    first = (part(f, axis, 1, 2) - part(f, axis, None, 1)) / first_step
    last = (part(f, axis, -1, None) - part(f, axis, -2, -1)) / last_step
    if edge_order != 1:
        second = (part(f, axis, 2, 3) - part(f, axis, 1, 2)) / second_step
        next_to_last = (part(f, axis, -2, -1) - part(f, axis, -3, -2)) / next_to_last_step
        first = first + (first - second) * (first_step / (first_step + second_step))
        last = last + (last - next_to_last) * (last_step / (last_step + next_to_last_step))
    return in_dtype(np.concatenate([first, middle, last], axis), np.result_type(f))


def trapezia(y: Any, x: Any, dx: Any, axis: int) -> Any:
    """Return the area under each interval."""
    y = as_array(y)
    if x is not None:
        x = as_array(x)
        dx = lined_up(np.diff(x), y, axis) if np.ndim(x) == 1 else np.diff(x, axis=axis)
    return dx * (part(y, axis, 1, None) + part(y, axis, None, -1)) / 2.0


QUADRATURES = [
    case(ANY(4), dx=POSITIVE()),
    case(ANY(5, 2), x=grid(5), axis=0),
    case(ANY(2, 4), x=grid(2, 4)),
]


@composite(np.trapezoid, also=[np.trapz] if hasattr(np, "trapz") else [], samples=QUADRATURES)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return np.sum(trapezia(y, x, dx, axis), axis)


@nondifferentiable
def windings(p: Any, discont: Any, axis: int, period: Any) -> Any:
    """Return how many periods `np.unwrap` adds to each element."""
    return np.rint((np.unwrap(p, discont, axis, period=period) - p) / period)


@composite(np.unwrap, samples=[Domain(-9, 9)(5), case(REAL(4, 2), axis=0, period=POSITIVE())])
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    p = as_array(p)
    return p + period * windings(p, discont, axis, period)


@adjoint(
    np.interp,
    "x",
    "xp",
    "fp",
    "left",
    "right",
    discards=True,
    samples=[
        case(REAL(2, 4), grid(4), ANY(4)),
        case(UNIT(), grid(6), REAL(6)),
        case(Domain(-4, 4)(8), grid(3), REAL(3), REAL(), right=REAL()),
        case(Domain(-4, 4)(5), grid(3), REAL(3), period=POSITIVE()),
    ],
)
def _interp(g: Any, ans: Any, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = as_doubles(x), as_doubles(xp), as_doubles(fp)
    above = x > xp[-1]
    below = (x < xp[0]) & (x <= xp[-1])  # If the knots descend, a point may be beyond both ends.
    upper = np.where(above, len(xp), np.maximum(kernels.knot_below(x, xp), 0) + 1)
    upper = np.minimum(np.where(below, 1, upper), len(xp) - 1)
    lower = np.maximum(upper - 1, 0)
    jump = xp[upper] == xp[lower]
    width = xp[upper] - xp[lower] + jump
    share = np.where(below, 0.0, np.where(above, 1.0, (x - xp[lower] + jump) / width))
    dx = kernels.absorb(g * np.where(below | above, 0.0, (fp[upper] - fp[lower]) / width), g)

    def to_knots(h: Any) -> Any:
        above_share = kernels.absorb(h * share, h)
        shape = np.shape(xp)
        return kernels.scatter(h - above_share, shape, lower) + kernels.scatter(
            above_share, shape, upper
        )

    dleft = dright = None
    if left is not None:
        dleft, g = np.sum(np.where(below, g, 0.0)), np.where(below, 0.0, g)
    if right is not None:
        dright, g = np.sum(np.where(above, g, 0.0)), np.where(above, 0.0, g)
    return dx, to_knots(-dx), to_knots(g), dleft, dright


@overload(np.interp)
def _periodic_interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    if period is None:
        return np.interp(x, xp, fp, left, right)
    if period == 0:
        raise ValueError("period must be a non-zero value")
    period = abs(period)
    if len(xp) != len(fp):
        raise ValueError("fp and xp are not of the same length")
    xp = as_doubles(xp) % period
    order = np.argsort(xp)
    xp, fp = xp[order], as_array(fp)[order]
    xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
    return np.interp(as_doubles(x) % period, xp, np.concatenate([fp[-1:], fp, fp[:1]]))
