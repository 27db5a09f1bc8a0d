"""Rules for sums, means, products and extremes along axes.

The usual call of each has a direct rule; `where=` and `initial=` go by an overload.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.registry import adjoint, linear
from tapec_runtime.rules.axes import count, kept
from tapec_runtime.samples import ANY, REAL, Domain, Sample, case


def along_axes(domain: Domain) -> tuple[Sample, ...]:
    """Describe the usual calls of a reduction."""
    return (
        case(domain(2, 3)),
        case(domain(2, 3), -1),
        case(domain(2, 3, 2), axis=(0, 2), keepdims=True),
    )


@linear(np.sum, "a", method="sum", samples=(*along_axes(ANY), ANY()))
def _sum(g: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return kernels.unreduce(g, np.shape(a), axis, keepdims)


@linear(np.mean, "a", method="mean", samples=(*along_axes(ANY), case(ANY(2, 3), (1, 0))))
def _mean(g: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return kernels.unreduce(g / count(a, axis), np.shape(a), axis, keepdims)


def _among_ties(g: Any, beaten: Any, axis: Any, dtype: Any) -> Any:
    return np.where(beaten, 0.0, g / np.sum(~beaten, axis, dtype, keepdims=axis is not None))


@adjoint(np.max, also=[np.amax], method="max", discards=True, samples=along_axes(REAL))
def _max(g: Any, ans: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    beaten = a < kept(ans, axis, keepdims)
    return _among_ties(kept(g, axis, keepdims), beaten, axis, np.result_type(ans))


@adjoint(np.min, also=[np.amin], method="min", discards=True, samples=along_axes(REAL))
def _min(g: Any, ans: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    beaten = a > kept(ans, axis, keepdims)
    return _among_ties(kept(g, axis, keepdims), beaten, axis, np.result_type(ans))
