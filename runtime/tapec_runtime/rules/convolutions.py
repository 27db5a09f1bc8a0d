"""Rules for convolution and correlation. The transposes serve SciPy's functions of any rank too."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.registry import composite, linear, nondifferentiable
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.products import conjugate
from tapec_runtime.samples import ANY, case

Shape = tuple[int, ...]

MODES = ("full", "same", "valid")
# Before version 2.3, NumPy also takes a mode's initial, and any case.
_SAME, _VALID = ("same", 1, "s", "S", "Same", "SAME"), ("valid", 0, "v", "V", "Valid", "VALID")
_SAMPLES = [case(ANY(m), ANY(n), mode) for m, n in ((5, 2), (4, 5)) for mode in MODES]


@nondifferentiable
def full_shape(a: Shape, b: Shape) -> Shape:
    return tuple(m + n - 1 for m, n in zip(a, b, strict=True))


@nondifferentiable
def centre(full: Shape, shape: Shape) -> tuple[slice, ...]:
    """Return the subscript of the middle of a full convolution."""
    return tuple(slice((m - n) // 2, (m - n) // 2 + n) for m, n in zip(full, shape, strict=True))


def convolution_cotangent(convolve: Any, g: Any, a: Any, other: Any, mode: Any) -> Any:
    """Return the cotangent of one factor, `a`, at the cost of the convolution itself."""
    if mode in _VALID:
        if np.size(a) >= np.size(other):
            return convolve(g, np.flip(other), "full")
        return convolve(np.flip(other), g, "valid")
    if mode in _SAME:
        full = full_shape(np.shape(a), np.shape(other))
        g = kernels.scatter(g, full, centre(full, np.shape(g)))
    return convolve(g, np.flip(other), "valid")


def _vector_cotangent(g: Any, a: Any, other: Any, mode: Any) -> Any:
    if np.ndim(a) == 0 or np.ndim(other) == 0:
        return kernels.unbroadcast(g * other, np.shape(a))
    return convolution_cotangent(np.convolve, g, a, other, mode)


@linear(np.convolve, "a", samples=[*_SAMPLES, case(ANY(3), ANY()), case(ANY(4), [0.5, ANY()])])
def convolve_a(g: Any, a: Any, v: Any, mode: Any = "full") -> Any:
    return _vector_cotangent(g, a, v, mode)


@linear(np.convolve, "v")
def convolve_v(g: Any, a: Any, v: Any, mode: Any = "full") -> Any:
    return _vector_cotangent(g, v, a, mode)


@composite(np.correlate, samples=_SAMPLES)
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = as_array(a), conjugate(as_array(v))
    if mode in _SAME and len(a) < len(v):  # NumPy then centres from the other end.
        return np.copy(np.convolve(a[::-1], v, mode)[::-1])
    return np.convolve(a, v[::-1], mode)
