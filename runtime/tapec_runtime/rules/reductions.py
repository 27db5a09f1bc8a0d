"""Rules for sums, means, products and extremes along axes.

The usual call of each has a direct rule; `where=` and `initial=` go by an overload.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.dispatch import Traced, primitive
from tapec_runtime.registry import Function, adjoint, composite, linear, nondifferentiable, overload
from tapec_runtime.rules.arithmetic import nonzero
from tapec_runtime.rules.axes import count, delayed, kept, lanes, reduced, unlanes
from tapec_runtime.rules.operands import as_array, in_dtype
from tapec_runtime.samples import ANY, REAL, Domain, Sample, case
from tapec_runtime.traits import Trait


def along_axes(domain: Domain) -> tuple[Sample, ...]:
    """Describe the usual calls of a reduction."""
    return (
        case(domain(2, 3)),
        case(domain(2, 3), -1),
        case(domain(2, 3, 2), axis=(0, 2), keepdims=True),
    )


@linear(
    np.sum,
    "a",
    method="sum",
    traits=Trait.REDUCES | Trait.ALLOCATES | Trait.TAKES_ANY_ARRAY | Trait.RAISES_VALUE_ERROR,
    samples=(*along_axes(ANY), ANY()),
)
def _sum(g: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return kernels.unreduce(g, np.shape(a), axis, keepdims)


@linear(
    np.mean,
    "a",
    method="mean",
    traits=Trait.REDUCES | Trait.ALLOCATES | Trait.TAKES_ANY_ARRAY | Trait.RAISES_VALUE_ERROR,
    samples=(*along_axes(ANY), case(ANY(2, 3), (1, 0))),
)
def _mean(g: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return kernels.unreduce(g / count(a, axis), np.shape(a), axis, keepdims)


def _among(winners: Any, g: Any, ans: Any, axis: Any) -> Any:
    """Share the cotangent of an extreme equally among the elements that reach it."""
    ties = np.count_nonzero(winners) if axis is None else np.sum(winners, axis, keepdims=True)
    if np.result_type(ans) != np.float64:
        ties = kernels.cast(ties, np.result_type(ans))
    return np.where(winners, g / ties, 0.0)


# The comparisons are negated so that a lane whose extreme is NaN still has winners.


@adjoint(
    np.max,
    also=[np.amax],
    method="max",
    discards=True,
    traits=Trait.REDUCES | Trait.ALLOCATES | Trait.RAISES_VALUE_ERROR,
    samples=along_axes(REAL),
)
def _max(g: Any, ans: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _among(~(a < kept(ans, axis, keepdims)), kept(g, axis, keepdims), ans, axis)


@adjoint(
    np.min,
    also=[np.amin],
    method="min",
    discards=True,
    traits=Trait.REDUCES | Trait.ALLOCATES | Trait.RAISES_VALUE_ERROR,
    samples=along_axes(REAL),
)
def _min(g: Any, ans: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _among(~(a > kept(ans, axis, keepdims)), kept(g, axis, keepdims), ans, axis)


for _ignoring_nan in (np.nanmax, np.nanmin):

    @adjoint(_ignoring_nan, discards=True, samples=along_axes(REAL))
    def _extreme(g: Any, ans: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        chosen = a == kept(ans, axis, keepdims)
        ties = np.sum(chosen, axis, np.result_type(ans), keepdims=True)
        return np.where(chosen, kept(g, axis, keepdims) / nonzero(ties), 0.0)


def outlined(**traits: Any) -> Callable[[Function], Function]:
    """Keep a rarely taken path out of generated code, as a call that is its own composite."""

    def decorate(body: Function) -> Function:
        function = primitive(body)
        composite(function, **traits)(body)
        return function

    return decorate


def can_divide_by(product: Any) -> Any:
    """Tell whether every factor can be recovered from a product, to full precision."""
    size = np.abs(product)
    return np.all((size > float(np.finfo(np.result_type(product)).tiny)) & (size < np.inf))


_WITH_ZERO = np.array([1.0, 0.0, 1.0], np.float32)


def with_zero(a: Any) -> Any:
    """Condition a sample so that it holds exact zeros."""
    return a * _WITH_ZERO


@outlined(samples=[case(ANY(2, 3), None), case(ANY(2, 3, 2), (2, 0))])
def product_of_others(a: Any, axis: Any) -> Any:
    """Return, for each element, the product of the others in its lane, without dividing."""
    factors = lanes(a, axis)
    before = np.cumprod(delayed(factors, 1.0), axis=-1)
    after = np.cumprod(delayed(factors[..., ::-1], 1.0), axis=-1)[..., ::-1]
    return unlanes(before * after, a, axis)


def as_multiplied(a: Any, product: Any) -> Any:
    """Return the factors of a product. A real `dtype=` takes their real parts."""
    return np.real(a) if np.iscomplexobj(a) and not np.iscomplexobj(product) else a


@adjoint(
    np.prod,
    method="prod",
    traits=Trait.REDUCES | Trait.ALLOCATES | Trait.TAKES_ANY_ARRAY,
    samples=(
        *along_axes(ANY),
        case(ANY(2, 3, prepare=with_zero)),
        case(ANY(2, 2, 3, prepare=with_zero), (2, 0)),
    ),
)
def _prod(
    g: Any, ans: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Any:
    a = as_multiplied(a, ans)
    if can_divide_by(ans):
        return kept(g * ans, axis, keepdims) / a
    g = kept(g, axis, keepdims)
    return kernels.absorb(g * product_of_others(a, axis), g)


_MASK = np.array([True, False, True])
_MASKED = (
    case(REAL(2, 3), 1, where=_MASK, initial=REAL()),
    case(REAL(2, 3), keepdims=True, initial=0.5),
    case(REAL(0), initial=REAL()),
)


def _overload_total(function: Function, combine: Function, identity: int) -> None:
    @overload(function, samples=(*_MASKED, case(ANY(2, 3), where=_MASK)))
    def masked(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = None,
    ) -> Any:
        a = as_array(a) if where is None else np.where(where, as_array(a), identity)
        total = function(a, axis, dtype, keepdims=keepdims)
        if initial is None:
            return total
        return combine(total, kernels.cast(initial, np.result_type(total)))


def _overload_extreme(function: Function) -> None:
    @overload(function, samples=_MASKED)
    def masked(
        a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        a = as_array(a)
        if initial is None:
            if where is not True:
                raise ValueError("to use a where mask one has to specify 'initial'")
            return function(a, axis, keepdims=keepdims)
        initial = kernels.cast(initial, np.result_type(a))
        rows = lanes(np.where(where, a, initial), axis)
        first = np.broadcast_to(initial, (*np.shape(rows)[:-1], 1))
        return reduced(function(np.concatenate([first, rows], axis=-1), -1), a, axis, keepdims)


_overload_total(np.sum, np.add, 0)
_overload_total(np.prod, np.multiply, 1)
for _function in (np.max, np.min, np.nanmax, np.nanmin):
    _overload_extreme(_function)


@overload(np.mean, samples=[case(ANY(2, 3), 1, where=_MASK)])
def _masked_mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any
) -> Any:
    a = as_array(a)
    total = np.sum(np.where(where, a, 0), axis, dtype, keepdims=keepdims)
    mask = np.broadcast_to(where, np.shape(a))
    mean = total / np.sum(mask, axis, np.result_type(total), keepdims=keepdims)
    return in_dtype(mean, np.result_type(total))


@composite(np.ptp, samples=along_axes(REAL))
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = as_array(a)
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@nondifferentiable
def _rounding_error(terms: Any, total: Any) -> float:
    if math.isfinite(total):
        return math.fsum([*terms, -total])
    math.fsum(terms)  # It raises for an overflow, or for infinities of both signs.
    return 0.0


@composite(math.fsum, samples=[REAL(3), case([REAL(), 1, REAL()])])
def _fsum(seq: Any, /) -> Any:
    terms = kernels.array(seq if isinstance(seq, (np.ndarray, Traced)) else list(seq), np.float64)
    total = np.sum(terms)
    return kernels.item(total + _rounding_error(terms, total))


@composite(math.prod, samples=[ANY(2, 3), case([ANY(), 2], start=ANY())])
def _product(iterable: Any, /, *, start: Any = 1) -> Any:
    for factor in iterable:
        start = start * factor
    return start


if hasattr(math, "sumprod"):

    @composite(math.sumprod, samples=[case(REAL(2), [REAL(), 1.0])])
    def _sumprod(p: Any, q: Any, /) -> Any:
        return sum([x * y for x, y in zip(p, q, strict=True)])
