"""Rules for making an array or a number from values that exist: copies, casts and literals."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import (
    adjoint,
    composite,
    elementwise,
    linear,
    nondifferentiable,
    overload,
)
from tapec_runtime.rules.operands import as_array, as_asked
from tapec_runtime.samples import ANY, POSITIVE, REAL, Domain, case, via
from tapec_runtime.traits import Trait

elementwise(float, lambda g, ans, x: g, samples=[REAL()])
elementwise(kernels.item, lambda g, ans, x: g, samples=[ANY()])

_LITERALS = (ANY(2, 3), ANY(), case([[ANY(), 1.0], [ANY(), ANY()]]), case((ANY(2), [0.0, ANY()])))


@linear(
    np.array,
    "object",
    also=[kernels.array],
    sequence=True,
    traits=Trait.SAME_SHAPE,
    samples=(*_LITERALS, case([ANY(), 2], complex)),
)
def _array(g: Any, object: Any, dtype: Any = None) -> Any:
    return g


@linear(
    np.asarray,
    "a",
    also=[np.asanyarray],
    sequence=True,
    view="maybe",
    traits=Trait.SAME_SHAPE | Trait.SAME_ARRAY | Trait.RESHAPES,
    samples=_LITERALS,
)
def _asarray(g: Any, a: Any, dtype: Any = None, order: Any = None) -> Any:
    return g


@linear(
    np.copy,
    "a",
    method="__copy__",
    traits=Trait.SAME_SHAPE | Trait.LANEWISE | Trait.ALLOCATES | Trait.NEVER_RAISES,
    samples=[ANY(2, 3), ANY()],
)
def _copy(g: Any, a: Any, order: str = "K", subok: bool = False) -> Any:
    return g


@composite(np.ndarray.copy, samples=[ANY(2, 3), case(ANY(2, 3), "F")])
def _copy_method(a: Any, /, order: Any = "C") -> Any:
    if np.ndim(a) == 0:
        return kernels.cast(a, np.result_type(a))
    return np.copy(a) if np.ndim(a) == 1 else np.copy(a, order)


@linear(
    np.astype,
    "x",
    also=[kernels.cast],
    traits=Trait.SAME_SHAPE | Trait.LANEWISE | Trait.MAY_PASS_THROUGH,
    samples=[case(ANY(3), np.complex128)],
)
def _astype(g: Any, x: Any, dtype: Any, /) -> Any:
    return g


@composite(np.ndarray.astype, samples=[case(REAL(3), float), case(REAL(3), float, copy=False)])
def _astype_method(a: Any, /, dtype: Any, *, casting: Any = "unsafe", copy: bool = True) -> Any:
    if casting != "unsafe" and not np.can_cast(np.result_type(a), dtype, casting):
        raise TypeError(f"Cannot cast array data to {dtype} according to the rule {casting!r}")
    if not copy and np.result_type(a) == dtype:
        return a
    if dtype is bool and np.ndim(a):
        return np.not_equal(a, 0)  # It may choose a shortcut, as any comparison may.
    return np.astype(a, dtype) if np.ndim(a) else kernels.cast(a, dtype)


@linear(
    np.full,
    "fill_value",
    traits=Trait.FILLS | Trait.ALLOCATES,
    samples=[case((2, 3), ANY()), case((2, 3), ANY(3))],
)
def _full(g: Any, shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    return kernels.unbroadcast(g, np.shape(fill_value))


@linear(
    np.full_like,
    "fill_value",
    inert=("a",),
    traits=Trait.LIKE | Trait.SAME_SHAPE | Trait.ALLOCATES,
    samples=[case(ANY(2, 3), ANY()), case(ANY(2), ANY(3), shape=(2, 3))],
)
def _full_like(
    g: Any, a: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Any:
    return kernels.unbroadcast(g, np.shape(fill_value))


for _number in (
    np.half,
    np.single,
    np.double,
    np.longdouble,
    np.csingle,
    np.cdouble,
    np.clongdouble,
):

    @linear(_number, "x", view="maybe", traits=Trait.RESHAPES, samples=[REAL(), REAL(2)])
    def _as_number(g: Any, x: Any, /) -> Any:
        return g


for _layout in (np.ascontiguousarray, np.asfortranarray):

    @linear(_layout, "a", view="maybe", traits=Trait.RESHAPES, samples=[ANY(2, 3), ANY()])
    def _laid_out(g: Any, a: Any, dtype: Any = None) -> Any:
        return g if np.ndim(a) else g[0]


@linear(np.asarray_chkfinite, "a", view="maybe", samples=[ANY(2)])
def _checked(g: Any, a: Any, dtype: Any = None, order: Any = None) -> Any:
    return g


@linear(
    np.require,
    "a",
    view="maybe",
    traits=Trait.RESHAPES,
    samples=[case(ANY(2, 3), requirements="F")],
)
def _require(g: Any, a: Any, dtype: Any = None, requirements: Any = None) -> Any:
    return g


@nondifferentiable
def _is_usable_as(a: Any, dtype: Any, order: Any) -> bool:
    return isinstance(a, np.ndarray) and np.asarray(a, dtype, order) is a


@overload(
    np.array,
    samples=[
        case(ANY(2), ndmin=2),
        case([ANY(), 1.0], copy=True),
        case(ANY(2, 3), copy=None),
        case(ANY(2), copy=np._CopyMode.IF_NEEDED),
        case(ANY(2, 3), order="F"),
    ],
)
def _array_with_options(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    if copy is np._CopyMode.IF_NEEDED:  # SciPy's spelling of None, which has no truth value.
        copy = None
    if not copy and _is_usable_as(object, dtype, order):
        a = object
    elif copy is not None and not copy:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    else:
        a = kernels.array(object, dtype)
        a = a if order in ("K", None) else np.copy(a, order)
    return a[(None,) * (ndmin - np.ndim(a))] if ndmin > np.ndim(a) else a


@overload(np.asarray, samples=[case(ANY(2), copy=True), case(ANY(2), copy=False)])
def _asarray_with_options(
    a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, device: Any = None
) -> Any:
    return _array_with_options(a, dtype, copy=copy, order=order)


@overload(np.astype, samples=[case(REAL(2), np.float64, copy=False)])
def _astype_with_options(x: Any, dtype: Any, /, *, copy: bool = True) -> Any:
    return _astype_method(x, dtype, copy=copy)


@composite(np.fromiter, samples=[case([REAL(), REAL(), 1.0], float, 2)])
def _fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    if count < -1:
        raise NoRuleError("np.fromiter has a derivative for a count of -1 or more.")
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if len(items) < count:
        raise ValueError("iterator too short")
    return kernels.array(items, dtype)


@composite(np.ndarray.item, samples=[ANY(1, 1), case(ANY(2, 3), 4), case(ANY(2, 3), 1, 0)])
def _item(a: Any, /, *args: Any) -> Any:
    if not args:
        return kernels.item(np.reshape(a, ())[()] if np.ndim(a) else a)
    index = args[0] if len(args) == 1 else args
    return kernels.item(a[index] if isinstance(index, tuple) else np.ravel(a)[index])


@composite(np.ndarray.tolist, samples=[ANY(2, 2)])
def _tolist(a: Any, /) -> Any:
    return [_tolist(row) for row in a] if np.ndim(a) else _item(a)


# Evenly spaced values.


@adjoint(
    np.arange,
    "start",
    "stop",
    "step",
    traits=Trait.ALLOCATES,
    samples=[via(lambda x, h: np.arange(x, x + 3.5 * h, h), REAL(), POSITIVE()), POSITIVE()],
)
def _arange(
    g: Any, ans: Any, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None
) -> Any:
    # A lone argument is the stop, which only decides the length.
    return 0.0 if stop is None else np.sum(g), 0.0, np.sum(g * np.arange(len(g)))


@adjoint(
    np.linspace,
    broadcasts=True,
    traits=Trait.ALLOCATES,
    samples=[case(ANY(), ANY(), 4), case(ANY(2), ANY(3, 1), 3, False, axis=1), case(0, ANY(), 1)],
)
def _linspace(
    g: Any,
    ans: Any,
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    g = g if np.ndim(g) == 1 else np.moveaxis(g, axis, -1)
    towards_stop = np.sum(g * np.linspace(0.0, 1.0, num, endpoint), axis=-1)
    return np.sum(g, axis=-1) - towards_stop, towards_stop


@overload(np.linspace, samples=[case(ANY(), ANY(), 4, retstep=True)])
def _linspace_with_step(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    start, stop = as_array(start), as_array(stop)
    points = np.linspace(start, stop, num, endpoint, dtype=dtype, axis=axis)
    steps = num - 1 if endpoint else num
    return (points, (stop - start) / steps if steps > 0 else np.nan) if retstep else points


@composite(np.logspace, samples=[case(REAL(), REAL(), 3), case(0, REAL(2), 3, base=POSITIVE(2))])
def _logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    start, stop, base = as_array(start), as_array(stop), as_array(base)
    if np.ndim(base):
        start, stop, base = np.broadcast_arrays(start, stop, base)
        base = np.expand_dims(base, axis)
    points = base ** np.linspace(start, stop, num, endpoint, axis=axis)
    return as_asked(points, dtype)


@composite(np.geomspace, samples=[case(POSITIVE(), POSITIVE(2), 3), case(-1, Domain(-3, -2)(), 3)])
def _geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    start, stop = as_array(start), as_array(stop)
    if np.any(start == 0) or np.any(stop == 0):
        raise ValueError("Geometric sequence cannot include zero")
    common = np.result_type(start, stop, 0.0, np.float64 if dtype is None else dtype)
    start, stop = np.broadcast_arrays(kernels.cast(start, common), kernels.cast(stop, common))
    turn = np.sign(start)
    inner = turn * np.exp(np.linspace(np.log(np.abs(start)), np.log(stop / turn), num, endpoint))
    # The ends are exact, so that they compare equal to what was given.
    last = [stop[None]] if endpoint and num > 1 else []
    points = np.concatenate([start[None][:num], inner[1 : num - len(last)], *last])
    points = np.moveaxis(points, 0, axis) if axis else points
    return as_asked(points, dtype)
