"""Carries many cotangents through a rule at once, along a last axis that the rule cannot see.

A rule is linear in its cotangent, so few functions ever meet a batch. One that has no batching rule
raises `Unbatchable`, and the sweep then takes that one step a cotangent at a time.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tapec_runtime import batching, kernels
from tapec_runtime.dispatch import Traced
from tapec_runtime.registry import has_trait
from tapec_runtime.tape.steps import Parts, Picked
from tapec_runtime.traits import Trait


class Unbatchable(TypeError):
    """A rule used its cotangent in a way that has no batched form."""


class Batch(NDArrayOperatorsMixin, Traced):
    """Looks like one array of `lanes.shape[:-1]`."""

    __slots__ = ("lanes",)

    def __init__(self, lanes: np.ndarray) -> None:
        self.lanes = lanes

    @classmethod
    def of_rows(cls, rows: np.ndarray) -> Batch:
        return cls(np.moveaxis(rows, 0, -1))

    rows = property(lambda self: np.moveaxis(self.lanes, -1, 0))
    shape = property(lambda self: self.lanes.shape[:-1])
    ndim = property(lambda self: self.lanes.ndim - 1)
    dtype = property(lambda self: self.lanes.dtype)
    T = property(np.transpose)
    mT = property(np.matrix_transpose)

    def __getitem__(self, index: Any) -> Batch:
        return Batch(self.lanes[batching.sparing_lanes(index)])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or ufunc.nout != 1:
            raise Unbatchable
        return _by_rule(ufunc, args, {}) if ufunc.signature else _elementwise(ufunc, args)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _QUERIES:
            return _QUERIES[function](*args, **kwargs)
        if function in _ELEMENTWISE and not kwargs and len(args) == _ELEMENTWISE[function]:
            return _elementwise(function, args)
        return _by_rule(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise Unbatchable

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise Unbatchable

    def __bool__(self) -> bool:
        raise Unbatchable


_QUERIES: dict[Any, Callable[..., Any]] = {
    np.shape: operator.attrgetter("shape"),
    np.ndim: operator.attrgetter("ndim"),
    np.size: lambda a: math.prod(a.shape),
    np.iscomplexobj: lambda a: a.dtype.kind == "c",
    np.result_type: lambda *args: np.result_type(*[getattr(arg, "dtype", arg) for arg in args]),
    np.any: lambda a: a.lanes.any(),  # Rules ask this only to skip work that no lane needs.
}
# With the number of their operands.
_ELEMENTWISE = {np.where: 3, kernels.absorb: 2, np.zeros_like: 1}


def _elementwise(function: Callable[..., Any], args: Sequence[Any]) -> Batch:
    def aligned(arg: Any) -> Any:
        if type(arg) is Batch:
            return arg.lanes
        return np.asanyarray(arg)[..., None] if np.ndim(arg) else arg

    return Batch(function(*map(aligned, args)))


def _by_rule(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Batch:
    places = [place for place, arg in enumerate(args) if type(arg) is Batch]
    given = [arg.lanes if type(arg) is Batch else arg for arg in args]
    found = None
    if len(places) == 1 and (rule := batching.RULES.get((function, places[0]))):
        width = given[places[0]].shape[-1]
        given, kwargs = batching.extended(
            rule,
            given,
            kwargs,
            shape=lambda shape: (*shape, width) if np.iterable(shape) else (shape, width),
            index=batching.sparing_lanes,
        )
        found = rule(*given, **kwargs)
    elif places == [0] and has_trait(function, Trait.LANEWISE):
        found = function(*given, **kwargs)
    if found is None:
        raise Unbatchable
    return Batch(found)


def row_by_row(pull: Callable[[Any], Sequence[Any]], g: Any) -> list[Any]:
    """Return what `pull(g)` would for a batch, or for the batches of several results."""
    if type(g) is Parts:
        columns = zip(*[part.rows for part in g.values()], strict=True)
        rows: Any = [Parts(zip(g, each, strict=True)) for each in columns]
    else:
        rows = g.rows
    return [_stacked(column) for column in zip(*[pull(row) for row in rows], strict=True)]


def _stacked(column: Sequence[Any]) -> Any:
    first = next((each for each in column if each is not None), None)
    if first is None:
        return None
    if type(first) is Picked:
        return first._replace(g=_stacked([each.g for each in column]))
    rows = [np.zeros_like(first) if each is None else each for each in column]
    return Batch.of_rows(np.stack(rows))
