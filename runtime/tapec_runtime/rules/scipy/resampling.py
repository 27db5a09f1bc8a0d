"""`map_coordinates` and `shift`: SciPy's values, with the derivatives of its cardinal splines."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from scipy import ndimage, sparse

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.jacobians import SparseFactors
from tapec_runtime.registry import composite
from tapec_runtime.rules.operands import as_array, as_reals
from tapec_runtime.rules.proxies import valued
from tapec_runtime.samples import POSITIVE, REAL, case
from tapec_runtime.tape.access import peeked

# How the spline goes on beyond the ends, for each mode. Two modes first pad the array by this much.
_EXTENSIONS = {"grid-wrap": "wrap", "reflect": "reflect", "grid-mirror": "reflect"}
_PADDING = 12


def _folded(places: np.ndarray, n: int, extension: str) -> np.ndarray:
    """Return the places within an axis that those beyond it are copies of."""
    if extension == "wrap" or n == 1:
        return places % n
    if extension == "nearest":
        return np.clip(places, 0, n - 1)
    period = 2 * n if extension == "reflect" else 2 * n - 2
    return np.minimum(places % period, period - (extension == "reflect") - places % period)


def _weights(fraction: Any, order: int) -> list[Any]:
    """Return the values of the B-splines that reach a point, this far past one of their knots."""
    found = [np.ones(np.shape(fraction))]
    for k in range(1, order + 1):
        lower, upper = [0.0, *found], [*found, 0.0]
        found = [
            ((fraction + (k - j)) * lower[j] + ((j + 1) - fraction) * upper[j]) / k
            for j in range(k + 1)
        ]
    return found


def _coefficients(values: Any, order: int, extension: str) -> Any:
    taps = np.array(_weights(0.0 if order % 2 else 0.5, order))
    for axis, n in enumerate(np.shape(values)):
        rows = np.repeat(np.arange(n), order + 1)
        columns = _folded(rows + np.tile(np.arange(order + 1) - order // 2, n), n, extension)
        factors = SparseFactors(sparse.csc_array((np.tile(taps, n), (rows, columns)), (n, n)))
        values = np.moveaxis(kernels.solved(np.moveaxis(values, axis, 0), [factors], 0), 0, axis)
    return values


def _sampled(values: Any, points: Any, order: int, mode: str, cval: Any, prefilter: bool) -> Any:
    extension, shape = _EXTENSIONS.get(mode, "mirror"), np.shape(values)
    is_outside = np.zeros(np.shape(points)[1:], bool)
    is_padded = mode in ("nearest", "grid-constant")

    def padded(values: Any, width: int) -> Any:
        is_edge = mode == "nearest"
        return np.pad(values, width, "edge") if is_edge else np.pad(values - cval, width) + cval

    if prefilter and order > 1:
        if is_padded:
            values, points = padded(values, _PADDING), points + _PADDING
        values = _coefficients(values, order, "reflect" if mode == "nearest" else extension)
    if is_padded:
        values, points, extension = padded(values, 1), points + 1, "nearest"
    reached = []
    for x, n, own in zip(points, np.shape(values), shape, strict=True):
        at = peeked(x)
        if mode == "constant":
            is_outside |= (at < 0) | (at > own - 1)
        elif mode == "wrap" and n > 1:
            x = x - np.where((at < 0) | (at > n - 1), np.floor(at / (n - 1)) * (n - 1), 0)
        x = x + (0.0 if order % 2 else 0.5)
        first = np.floor(np.nan_to_num(peeked(x), posinf=0, neginf=0))
        places = (
            _folded(first.astype(np.int64) + k - order // 2, n, extension) for k in range(order + 1)
        )
        reached.append(list(zip(places, _weights(x - first, order), strict=True)))
    total = sum(
        values[tuple(place for place, _ in corner)] * math.prod(weight for _, weight in corner)
        for corner in itertools.product(*reached)
    )
    return np.where(is_outside, cval, total)


def _checked(value: Any, formula: Any) -> Any:
    if value.dtype.kind not in "fc":
        raise NoRuleError(
            "An image of integers is rounded as it is resampled.", "Convert it to floats."
        )
    size = np.max(np.abs(value), initial=0, where=np.isfinite(value))
    if np.any(np.abs(peeked(formula) - value) > 1e-4 * size):
        raise NoRuleError(
            "SciPy's spline is inexact at the edges of so small an array in this mode."
        )
    return valued(value, formula)


@composite(
    ndimage.map_coordinates,
    needs_tape=True,
    samples=[
        case(REAL(4, 5), POSITIVE(2, 3)),
        case(REAL(5), REAL(1, 4), order=2, mode="grid-wrap"),
    ],
)
def _map_coordinates(
    input: Any,
    coordinates: Any,
    *,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    values, points = as_array(input), as_reals(coordinates)
    value = ndimage.map_coordinates(*peeked((values, points, None, order, mode, cval, prefilter)))
    return _checked(value, _sampled(values, points, order, mode, cval, prefilter))


@composite(ndimage.shift, needs_tape=True, samples=[case(REAL(4, 3), REAL(2), mode="mirror")])
def _shift(
    input: Any,
    shift: Any,
    *,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    values, shift = as_array(input), as_reals(shift)
    value = ndimage.shift(*peeked((values, shift, None, order, mode, cval, prefilter)))
    points = np.indices(np.shape(values)) - np.reshape(shift, (-1,) + (1,) * np.ndim(values))
    return _checked(value, _sampled(values, points, order, mode, cval, prefilter))
