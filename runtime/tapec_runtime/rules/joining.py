"""Rules for joining arrays and splitting them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite, linear
from tapec_runtime.rules.axes import along
from tapec_runtime.rules.operands import as_array, as_reals
from tapec_runtime.samples import ANY, REAL, case, via
from tapec_runtime.traits import Trait


@linear(
    np.stack,
    "arrays",
    sequence=True,
    traits=Trait.ALLOCATES,
    samples=[case([ANY(), 1.0, ANY()]), case((ANY(3), ANY(3)), axis=-1), case(ANY(2, 3), 1)],
)
def _stack(g: Any, arrays: Any, axis: int = 0, *, dtype: Any = None) -> Any:
    return g if axis == 0 else np.moveaxis(g, axis, 0)


@linear(
    np.concatenate,
    "arrays",
    sequence=True,
    traits=Trait.ALLOCATES,
    samples=[
        case([ANY(2), [1.0], ANY(3), [ANY()]]),
        case((ANY(2, 1), ANY(2, 3)), axis=-1),
        case([ANY(2, 2), ANY()], axis=None),
        ANY(2, 3),
    ],
)
def _concatenate(g: Any, arrays: Any, /, axis: int | None = 0, *, dtype: Any = None) -> Any:
    pieces, start = [], 0
    for array in arrays:
        if axis is None:
            stop = start + np.size(array)
            pieces.append(np.reshape(g[start:stop], np.shape(array)))
        else:
            stop = start + np.shape(array)[axis]
            pieces.append(g[along(axis, slice(start, stop))])
        start = stop
    return pieces if isinstance(arrays, (list, tuple)) else np.stack(pieces)


def _joined(arrays: Any, axis: int, dtype: Any) -> Any:
    if dtype is None:
        return np.concatenate(arrays, axis=axis)
    return np.concatenate(arrays, axis=axis, dtype=dtype)


@composite(np.hstack, samples=[case([ANY(), ANY(2), 1.0]), case((ANY(2, 1), ANY(2, 2))), ANY(2, 2)])
def _hstack(tup: Any, *, dtype: Any = None) -> Any:
    arrays = [np.atleast_1d(as_array(a)) for a in tup]
    return _joined(arrays, 0 if np.ndim(arrays[0]) == 1 else 1, dtype)


@composite(
    np.vstack,
    also=[np.row_stack] if hasattr(np, "row_stack") else [],
    samples=[case([ANY(2), ANY(2, 2), [ANY(), 0.0]])],
)
def _vstack(tup: Any, *, dtype: Any = None) -> Any:
    return _joined([np.atleast_2d(as_array(a)) for a in tup], 0, dtype)


@composite(np.dstack, samples=[case([ANY(2), ANY(1, 2)])])
def _dstack(tup: Any) -> Any:
    return np.concatenate([np.atleast_3d(as_array(a)) for a in tup], axis=2)


def _as_columns(a: Any) -> Any:
    return np.reshape(a, (-1, 1)) if np.ndim(a) < 2 else a


@composite(np.column_stack, samples=[case([ANY(2), ANY(2, 2)]), case((ANY(), ANY()))])
def _column_stack(tup: Any) -> Any:
    return np.concatenate([_as_columns(as_array(a)) for a in tup], axis=1)


@composite(np.append, samples=[case(ANY(2, 2), ANY()), case(ANY(2, 2), [[ANY(), 1.0]], axis=0)])
def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    arrays = [as_array(arr), as_array(values)]
    if axis is None:
        return np.concatenate([a if np.ndim(a) == 1 else np.ravel(a) for a in arrays])
    return np.concatenate(arrays, axis=axis)


def _with_rank(a: Any, ndim: int) -> Any:
    return np.reshape(a, (1,) * (ndim - np.ndim(a)) + np.shape(a)) if np.ndim(a) < ndim else a


def _depth(blocks: Any) -> int:
    if isinstance(blocks, tuple):
        raise TypeError("Only lists can be used to arrange blocks")
    if not isinstance(blocks, list):
        return 0
    depths = [_depth(block) for block in blocks]
    if min(depths) != max(depths):
        raise ValueError("List depths are mismatched.")
    return 1 + depths[0]


def _rank(blocks: Any) -> int:
    return max([_rank(block) for block in blocks]) if isinstance(blocks, list) else np.ndim(blocks)


def _assembled(blocks: Any, depth: int, ndim: int) -> Any:
    if depth == 0:
        return _with_rank(blocks, ndim)
    return np.concatenate([_assembled(block, depth - 1, ndim) for block in blocks], axis=-depth)


@composite(
    np.block, samples=[case([[ANY(2, 2), ANY(2, 1)], [ANY(2), ANY()]]), case([ANY(), 1]), ANY(2)]
)
def _block(arrays: Any) -> Any:
    depth = _depth(arrays)
    return _assembled(arrays, depth, max(depth, _rank(arrays))) if depth else np.copy(arrays)


def _spanned(span: slice) -> Any:
    start, step = 0 if span.start is None else span.start, 1 if span.step is None else span.step
    if isinstance(step, complex):
        return np.linspace(start, span.stop, int(abs(step)))
    return np.arange(start, span.stop, step)


def _raised(item: Any, ndmin: int, place: int) -> Any:
    """Return `item` with at least `ndmin` axes, its own starting at `place`."""
    own = np.ndim(item)
    if own >= ndmin:
        return item
    before = place if place >= 0 else place + ndmin - own + 1
    return np.reshape(item, (1,) * before + np.shape(item) + (1,) * (ndmin - own - before))


@composite(
    type(np.r_).__getitem__,
    samples=[
        via(lambda a, x: np.r_[0.0, a, x, 1:3, [x, 2.0]], ANY(2), ANY()),
        via(lambda a, b: np.c_[a, b], ANY(2), ANY(2, 2)),
        via(lambda a, x: np.r_["0,2", a, 0:x:2j], REAL(2), REAL()),
    ],
)
def _concatenator(self: Any, key: Any) -> Any:
    items = key if isinstance(key, tuple) else (key,)
    settings = [self.axis, self.ndmin, self.trans1d]
    if isinstance(items[0], str):
        given = [int(setting) for setting in items[0].split(",")]
        settings, items = given + settings[len(given) :], items[1:]
    axis, ndmin, place = settings
    arrays = [_spanned(item) if isinstance(item, slice) else as_array(item) for item in items]
    dtype = np.result_type(*arrays)  # Python's numbers adapt to the arrays beside them.
    arrays = [a if np.ndim(a) else kernels.cast(a, dtype) for a in arrays]
    return np.concatenate([_raised(a, ndmin, place) for a in arrays], axis=axis)


@composite(
    type(np.mgrid).__getitem__,
    samples=[
        via(lambda x, y: np.mgrid[0:x:3j, y:3:2j], REAL(), REAL()),
        via(lambda x, y: np.ogrid[0:x:3j, y:3:2j], REAL(), REAL()),
        via(lambda x: np.mgrid[x : x + 2.5], REAL()),
    ],
)
def _grid(self: Any, key: Any) -> Any:
    if isinstance(key, slice):
        return as_reals(_spanned(key))
    spans = [kernels.cast(as_reals(_spanned(span)), np.float64) for span in key]
    grids = np.meshgrid(*spans, sparse=self.sparse, indexing="ij")
    return grids if self.sparse else np.stack(grids)


# Splitting gives views.

_SPLITS = (case(ANY(4, 2, 2), 2), case(ANY(3, 3, 3), [1, -1]))


@composite(np.array_split, samples=(*_SPLITS, case(ANY(2, 5), 3, axis=-1)))
def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if isinstance(ary, (list, tuple)) and axis != 0:
        raise NoRuleError("NumPy counts a list's rows whatever the axis.", "Pass an array.")
    ary = as_array(ary)
    if np.ndim(indices_or_sections):
        cuts = [None, *indices_or_sections, None]
    else:
        if indices_or_sections <= 0:
            raise ValueError("number sections must be larger than 0.")
        sections = int(indices_or_sections)
        size, extra = np.shape(ary)[axis] // sections, np.shape(ary)[axis] % sections
        cuts = [None, *[i * size + min(i, extra) for i in range(1, sections)], None]
    return [ary[along(axis, slice(cuts[i], cuts[i + 1]))] for i in range(len(cuts) - 1)]


@composite(np.split, samples=_SPLITS)
def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    ary = as_array(ary)
    if np.ndim(indices_or_sections) == 0 and np.shape(ary)[axis] % indices_or_sections:
        raise ValueError("array split does not result in an equal division")
    return _array_split(ary, indices_or_sections, axis)


@composite(np.hsplit, samples=(*_SPLITS, case(ANY(4), 2)))
def _hsplit(ary: Any, indices_or_sections: Any) -> Any:
    ary = as_array(ary)
    return _split(ary, indices_or_sections, 1 if np.ndim(ary) > 1 else 0)


@composite(np.vsplit, samples=_SPLITS)
def _vsplit(ary: Any, indices_or_sections: Any) -> Any:
    return _split(ary, indices_or_sections, 0)


@composite(np.dsplit, samples=_SPLITS)
def _dsplit(ary: Any, indices_or_sections: Any) -> Any:
    return _split(ary, indices_or_sections, 2)


if hasattr(np, "unstack"):

    @composite(np.unstack, samples=[ANY(2), case(ANY(2, 3), axis=1)])
    def _unstack(x: Any, /, *, axis: int = 0) -> Any:
        return tuple(np.moveaxis(x, axis, 0))
