"""Rules for `reduce`, `accumulate`, `reduceat`, `outer` and `at`, made from each ufunc's own."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.registry import (
    Elementwise,
    Function,
    Nondifferentiable,
    adjoint,
    composite,
    entries,
    nondifferentiable,
    overload,
)
from tapec_runtime.rules.axes import along, delayed, kept, lanes, reduced, unlanes
from tapec_runtime.rules.cumulative import carried_back
from tapec_runtime.rules.operands import as_array, as_asked, promoted
from tapec_runtime.samples import POSITIVE, Domain, case
from tapec_runtime.singular.events import KINK_AT_ZERO

_REDUCTIONS: dict[np.ufunc, Function] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.fmax: np.nanmax,
    np.fmin: np.nanmin,
}
_SCANS: dict[np.ufunc, Function] = {np.add: np.cumsum, np.multiply: np.cumprod}
# The partial of a whole reduction in one element has the same form as that of a pair.
_SYMMETRIC = (np.logaddexp, np.logaddexp2, np.hypot)

_REPEATS = np.array([2, 0, 2])
_MASK = np.array([True, False, True])
_FOLDS = (POSITIVE(3), case(POSITIVE(2, 3), -1))


def _folded_axes(array: Any, axis: Any) -> Any:
    """Return the axes of a reduction. Unlike `np.sum`'s, the default suits a scalar too."""
    return None if np.ndim(array) == 0 else axis


def _only_axis(axis: Any) -> Any:
    """Return the axis of `accumulate` or `reduceat`, which may come in a tuple."""
    if isinstance(axis, tuple):
        (axis,) = axis
    return 0 if axis is None else axis


def _reduce_as(ufunc: np.ufunc, reduction: Function) -> None:
    @composite(ufunc.reduce, samples=(*_FOLDS, case(POSITIVE(2, 3), None, keepdims=True)))
    def reduce(array: Any, axis: Any = 0, dtype: Any = None, **options: Any) -> Any:
        array = as_asked(as_array(array), dtype)
        return reduction(array, _folded_axes(array, axis), **options)


