"""Rules for the functions that see the same elements in another shape or order."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.registry import composite, linear
from tapec_runtime.rules.axes import axes_of
from tapec_runtime.samples import ANY, case


@linear(np.reshape, "a", view="maybe", samples=[case(ANY(2, 3), (3, -1)), case(ANY(), 1)])
def _reshape(g: Any, a: Any, shape: Any) -> Any:
    return np.reshape(g, np.shape(a))


@composite(np.ndarray.reshape, samples=[case(ANY(2, 3), 3, 2), case(ANY(2, 3), (-1,))])
def _reshape_method(a: Any, /, *shape: Any, **options: Any) -> Any:
    return np.reshape(a, shape[0] if len(shape) == 1 else shape, **options)


@linear(np.ravel, "a", method="ravel", view="maybe", samples=[ANY(2, 3)])
def _ravel(g: Any, a: Any) -> Any:
    return np.reshape(g, np.shape(a))


@linear(np.expand_dims, "a", view="always", samples=[case(ANY(2, 3), -1), case(ANY(3), (0, 2))])
def _expand_dims(g: Any, a: Any, axis: Any) -> Any:
    return np.reshape(g, np.shape(a))


@linear(
    np.transpose,
    "a",
    method="T",
    view="always",
    samples=[ANY(2, 3), case(ANY(2, 3, 2), (1, -1, 0))],
)
def _transpose(g: Any, a: Any, axes: Any = None) -> Any:
    if axes is None:
        return np.transpose(g)
    order = axes_of(axes, np.ndim(a))
    return np.transpose(g, tuple([order.index(axis) for axis in range(len(order))]))


@composite(np.ndarray.transpose, samples=[ANY(2, 3), case(ANY(2, 3, 2), 1, 2, 0)])
def _transpose_method(a: Any, /, *axes: Any) -> Any:
    if not axes:
        return np.transpose(a)
    return np.transpose(a, axes[0] if len(axes) == 1 else axes)


@linear(np.swapaxes, "a", method="swapaxes", view="always", samples=[case(ANY(2, 3, 2), 0, -2)])
def _swapaxes(g: Any, a: Any, axis1: int, axis2: int) -> Any:
    return np.swapaxes(g, axis1, axis2)


@composite(
    np.matrix_transpose, also=[np.linalg.matrix_transpose], method="mT", samples=[ANY(2, 3, 2)]
)
def _matrix_transpose(x: Any, /) -> Any:
    return np.swapaxes(x, -1, -2)


@linear(np.moveaxis, "a", view="always", samples=[case(ANY(2, 3, 2), (0, 1), (-1, 0))])
def _moveaxis(g: Any, a: Any, source: Any, destination: Any) -> Any:
    return np.moveaxis(g, destination, source)


@linear(np.broadcast_to, "array", view="always", samples=[case(ANY(3, 1), (2, 3, 2))])
def _broadcast_to(g: Any, array: Any, shape: Any, subok: bool = False) -> Any:
    return kernels.unbroadcast(g, np.shape(array))
