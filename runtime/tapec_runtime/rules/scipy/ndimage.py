"""The linear filters of `scipy.ndimage`, as sums of shifted copies of a padded array."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from scipy import ndimage

from tapec_runtime import kernels
from tapec_runtime.registry import composite, nondifferentiable
from tapec_runtime.rules.axes import along, axes_of
from tapec_runtime.rules.operands import as_array, as_floats, as_reals
from tapec_runtime.rules.products import conjugate
from tapec_runtime.samples import REAL, Domain, case

#: NumPy's name for each way of extending an array.
_PADDING: dict[str, Any] = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
}
_PADDING |= {"grid-mirror": "symmetric", "grid-wrap": "wrap"}


def _padded(a: Any, widths: Any, mode: str, cval: Any) -> Any:
    if mode in ("constant", "grid-constant"):
        return np.pad(as_floats(a), widths, constant_values=cval)
    if mode not in _PADDING:
        raise RuntimeError("boundary mode not supported")
    return np.pad(a, widths, _PADDING[mode])


def _in_output_dtype(a: Any, weights: Any) -> Any:
    """Return the input in the result's dtype: its own, unless the weights make it complex."""
    return kernels.cast(a, np.result_type(a, np.complex64)) if np.iscomplexobj(weights) else a


def _along_axis(a: Any, weights: Any, before: Any, axis: int, mode: str, cval: Any) -> Any:
    """Correlate along an axis with weights of which `before` precede the centre."""
    a = _in_output_dtype(a, weights)
    reach = before, len(weights) - 1 - before
    widths = [reach if k == axis % np.ndim(a) else (0, 0) for k in range(np.ndim(a))]
    padded, n = _padded(a, widths, mode, cval), np.shape(a)[axis]
    total = np.zeros(np.shape(a))
    for k in range(len(weights)):
        total = total + weights[k] * padded[along(axis, slice(k, k + n))]
    return kernels.cast(total, np.result_type(a))


@nondifferentiable
def windows(shape: Any, sizes: Any) -> list[Any]:
    """Return, for each weight, the subscript of the part of the padded array that it multiplies."""
    starts = itertools.product(*map(range, sizes))
    return [tuple(slice(k, k + n) for k, n in zip(at, shape, strict=True)) for at in starts]


def _over_all_axes(a: Any, weights: Any, late: int, mode: str, cval: Any) -> Any:
    """Correlate with weights. `late` moves the centre of an even number of them."""
    if np.ndim(a) != np.ndim(weights):
        raise RuntimeError("filter weights array has incorrect shape.")
    a = _in_output_dtype(a, weights)
    widths = [((n - late) // 2, (n - 1 + late) // 2) for n in np.shape(weights)]
    padded, flat = _padded(a, widths, mode, cval), np.ravel(weights)
    total = np.zeros(np.shape(a))
    for k, window in enumerate(windows(np.shape(a), np.shape(weights))):
        total = total + flat[k] * padded[window]
    return kernels.cast(total, np.result_type(a))


_PLANES = [case(REAL(3, 4), REAL(2, 3), mode=mode) for mode in ("reflect", "constant", "wrap")]
_LINES = [case(REAL(4, 2), REAL(2), 0, mode="mirror"), case(REAL(4), REAL(3), mode="nearest")]
_WIDTH = Domain(0.65, 0.85)


@composite(ndimage.correlate, samples=_PLANES)
def _correlate(input: Any, weights: Any, *, mode: str = "reflect", cval: Any = 0.0) -> Any:
    return _over_all_axes(as_array(input), conjugate(as_array(weights)), 0, mode, cval)


@composite(ndimage.convolve, samples=_PLANES)
def _convolve(input: Any, weights: Any, *, mode: str = "reflect", cval: Any = 0.0) -> Any:
    return _over_all_axes(as_array(input), np.flip(as_array(weights)), 1, mode, cval)


@composite(ndimage.correlate1d, samples=_LINES)
def _correlate1d(
    input: Any, weights: Any, axis: int = -1, *, mode: str = "reflect", cval: Any = 0.0
) -> Any:
    weights = conjugate(as_array(weights))
    return _along_axis(as_array(input), weights, len(weights) // 2, axis, mode, cval)


@composite(ndimage.convolve1d, samples=_LINES)
def _convolve1d(
    input: Any, weights: Any, axis: int = -1, *, mode: str = "reflect", cval: Any = 0.0
) -> Any:
    return _along_axis(
        as_array(input), as_array(weights)[::-1], (len(weights) - 1) // 2, axis, mode, cval
    )


@composite(ndimage.gaussian_filter1d, samples=[case(REAL(5, 2), _WIDTH(), axis=0)])
def _gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: int = -1,
    *,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
) -> Any:
    radius = int(truncate * as_reals(sigma) + 0.5)
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return _along_axis(as_array(input), bell / np.sum(bell), radius, axis, mode, cval)


@composite(ndimage.uniform_filter1d, samples=[case(REAL(5), 4)])
def _uniform_filter1d(
    input: Any, size: int, axis: int = -1, *, mode: str = "reflect", cval: Any = 0.0
) -> Any:
    return _along_axis(as_array(input), np.full(size, 1 / size), size // 2, axis, mode, cval)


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
    cval: Any = 0.0,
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
    input: Any, size: Any = 3, *, mode: Any = "reflect", cval: Any = 0.0, axes: Any = None
) -> Any:
    a = np.copy(as_array(input))
    for k, axis in enumerate(axes_of(axes, np.ndim(a))):
        a = _uniform_filter1d(
            a, max(_for_axis(size, k), 1), axis, mode=_for_axis(mode, k), cval=cval
        )
    return a


def _edge_filter(function: Any, centre: float) -> None:
    @composite(function, samples=[REAL(3, 4), case(REAL(3, 2), 0, mode="constant")])
    def edges(input: Any, axis: int = -1, *, mode: Any = "reflect", cval: Any = 0.0) -> Any:
        a = as_array(input)
        across = axis % np.ndim(a)
        a = _along_axis(a, np.array([-1.0, 0.0, 1.0]), 1, across, _for_axis(mode, across), cval)
        for k in range(np.ndim(a)):
            if k != across:
                a = _along_axis(a, np.array([1.0, centre, 1.0]), 1, k, _for_axis(mode, k), cval)
        return a


_edge_filter(ndimage.prewitt, 1.0)
_edge_filter(ndimage.sobel, 2.0)

_SECOND_DIFFERENCE = np.array([1.0, -2.0, 1.0])


@composite(ndimage.laplace, samples=[case(REAL(3, 4), mode="wrap")])
def _laplace(input: Any, *, mode: Any = "reflect", cval: Any = 0.0) -> Any:
    a = as_array(input)
    return sum(
        [
            _along_axis(a, _SECOND_DIFFERENCE, 1, k, _for_axis(mode, k), cval)
            for k in range(np.ndim(a))
        ]
    )