def _reduce_symmetric(ufunc: np.ufunc, partial: Function) -> None:
    samples = (*_FOLDS, case(POSITIVE(2, 3), (0, 1), keepdims=True))
    singularity = KINK_AT_ZERO if ufunc is np.hypot else None

    @adjoint(ufunc.reduce, discards=True, singularity=singularity, samples=samples)
    def pullback(g: Any, ans: Any, array: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
        axis = _folded_axes(array, axis)
        g, ans = kept(g, axis, keepdims), kept(ans, axis, keepdims)
        return kernels.absorb(partial(g, ans, array, array), g)

    @overload(ufunc.reduce, samples=[case(POSITIVE(2, 3), 1, initial=POSITIVE(), where=_MASK)])
    def masked(
        array: Any, axis: Any = 0, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        terms = np.where(where, as_array(array), ufunc.identity)
        total = ufunc.reduce(terms, axis, keepdims=keepdims)
        return (
            total if initial is None else ufunc(total, kernels.cast(initial, np.result_type(total)))
        )


def _reduce_in_order(ufunc: np.ufunc) -> None:
    @composite(ufunc.reduce, samples=(*_FOLDS, case(POSITIVE(2), keepdims=True, initial=2.0)))
    def reduce(array: Any, axis: Any = 0, *, keepdims: bool = False, initial: Any = None) -> Any:
        array = as_array(array)
        axis = _folded_axes(array, axis)
        rows = lanes(array, axis)
        if initial is not None:
            first = kernels.cast(initial, np.result_type(array))
            rows = np.concatenate([np.broadcast_to(first, (*np.shape(rows)[:-1], 1)), rows], -1)
        return reduced(np.take(ufunc.accumulate(rows, -1), -1, -1), array, axis, keepdims)


def _accumulate_as(ufunc: np.ufunc, scan: Function) -> None:
    @composite(ufunc.accumulate, samples=_FOLDS)
    def accumulate(array: Any, axis: int = 0, dtype: Any = None) -> Any:
        return scan(as_array(array), _only_axis(axis), dtype)


def _accumulate(ufunc: np.ufunc, left: Function | None, right: Function | None) -> None:
    @adjoint(ufunc.accumulate, discards=True, samples=_FOLDS)
    def pullback(g: Any, ans: Any, array: Any, axis: int = 0, dtype: Any = None) -> Any:
        array = array if dtype is None else kernels.cast(array, np.result_type(ans))
        running, terms = lanes(ans, axis), lanes(array, axis)
        before = delayed(running, 1.0)
        ones = np.ones_like(running)
        slopes = 0 * ones if left is None else left(ones, running, before, terms)
        total = carried_back(lanes(g, axis), slopes)
        rest = total[..., 1:]
        if right is None:
            shares = np.zeros_like(rest)
        else:
            shares = right(rest, running[..., 1:], running[..., :-1], terms[..., 1:])
        cotangent = np.concatenate([total[..., :1], kernels.absorb(shares, rest)], axis=-1)
        return unlanes(cotangent, array, axis)


@nondifferentiable
def _segments(indices: Any, length: int) -> tuple[Any, Any]:
    """It checks no bounds, since the compiler learns its types by trying it on a small length."""
    starts = np.asarray(indices, np.intp)
    return starts, np.maximum(np.append(starts[1:], length), starts + 1)


def _reduceat(ufunc: np.ufunc) -> None:
    @composite(ufunc.reduceat, samples=[case(POSITIVE(2, 4), [0, 3, 2], axis=1)])
    def reduceat(array: Any, indices: Any, axis: int = 0) -> Any:
        array, axis = as_array(array), _only_axis(axis)
        starts, stops = _segments(indices, np.shape(array)[axis])
        if np.any((starts < 0) | (starts >= np.shape(array)[axis])):
            raise IndexError("an index of reduceat is out of bounds for its axis")
        if ufunc is np.add:
            sizes = stops - starts
            targets = np.repeat(np.arange(len(starts)), sizes)
            sources = np.arange(len(targets)) + (stops - np.cumsum(sizes))[targets]
            shape = list(np.shape(array))
            shape[axis] = len(starts)
            return kernels.scatter(array[along(axis, sources)], tuple(shape), along(axis, targets))
        if len(starts) == 0:
            return np.take(array, starts, axis)
        pieces = [array[along(axis, slice(starts[i], stops[i]))] for i in range(len(starts))]
        # A lone element is passed through, where `reduce` would fold it with the identity.
        return np.stack(
            [
                np.take(piece, 0, axis) if np.shape(piece)[axis] == 1 else ufunc.reduce(piece, axis)
                for piece in pieces
            ],
            axis,
        )


def _outer(ufunc: np.ufunc, domain: Any) -> None:
    @composite(ufunc.outer, samples=[case(POSITIVE(2), domain)])
    def outer(a: Any, b: Any, /, **options: Any) -> Any:
        a, b = as_array(a), as_array(b)
        return ufunc(a[(...,) + (None,) * np.ndim(b)] if np.ndim(a) else a, b, **options)


@nondifferentiable
def _winners(shape: tuple[int, ...], index: Any) -> Any:
    """Give each element of `a[index]` the flat place of the last one that names the same cell."""
    order = np.empty(shape, np.intp)
    selected = order[index]
    order[index] = np.arange(selected.size).reshape(selected.shape)
    return np.array(order[index])


@nondifferentiable
def _visits(winners: Any) -> Any:
    """Count, for each element, the earlier ones that name the same cell."""
    order = np.argsort(winners, axis=None, kind="stable")
    cells = np.ravel(winners)[order]
    visits = np.empty_like(order)
    visits[order] = np.arange(order.size) - np.searchsorted(cells, cells)
    return visits


@nondifferentiable
def _in_integers(ufunc: np.ufunc, values: Any, cells: Any, *others: Any) -> Any:
    updated = np.copy(values)
    ufunc.at(updated, cells, *others)
    return updated


def _at(ufunc: np.ufunc, *samples: Any) -> None:
    @composite(ufunc.at, writes="a", samples=samples)
    def at(a: Any, indices: Any, /, *operands: Any) -> None:
        winners = _winners(np.shape(a), indices)
        cells, size = np.ravel(winners), np.size(winners)
        others = [np.ravel(np.broadcast_to(as_array(b), np.shape(winners))) for b in operands]
        values = np.ravel(a[indices])
        if not np.issubdtype(np.result_type(values), np.inexact):
            values = _in_integers(ufunc, values, cells, *others)
        elif ufunc is np.add or ufunc is np.subtract:
            # Each cell starts from its own value, so that the terms are added in NumPy's order.
            terms = promoted(others[0], values)
            terms = np.concatenate([values, terms if ufunc is np.add else -terms])
            values = kernels.scatter(terms, (size,), np.concatenate([np.arange(size), cells]))
        else:
            visits = _visits(winners)
            for visit in range(np.max(visits, initial=-1) + 1):
                now = visits == visit
                updated = ufunc(values[cells[now]], *[b[now] for b in others])
                updated = kernels.cast(updated, np.result_type(values))
                changed = kernels.scatter(1.0, (size,), cells[now]) > 0
                values = np.where(changed, kernels.scatter(updated, (size,), cells[now]), values)
        a[indices] = np.reshape(values, np.shape(winners))


def _binary(ufunc: np.ufunc, left: Function | None, right: Function | None) -> None:
    second = _REPEATS if ufunc is np.ldexp else POSITIVE(3)
    _outer(ufunc, second)
    _at(ufunc, case(POSITIVE(4), _REPEATS, second), case(POSITIVE(2, 3), (1, _REPEATS), 2))
    if ufunc is np.ldexp:  # Its operands differ in type, so it cannot be folded.
        return
    if ufunc in _SCANS:
        _accumulate_as(ufunc, _SCANS[ufunc])
    else:
        _accumulate(ufunc, left, right)
    if ufunc in (np.power, np.arctan2):  # On some CPUs, NumPy's own `reduce` skips elements.
        return
    _reduceat(ufunc)
    if ufunc in _REDUCTIONS:
        _reduce_as(ufunc, _REDUCTIONS[ufunc])
    elif left and ufunc in _SYMMETRIC:
        _reduce_symmetric(ufunc, left)
    else:
        _reduce_in_order(ufunc)


def _unary(ufunc: np.ufunc, domain: Domain) -> None:
    _at(ufunc, case(domain._replace(complex=False)(3), _REPEATS[:2]))


for _ufunc, _rule in list(entries()):
    if not isinstance(_ufunc, np.ufunc) or _ufunc.nout != 1:
        continue
    if isinstance(_rule, Elementwise) and _ufunc.nin == 2:
        _binary(_ufunc, *_rule.partials)
    elif isinstance(_rule, Elementwise) and _ufunc.nin == 1:
        _unary(_ufunc, _rule.samples[0].args[0].domain)
    elif isinstance(_rule, Nondifferentiable) and _ufunc.nin == 2:
        nondifferentiable(_ufunc.outer)
# A fold passes its first element through, unless it has turned it into a bool.
for _ufunc in (np.logical_and, np.logical_or, np.logical_xor):
    for _method in (_ufunc.reduce, _ufunc.accumulate, _ufunc.reduceat):
        nondifferentiable(_method)
