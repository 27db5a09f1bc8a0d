"""Rules for the functions that see the same elements in another shape or order."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite, linear, nondifferentiable, overload
from tapec_runtime.rules.axes import axes_of
from tapec_runtime.rules.operands import as_array
from tapec_runtime.samples import ANY, case, via
from tapec_runtime.traits import Trait


@linear(
    np.reshape,
    "a",
    view="maybe",
    traits=Trait.RESHAPES | Trait.RAISES_VALUE_ERROR,
    samples=[case(ANY(2, 3), (3, -1)), case(ANY(), 1)],
)
def _reshape(g: Any, a: Any, shape: Any) -> Any:
    return np.reshape(g, np.shape(a))


@composite(np.ndarray.reshape, samples=[case(ANY(2, 3), 3, 2), case(ANY(2, 3), (-1,))])
def _reshape_method(a: Any, /, *shape: Any, **options: Any) -> Any:
    return np.reshape(a, shape[0] if len(shape) == 1 else shape, **options)


@linear(
    np.ravel,
    "a",
    method="ravel",
    view="maybe",
    traits=Trait.RESHAPES | Trait.TAKES_ANY_ARRAY,
    samples=[ANY(2, 3)],
)
def _ravel(g: Any, a: Any) -> Any:
    return np.reshape(g, np.shape(a))


@linear(
    np.expand_dims,
    "a",
    view="always",
    traits=Trait.REPLAYS,
    samples=[case(ANY(2, 3), -1), case(ANY(3), (0, 2))],
)
def _expand_dims(g: Any, a: Any, axis: Any) -> Any:
    return np.reshape(g, np.shape(a))


@linear(
    np.transpose,
    "a",
    method="T",
    view="always",
    traits=Trait.REPLAYS | Trait.TAKES_ANY_ARRAY,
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


@linear(
    np.swapaxes,
    "a",
    method="swapaxes",
    view="always",
    traits=Trait.REPLAYS,
    samples=[case(ANY(2, 3, 2), 0, -2)],
)
def _swapaxes(g: Any, a: Any, axis1: int, axis2: int) -> Any:
    return np.swapaxes(g, axis1, axis2)


@composite(
    np.matrix_transpose, also=[np.linalg.matrix_transpose], method="mT", samples=[ANY(2, 3, 2)]
)
def _matrix_transpose(x: Any, /) -> Any:
    return np.swapaxes(as_array(x), -1, -2)


@linear(
    np.moveaxis,
    "a",
    view="always",
    traits=Trait.REPLAYS,
    samples=[case(ANY(2, 3, 2), (0, 1), (-1, 0))],
)
def _moveaxis(g: Any, a: Any, source: Any, destination: Any) -> Any:
    return np.moveaxis(g, destination, source)


@linear(np.broadcast_to, "array", view="always", samples=[case(ANY(3, 1), (2, 3, 2))])
def _broadcast_to(g: Any, array: Any, shape: Any, subok: bool = False) -> Any:
    return kernels.unbroadcast(g, np.shape(array))


@nondifferentiable
def _reads_as_fortran(a: Any, order: Any) -> bool:
    if order not in (None, *"CFAcfa"):
        raise ValueError(f"order {order!r} is not permitted for reshaping")
    return order in ("F", "f") or (order in ("A", "a") and np.isfortran(np.asarray(a)))


def _is_fortran(a: Any, order: Any) -> bool:
    return order == "F" or (order != "C" and _reads_as_fortran(a, order))


@overload(
    np.reshape,
    samples=[
        case(ANY(2, 3), (3, 2), order="F"),
        case(ANY(2, 3), 6, "C"),
        via(lambda a: np.reshape(a.T, -1, order="A"), ANY(2, 3)),
    ],
)
def _reshape_in_order(
    a: Any, shape: Any = None, order: Any = "C", *, newshape: Any = None, copy: Any = None
) -> Any:
    a, shape = as_array(a), newshape if shape is None else shape
    if _is_fortran(a, order):
        shape = shape[::-1] if np.ndim(shape) else shape
        result = np.transpose(np.reshape(np.transpose(a), shape))
    else:
        result = np.reshape(a, shape)
    return np.copy(result) if copy else result


@nondifferentiable
def _memory_order(a: Any) -> tuple[int, ...]:
    strides = np.copy(a, "K").strides
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


@overload(
    np.ravel, samples=[case(ANY(2, 3), "F"), via(lambda a: np.ravel(a.T, order="K"), ANY(2, 3))]
)
def _ravel_in_order(a: Any, order: Any = "C") -> Any:
    a = as_array(a)
    if order in ("K", "k"):
        return np.ravel(np.transpose(a, _memory_order(a)))
    return np.ravel(np.transpose(a) if _is_fortran(a, order) else a)


@composite(np.ndarray.flatten, samples=[ANY(2, 3), case(ANY(2, 3), "F")])
def _flatten(a: Any, /, order: Any = "C") -> Any:
    return np.copy(_ravel_in_order(a, order))


@composite(np.ndarray.view, samples=[ANY(2, 3)])
def _view(a: Any, /) -> Any:
    return a[...]


@linear(
    np.squeeze,
    "a",
    method="squeeze",
    view="always",
    traits=Trait.REPLAYS,
    samples=[ANY(1, 3, 1), case(ANY(1, 3, 1), -1)],
)
def _squeeze(g: Any, a: Any, axis: Any = None) -> Any:
    return np.reshape(g, np.shape(a))


def _at_least(function: Any, *indices: tuple[Any, ...]) -> None:
    """Register a function that applies `indices[n]` to each array of `n` dimensions."""

    def raised(a: Any) -> Any:
        if np.ndim(a) == 0:
            return np.reshape(a, (1,) * len(indices))
        return a[indices[np.ndim(a)]] if np.ndim(a) < len(indices) else a

    @composite(function, samples=[ANY(), case(ANY(3), ANY(2, 2), [ANY(), 1.0])])
    def at_least(*arys: Any) -> Any:
        results = tuple([raised(as_array(a)) for a in arys])
        return results[0] if len(results) == 1 else results


_at_least(np.atleast_1d, ())
_at_least(np.atleast_2d, (), np.s_[None, :])
_at_least(np.atleast_3d, (), np.s_[None, :, None], np.s_[:, :, None])


@composite(np.rollaxis, samples=[case(ANY(2, 3, 2), 2), case(ANY(2, 3, 2), 0, -1)])
def _rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    axis, start = axes_of((axis, start), np.ndim(a))
    return np.moveaxis(a, axis, start - 1 if axis < start else start)


@composite(np.flip, samples=[ANY(2, 3), case(ANY(2, 3, 2), (0, -1)), case(ANY(2, 3), 1)])
def _flip(m: Any, axis: Any = None) -> Any:
    m = as_array(m)
    index = [slice(None)] * np.ndim(m)
    for each in axes_of(axis, np.ndim(m)):
        index[each] = slice(None, None, -1)
    return m[tuple(index)]


@composite(np.flipud, samples=[ANY(2, 3)])
def _flipud(m: Any) -> Any:
    return as_array(m)[::-1]


@composite(np.fliplr, samples=[ANY(2, 3)])
def _fliplr(m: Any) -> Any:
    return as_array(m)[:, ::-1]


@composite(np.rot90, samples=[case(ANY(2, 3, 2), k, (2, 1)) for k in range(-1, 3)])
def _rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    m, (first, second) = as_array(m), axes
    if k % 1:
        raise NoRuleError("The number of quarter turns must be whole.")
    if k % 2 == 0:
        return _flip(m, (first, second) if k % 4 else ())
    return np.swapaxes(_flip(m, second if k % 4 == 1 else first), first, second)


def _stretched(arrays: Any) -> tuple[Any, ...]:
    shape = np.broadcast_shapes(*[np.shape(a) for a in arrays])
    return tuple([a if np.shape(a) == shape else np.broadcast_to(a, shape) for a in arrays])


@composite(np.broadcast_arrays, samples=[case(ANY(2, 1), ANY(3), ANY(), ANY(2, 3))])
def _broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    return _stretched([as_array(a) for a in args])


@composite(
    np.meshgrid,
    samples=[
        case(ANY(2), ANY(3), [1.0, 2.0]),
        case(ANY(2), ANY(3), indexing="ij", sparse=True, copy=False),
    ],
)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    grids = []
    for position, x in enumerate(xi):
        shape = [1] * len(xi)
        shape[1 - position if indexing == "xy" and position < 2 <= len(xi) else position] = -1
        grids.append(np.reshape(as_array(x), tuple(shape)))
    spread = grids if sparse else _stretched(grids)
    return tuple([np.copy(grid, "C") if copy else grid for grid in spread])


@composite(np.ix_, samples=[case(ANY(2), ANY(3))])
def _ix(*args: Any) -> Any:
    args = tuple(
        [np.flatnonzero(a) if np.result_type(as_array(a)) == np.bool_ else a for a in args]
    )
    return _meshgrid(*args, copy=False, sparse=True, indexing="ij")


@linear(
    np.lib.stride_tricks.sliding_window_view,
    "x",
    view="always",
    samples=[case(ANY(5), 3), case(ANY(3, 3), (2, 2)), case(ANY(4, 2), 2, axis=0)],
)
def _sliding_window_view(g: Any, x: Any, window_shape: Any, axis: Any = None) -> Any:
    places = np.reshape(np.arange(np.size(x)), np.shape(x))
    windows = np.lib.stride_tricks.sliding_window_view(places, window_shape, axis)
    return np.reshape(kernels.scatter(g, (np.size(x),), windows), np.shape(x))
