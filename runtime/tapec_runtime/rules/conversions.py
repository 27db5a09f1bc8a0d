"""Rules for making an array or a number from values that exist: copies, casts and literals."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.registry import composite, elementwise, linear
from tapec_runtime.samples import ANY, REAL, case

elementwise(float, lambda g, ans, x: g, samples=[REAL()])

_LITERALS = (ANY(2, 3), ANY(), case([[ANY(), 1.0], [ANY(), ANY()]]), case((ANY(2), [0.0, ANY()])))


@linear(np.array, "object", sequence=True, samples=(*_LITERALS, case([ANY(), 2], complex)))
def _array(g: Any, object: Any, dtype: Any = None) -> Any:
    return g


@linear(np.asarray, "a", also=[np.asanyarray], sequence=True, view="maybe", samples=_LITERALS)
def _asarray(g: Any, a: Any, dtype: Any = None, order: Any = None) -> Any:
    return g


@linear(np.copy, "a", samples=[ANY(2, 3), ANY()])
def _copy(g: Any, a: Any, order: str = "K", subok: bool = False) -> Any:
    return g


@composite(np.ndarray.copy, samples=[ANY(2, 3), case(ANY(2, 3), "F")])
def _copy_method(a: Any, /, order: str = "C") -> Any:
    if np.ndim(a) == 0:
        return kernels.cast(a, np.result_type(a))
    return np.copy(a) if np.ndim(a) == 1 else np.copy(a, order)


@linear(np.astype, "x", also=[kernels.cast], samples=[case(ANY(3), np.complex128)])
def _astype(g: Any, x: Any, dtype: Any, /) -> Any:
    return g


@composite(np.ndarray.astype, samples=[case(REAL(3), float), case(REAL(3), float, copy=False)])
def _astype_method(a: Any, /, dtype: Any, *, copy: bool = True) -> Any:
    if not copy and np.result_type(a) == dtype:
        return a
    return np.astype(a, dtype) if np.ndim(a) else kernels.cast(a, dtype)


@linear(np.full, "fill_value", samples=[case((2, 3), ANY()), case((2, 3), ANY(3))])
def _full(g: Any, shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    return kernels.unbroadcast(g, np.shape(fill_value))
