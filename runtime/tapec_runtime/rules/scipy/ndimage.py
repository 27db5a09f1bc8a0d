"""The linear filters of `scipy.ndimage`, each made of SciPy's own correlations."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from scipy import ndimage

from tapec_runtime import kernels
from tapec_runtime.dispatch import primitive
from tapec_runtime.registry import composite, linear, nondifferentiable
from tapec_runtime.rules.axes import along, axes_of
from tapec_runtime.rules.operands import as_array, as_doubles, as_reals
from tapec_runtime.rules.products import conjugate
from tapec_runtime.samples import ANY, REAL, Domain, case

#: NumPy's name for each way of extending an array.
_PADDING: dict[str, Any] = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
}
_PADDING |= {"grid-mirror": "symmetric", "grid-wrap": "wrap"}


@primitive
def correlation(a: Any, weights: Any, axis: int | None, mode: str, origin: Any) -> Any:
    """Correlate along one axis or all, with no conjugation, and with zeros for a constant edge."""
    if axis is None:
        return ndimage.correlate(a, conjugate(weights), mode=mode, origin=origin)
    return ndimage.correlate1d(a, conjugate(weights), axis, mode=mode, origin=origin)


@primitive
def running_mean(a: Any, size: int, axis: int, mode: str) -> Any:
    return ndimage.uniform_filter1d(a, size, axis, mode=mode)


@nondifferentiable
def reach(shape: Any, sizes: Any, axis: int | None, origin: Any) -> tuple[tuple[int, int], ...]:
    """Return how far weights of these sizes reach before and after their centre, on each axis."""
    widths = [(0, 0)] * len(shape)
    shifts = np.broadcast_to(origin, len(sizes)).tolist()
    for k, n, shift in zip(axes_of(axis, len(shape)), sizes, shifts, strict=True):
        widths[k] = n // 2 + shift, (n - 1) // 2 - shift
    return tuple(widths)


@nondifferentiable
def sources(length: int, before: int, after: int, mode: str) -> Any:
    """Return the places that the elements beyond the two ends of an axis are copies of."""
    places = np.pad(np.arange(length), (before, after), _PADDING[mode])
    return np.concatenate([places[:before], places[before + length :]])


def _unpadded(g: Any, shape: Any, widths: Any, mode: str) -> Any:
    """Return the cotangent of an array, given that of the array with its edges extended."""
    for axis, (before, after) in enumerate(widths):
        end = before + shape[axis]
        inner = g[along(axis, slice(before, end))]
        if mode in _PADDING and before + after > 0:
            edges = [g[along(axis, slice(before))], g[along(axis, slice(end, None))]]
            places = along(axis, sources(shape[axis], before, after, mode))
            inner = inner + kernels.scatter(np.concatenate(edges, axis), np.shape(inner), places)
        g = inner
    return g


_CORRELATIONS = [
    case(ANY(3, 2), ANY(2, 3), None, "mirror", (-1, 0)),
    case(ANY(2, 3), ANY(6), 0, "reflect", 0),
    case(REAL(4), REAL(2), -1, "constant", -1),
]


@linear(correlation, "a", samples=_CORRELATIONS)
def correlation_a(g: Any, a: Any, weights: Any, axis: int | None, mode: str, origin: Any) -> Any:
    if np.size(a) == 0:
        return g
    widths = reach(np.shape(a), np.shape(weights), axis, origin)
    turned = _mirrored_origin(np.shape(weights), axis, origin)
    spread = correlation(np.pad(g, widths), np.flip(weights), axis, "constant", turned)
    return _unpadded(spread, np.shape(a), widths, mode)


@linear(correlation, "weights")
def correlation_weights(
    g: Any, a: Any, weights: Any, axis: int | None, mode: str, origin: Any
) -> Any:
    if np.size(a) == 0:
        return np.zeros_like(weights)
    widths = reach(np.shape(a), np.shape(weights), axis, origin)
    padded = np.pad(a, widths, _PADDING[mode]) if mode in _PADDING else np.pad(a, widths)
    sums = [np.sum(g * padded[window]) for window in windows(np.shape(a), np.shape(padded))]
    return np.reshape(np.stack(sums), np.shape(weights))


@linear(running_mean, "a", samples=[case(REAL(5, 2), 4, 0, "wrap")])
def running_mean_a(g: Any, a: Any, size: int, axis: int, mode: str) -> Any:
    return correlation_a(g, a, np.full(size, 1 / size), axis, mode, 0)


@nondifferentiable
def _mirrored_origin(sizes: Any, axis: int | None, origin: Any) -> Any:
    """Return the origin that keeps the same weight at the centre once the weights are flipped."""
    shifts = (np.remainder(sizes, 2) - 1 - origin).tolist()
    return tuple(shifts) if axis is None else shifts[0]


@nondifferentiable
def windows(shape: Any, padded: Any) -> list[Any]:
    """Return, for each weight, the subscript of the part of the padded array that it multiplies."""
    starts = itertools.product(*(range(m - n + 1) for m, n in zip(padded, shape, strict=True)))
    return [tuple(slice(k, k + n) for k, n in zip(at, shape, strict=True)) for at in starts]


def _filled(run: Any, a: Any, sizes: Any, axis: Any, origin: Any, mode: str, cval: Any) -> Any:
    """Return `run(a)`, with `cval` in place of the zeros beyond a constant edge."""
    if cval is None or mode in _PADDING:
        return run(a)
    widths = reach(np.shape(a), sizes, axis, origin)
    result = run(np.pad(as_doubles(a), widths, constant_values=cval))
    inside = _unpadded(result, np.shape(a), widths, mode)
    is_complex = np.iscomplexobj(result)
    dtype = np.result_type(a, np.complex64) if is_complex else np.result_type(a)
    return kernels.cast(np.copy(inside, "C"), dtype)


def _correlated(a: Any, weights: Any, axis: Any, mode: str, cval: Any, origin: Any = 0) -> Any:
    def run(extended: Any) -> Any:
        return correlation(extended, weights, axis, mode, origin)

    return _filled(run, as_array(a), np.shape(weights), axis, origin, mode, cval)


def _convolved(a: Any, weights: Any, axis: Any, mode: str, cval: Any) -> Any:
    origin = _mirrored_origin(np.shape(weights), axis, 0)
    return _correlated(a, np.flip(weights), axis, mode, cval, origin)


_PLANES = [case(REAL(3, 4), REAL(2, 3), mode=mode) for mode in ("reflect", "constant", "wrap")]
_PLANES += [case(REAL(3, 2), REAL(2, 2), mode="constant", cval=REAL())]
_LINES = [case(REAL(4, 2), REAL(2), 0, mode="mirror"), case(REAL(4), REAL(3), mode="nearest")]
_WIDTH = Domain(0.65, 0.85)


@composite(ndimage.correlate, samples=_PLANES)
def _correlate(input: Any, weights: Any, *, mode: str = "reflect", cval: Any = None) -> Any:
    return _correlated(input, conjugate(as_array(weights)), None, mode, cval)


@composite(ndimage.convolve, samples=_PLANES)
def _convolve(input: Any, weights: Any, *, mode: str = "reflect", cval: Any = None) -> Any:
    return _convolved(input, as_array(weights), None, mode, cval)


@composite(ndimage.correlate1d, samples=_LINES)
def _correlate1d(
    input: Any, weights: Any, axis: int = -1, *, mode: str = "reflect", cval: Any = None
) -> Any:
    return _correlated(input, conjugate(as_array(weights)), axis, mode, cval)


@composite(ndimage.convolve1d, samples=_LINES)
def _convolve1d(
    input: Any, weights: Any, axis: int = -1, *, mode: str = "reflect", cval: Any = None
) -> Any:
    return _convolved(input, as_array(weights), axis, mode, cval)


@composite(ndimage.gaussian_filter1d, samples=[case(REAL(5, 2), _WIDTH(), axis=0)])
def _gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: int = -1,
    *,
    mode: str = "reflect",
    cval: Any = None,
    truncate: float = 4.0,
) -> Any:
    radius = int(truncate * as_doubles(as_reals(sigma)) + 0.5)
    if radius < 0:
        raise ValueError("Radius must be a nonnegative integer.")
    bell = np.exp(-0.5 / (sigma * sigma) * np.arange(-radius, radius + 1) ** 2)
    return _correlated(input, bell / np.sum(bell), axis, mode, cval)


@composite(
    ndimage.uniform_filter1d,
    samples=[case(REAL(5), 4), case(REAL(4), 2, mode="constant", cval=REAL())],
)
def _uniform_filter1d(
    input: Any, size: int, axis: int = -1, *, mode: str = "reflect", cval: Any = None
) -> Any:
    def run(extended: Any) -> Any:
        return running_mean(extended, size, axis, mode)

    return _filled(run, as_array(input), (size,), axis, 0, mode, cval)


def _for_axis(setting: Any, k: int) -> Any:
    each = isinstance(setting, (list, tuple)) or (
        not isinstance(setting, str) and np.ndim(setting) > 0
    )
    return setting[k] if each else setting


@composite(
    ndimage.gaussian_filter,
    samples=[case(REAL(3, 4), _WIDTH()), case(REAL(3, 2), (1, 0), mode="wrap")],
)
def _gaussian_filter(
    input: Any,
    sigma: Any,
    *,
    mode: Any = "reflect",
    cval: Any = None,
    truncate: float = 4.0,
    axes: Any = None,
) -> Any:
    a = np.copy(as_array(input))
    for k, axis in enumerate(axes_of(axes, np.ndim(a))):
        if _for_axis(sigma, k) > 1e-15:
            a = _gaussian_filter1d(
                a, _for_axis(sigma, k), axis, mode=_for_axis(mode, k), cval=cval, truncate=truncate
            )
    return a


@composite(ndimage.uniform_filter, samples=[REAL(3, 4), case(REAL(3, 2), (2, 1), mode="constant")])
def _uniform_filter(
    input: Any, size: Any = 3, *, mode: Any = "reflect", cval: Any = None, axes: Any = None
) -> Any:
    a = np.copy(as_array(input))
    for k, axis in enumerate(axes_of(axes, np.ndim(a))):
        if _for_axis(size, k) > 1:
            a = _uniform_filter1d(
                a, int(_for_axis(size, k)), axis, mode=_for_axis(mode, k), cval=cval
            )
    return a


def _edge_filter(function: Any, centre: float) -> None:
    @composite(function, samples=[REAL(3, 4), case(REAL(3, 2), 0, mode="constant")])
    def edges(input: Any, axis: int = -1, *, mode: Any = "reflect", cval: Any = None) -> Any:
        a = as_array(input)
        across = axis % np.ndim(a)
        a = _correlated(a, np.array([-1.0, 0.0, 1.0]), across, _for_axis(mode, across), cval)
        for k in range(np.ndim(a)):
            if k != across:
                a = _correlated(a, np.array([1.0, centre, 1.0]), k, _for_axis(mode, k), cval)
        return a


_edge_filter(ndimage.prewitt, 1.0)
_edge_filter(ndimage.sobel, 2.0)

_SECOND_DIFFERENCE = np.array([1.0, -2.0, 1.0])


@composite(ndimage.laplace, samples=[case(REAL(3, 4), mode="wrap")])
def _laplace(input: Any, *, mode: Any = "reflect", cval: Any = None) -> Any:
    a = as_array(input)
    return sum(
        [_correlated(a, _SECOND_DIFFERENCE, k, _for_axis(mode, k), cval) for k in range(np.ndim(a))]
    )
