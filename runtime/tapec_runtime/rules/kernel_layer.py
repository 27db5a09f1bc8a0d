"""Rules for the kernels, which let a derivative be differentiated again."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.kernels.solving import Inverse
from tapec_runtime.registry import adjoint, declare, elementwise, linear, nondifferentiable
from tapec_runtime.rules.axes import delayed
from tapec_runtime.rules.cumulative import carried_back
from tapec_runtime.samples import ANY, REAL, case, via
from tapec_runtime.traits import Trait

_SHEAR = Inverse(np.array([[1.0, 0.5], [0.0, 2.0]]))

nondifferentiable(kernels.any_nan)
nondifferentiable(kernels.blank, traits=Trait.LIKE)
nondifferentiable(kernels.knot_below)
nondifferentiable(kernels.shadow, traits=Trait.LIKE | Trait.ZEROS)
nondifferentiable(kernels.slice_ends)
nondifferentiable(kernels.surviving)

elementwise(
    kernels.absorb,
    lambda h, ans, product, g: np.where((product != product) & (g == 0), 0.0, h),
    None,
    tangents=(lambda t, ans, product, g: kernels.absorb(t, g), None),
    discards=True,
    traits=Trait.SAME_SHAPE | Trait.MAY_PASS_THROUGH | Trait.NEVER_RAISES,
    samples=[case(ANY(3), ANY(3))],
)


@linear(
    kernels.unbroadcast,
    "g",
    view="maybe",
    traits=Trait.MAY_PASS_THROUGH,
    samples=[case(ANY(2, 3, 2), (3, 1)), case(ANY(3), ()), case(ANY(3), (1, 3))],
)
def _unbroadcast(h: Any, g: Any, shape: Any) -> Any:
    if np.ndim(h) > np.ndim(g):
        h = np.reshape(h, np.shape(h)[np.ndim(h) - np.ndim(g) :])
    return np.broadcast_to(h, np.shape(g))


@linear(
    kernels.unreduce,
    "g",
    view="always",
    traits=Trait.MAY_PASS_THROUGH,
    samples=[case(ANY(), (2, 3)), case(ANY(2), (2, 3), -1), case(ANY(1, 3), (2, 3), 0, True)],
)
def _unreduce(h: Any, g: Any, shape: Any, axis: Any = None, keepdims: bool = False) -> Any:
    if axis is not None and not keepdims:
        h = np.sum(h, axis)
    return kernels.unbroadcast(h, np.shape(g))


@linear(
    kernels.scatter,
    "g",
    traits=Trait.ALLOCATES,
    samples=[case(ANY(3), (4,), np.array([0, 2, 0])), case(ANY(), (2, 3), np.s_[:, 1:])],
)
def _scatter(h: Any, g: Any, shape: Any, index: Any) -> Any:
    return kernels.unbroadcast(h[index], np.shape(g))


@linear(
    kernels.assigned,
    "value",
    inert=("target",),
    view="maybe",
    traits=Trait.MAY_PASS_THROUGH,
    samples=[case(ANY(3), ANY(3))],
)
def _assigned(h: Any, value: Any, target: Any) -> Any:
    return h


@adjoint(kernels.recurrence, samples=[case(ANY(2, 5), ANY(2, 5)), case(ANY(4), ANY(4))])
def _recurrence(g: Any, ans: Any, factors: Any, terms: Any) -> Any:
    total = carried_back(g, factors)
    return kernels.absorb(total * delayed(ans, 0.0), total), total


elementwise(
    kernels.polygamma,
    None,
    lambda g, ans, n, x: g * kernels.polygamma(n + 1, x),
    samples=[case(0, REAL()), case(1, REAL())],
)
elementwise(
    kernels.bessel_i,
    None,
    lambda g, ans, n, x: g * (kernels.bessel_i(n - 1, x) + kernels.bessel_i(n + 1, x)) / 2,
    overflows=True,
    samples=[case(1, REAL(3))],
)

_LIKE_THE_FIRST = Trait.SAME_TYPE | Trait.SAME_SHAPE
elementwise(
    kernels.valued,
    None,
    lambda g, ans, value, formula: g,
    inert=("x0",),
    traits=_LIKE_THE_FIRST | Trait.NEVER_RAISES,
    samples=[via(lambda x: kernels.valued(kernels.valued(x * x, 0.0), x * x), ANY(3))],
)


@linear(
    kernels.solved,
    "b",
    traits=_LIKE_THE_FIRST,
    samples=[via(lambda b: kernels.solved(b, [_SHEAR], 0), REAL(2))],
)
def _solved(h: Any, b: Any, factors: Any, which: Any, transposed: bool = False) -> Any:
    return kernels.solved(h, factors, which, not transposed)


@adjoint(
    kernels.withheld,
    "value",
    tangent=lambda t, ans, value, fault, leeway, tolerance: kernels.unknown_tangent(
        t, fault, leeway
    ),
    traits=_LIKE_THE_FIRST,
    samples=[via(lambda x: kernels.withheld(x, 1, np.eye(2)[::-1], 0.0)[0, 0], REAL(2, 2))],
)
def _withheld(g: Any, ans: Any, value: Any, fault: Any, leeway: Any, tolerance: Any) -> Any:
    return kernels.unless_withheld(g, value, fault, leeway, tolerance)


@linear(
    kernels.unless_withheld,
    "g",
    inert=("value",),
    traits=_LIKE_THE_FIRST,
    samples=[via(lambda g: kernels.unless_withheld(g, g, 1, np.zeros(2), 0.0), REAL(2))],
)
def _unless_withheld(h: Any, g: Any, value: Any, fault: Any, leeway: Any, tolerance: Any) -> Any:
    return h


@linear(
    kernels.unknown_tangent,
    "t",
    traits=_LIKE_THE_FIRST,
    samples=[via(lambda t: kernels.unknown_tangent(t, 1, np.zeros(2)), REAL(2))],
)
def _unknown_tangent(h: Any, t: Any, fault: Any, leeway: Any) -> Any:
    return kernels.unless_withheld(h, h, fault, leeway, 0.0)


# Kernels that the transforms know by name, and that have no rule.
declare(Trait.SAME_VALUE | Trait.SAME_ARRAY | Trait.SAME_SHAPE | Trait.CHECKS, kernels.plain)
declare(Trait.SAME_VALUE | Trait.SAME_ARRAY, kernels.still_like)
declare(Trait.SAME_VALUE, kernels.checked, kernels.gradient)
declare(Trait.SAME_SHAPE | Trait.LANEWISE | Trait.NEVER_RAISES, kernels.snapshot)
declare(Trait.LANEWISE, kernels.project)
declare(Trait.NEVER_RAISES, kernels.as_read)
declare(Trait.CHECKS, kernels.check_cast, kernels.check_overlap, kernels.check_power)
declare(Trait.CHECKS, kernels.check_store_order, kernels.real_scalar, kernels.single_real)
declare(Trait.CHECKS, kernels.check_inner, kernels.raise_withheld)
