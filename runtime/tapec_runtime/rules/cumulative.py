"""Rules for running sums and products."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.registry import Function, adjoint, composite, linear
from tapec_runtime.rules.axes import along, delayed, lanes, unlanes
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.reductions import as_multiplied, can_divide_by, outlined, with_zero
from tapec_runtime.samples import ANY, case
from tapec_runtime.traits import Trait

_SCANS = (ANY(4), ANY(2, 3), case(ANY(3, 2), 0), case(ANY(2, 3), axis=-1))


def _remaining(g: Any, axis: int | None) -> Any:
    """Return the sums of `g` from each place to the end."""
    if axis is None:
        return np.cumsum(g[::-1])[::-1]
    backwards = along(axis, slice(None, None, -1))
    return np.cumsum(g[backwards], axis)[backwards]


def _shaped_as(flat: Any, a: Any) -> Any:
    return flat if np.ndim(flat) == np.ndim(a) else np.reshape(flat, np.shape(a))


@linear(np.cumsum, "a", method="cumsum", traits=Trait.ALLOCATES, samples=_SCANS)
def _cumsum(g: Any, a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return _shaped_as(_remaining(g, axis), a)


def carried_back(g: Any, slopes: Any) -> Any:
    """Return the whole cotangent of each running value along the last axis.

    `slopes[i]` is the derivative of value `i` in the one before it.
    """
    return kernels.recurrence(delayed(slopes[..., ::-1], 0.0), g[..., ::-1])[..., ::-1]


@outlined(samples=[case(ANY(3, 2), ANY(3, 2), ANY(3, 2), 0)])
def cumprod_cotangent(g: Any, ans: Any, a: Any, axis: int | None) -> Any:
    """Return the cotangent of a running product's factors, without dividing."""
    total = carried_back(lanes(g, axis), lanes(a, axis))
    return unlanes(kernels.absorb(total * delayed(lanes(ans, axis), 1.0), total), a, axis)


@adjoint(np.cumprod, method="cumprod", samples=(*_SCANS, case(ANY(2, 3, prepare=with_zero), 1)))
def _cumprod(g: Any, ans: Any, a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    a = as_multiplied(a, ans)
    if can_divide_by(ans):
        return _shaped_as(_remaining(g * ans, axis), a) / a
    return cumprod_cotangent(g, ans, a, axis)


def _variants(scan: Function, ignoring_nan: Function, standard: str, identity: int) -> None:
    @composite(ignoring_nan, samples=_SCANS)
    def without_nan(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
        a = as_array(a)
        return scan(np.where(np.isnan(a), identity, a), axis, dtype)

    if hasattr(np, standard):

        @composite(
            getattr(np, standard), samples=[ANY(3), case(ANY(2, 3), axis=0, include_initial=True)]
        )
        def with_initial(
            x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
        ) -> Any:
            x = np.atleast_1d(as_array(x))
            if axis is None and np.ndim(x) > 1:
                raise ValueError("`axis` is required for an array of more than one dimension")
            axis = axis or 0
            running = scan(x, axis, dtype)
            if not include_initial:
                return running
            shape = list(np.shape(x))
            shape[axis] = 1
            first = np.full(tuple(shape), identity, np.result_type(running))
            return np.concatenate([first, running], axis=axis)


_variants(np.cumsum, np.nancumsum, "cumulative_sum", 0)
_variants(np.cumprod, np.nancumprod, "cumulative_prod", 1)
