"""Rules for functions that choose among their arguments, element by element.

What is not chosen gets an exact zero, from `np.where` and never from a product with a mask, so an
infinite cotangent does not reach it as a NaN.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite, elementwise, nondifferentiable
from tapec_runtime.rules.operands import as_array
from tapec_runtime.samples import ANY, REAL, case, over, via
from tapec_runtime.singular.events import ORDERING, SIGN, is_zero_float, tie
from tapec_runtime.traits import Trait

_MASK = np.array([True, False, True])

elementwise(
    np.where,
    None,
    lambda g, ans, condition, x, y: np.where(condition, g, 0.0),
    lambda g, ans, condition, x, y: np.where(condition, 0.0, g),
    discards=True,
    singularity=tie(is_zero_float, deciding=slice(1)),
    traits=Trait.ALLOCATES | Trait.RAISES_VALUE_ERROR,
    samples=[case(_MASK, ANY(2, 3), ANY(3)), case(_MASK, ANY(), 0.0)],
)


def _share(g: Any, beaten: Any, tied: Any) -> Any:
    return np.where(beaten, 0.0, np.where(tied, 0.5 * g, g))


_PAIRS = over(REAL, REAL)
elementwise(
    np.maximum,
    lambda g, ans, x, y: _share(g, x < y, x == y),
    lambda g, ans, x, y: _share(g, y < x, x == y),
    discards=True,
    singularity=ORDERING,
    samples=_PAIRS,
)
elementwise(
    np.minimum,
    lambda g, ans, x, y: _share(g, x > y, x == y),
    lambda g, ans, x, y: _share(g, y > x, x == y),
    discards=True,
    singularity=ORDERING,
    samples=_PAIRS,
)
for _name in ("fmax", "fmin"):
    elementwise(
        getattr(np, _name),
        lambda g, ans, x, y: _share(g, x != ans, x == y),
        lambda g, ans, x, y: _share(g, y != ans, x == y),
        also=[getattr(math, _name)] if hasattr(math, _name) else [],
        discards=True,
        singularity=ORDERING,
        samples=(*_PAIRS, case(REAL(2), np.array([np.nan, 0.0]))),
    )

# The builtins return their first argument unless the second beats it.
elementwise(
    max,
    lambda g, ans, x, y: 0.0 if y > x else g,
    lambda g, ans, x, y: g if y > x else 0.0,
    discards=True,
    singularity=ORDERING,
    samples=[case(REAL(), REAL())],
)
elementwise(
    min,
    lambda g, ans, x, y: 0.0 if y < x else g,
    lambda g, ans, x, y: g if y < x else 0.0,
    discards=True,
    singularity=ORDERING,
    samples=[case(REAL(), REAL())],
)

elementwise(
    np.copysign,
    lambda g, ans, x, y: g * np.sign(x) * np.sign(ans),
    None,
    also=[math.copysign],
    singularity=SIGN._replace(where=lambda ans, x, y: (y, 0.0)),
    samples=_PAIRS,
)
elementwise(np.nextafter, lambda g, ans, x, y: g, None, also=[math.nextafter], samples=_PAIRS)
elementwise(
    np.heaviside,
    None,
    lambda g, ans, x, at_zero: np.where(x == 0, g, 0.0),
    discards=True,
    singularity=SIGN,
    samples=(*_PAIRS, case(np.arange(-1.0, 2.0), REAL())),
)


@composite(
    np.clip,
    method="clip",
    samples=[
        case(REAL(2, 3), -1.0, 1.0),
        case(REAL(2, 3), REAL(3), None),
        case(REAL(4), REAL(), REAL(2, 1)),
        via(lambda a: a.clip(max=0.5), REAL(4)),
    ],
)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    a = as_array(a)
    low = as_array(min if a_min is None else a_min)
    high = as_array(max if a_max is None else a_max)
    if low is None:
        return np.positive(a) if high is None else np.minimum(a, high)
    return np.maximum(a, low) if high is None else np.minimum(np.maximum(a, low), high)


@composite(
    np.select,
    samples=[case([_MASK, ~_MASK[:, None]], [ANY(3), ANY()], ANY()), case([_MASK], [ANY(3)])],
)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ValueError("list of cases must be same length as list of conditions, and not empty")
    chosen = as_array(default)
    for position in range(len(condlist) - 1, -1, -1):
        chosen = np.where(condlist[position], as_array(choicelist[position]), chosen)
    return chosen


@nondifferentiable
def _choices(a: Any, count: int, mode: Any) -> Any:
    return np.choose(a, np.arange(count), mode=mode)


@composite(
    np.choose,
    method="choose",
    samples=[
        case(np.array([1, 0, 1]), [ANY(3), ANY()]),
        case(np.array([[3], [-2]]), ANY(2, 3), mode="wrap"),
    ],
)
def _choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    which = _choices(a, len(choices), mode)
    chosen = as_array(choices[0])
    for position in range(len(choices)):
        chosen = np.where(which == position, as_array(choices[position]), chosen)
    return chosen if np.ndim(chosen) else chosen[()]


@nondifferentiable
def _regions(condlist: Any, shape: tuple[int, ...]) -> Any:
    """Return a flat mask for each condition, which NumPy takes as a subscript of the first axes."""
    is_lone = np.isscalar(condlist) or (
        len(shape) > 0 and not isinstance(condlist[0], (list, np.ndarray))
    )
    conditions = np.asarray([condlist] if is_lone else condlist, bool)
    masks = np.zeros((len(conditions), *shape), bool)
    for position, condition in enumerate(conditions):
        masks[position, ...][condition] = True
    return np.reshape(masks, (len(conditions), -1))


@composite(
    np.piecewise,
    samples=[
        case(ANY(3), [_MASK], [np.sin, ANY()]),
        via(
            lambda x, k: np.piecewise(x, [x < 0, x > 1], [np.add, np.multiply], k), REAL(6), REAL()
        ),
        via(lambda x: np.piecewise(x, x < 3, [np.exp]), REAL()),
    ],
)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = as_array(x)
    if np.size(x) == 0:
        return np.copy(x)
    masks = _regions(condlist, np.shape(x))
    if len(funclist) == len(masks) + 1:
        masks = np.concatenate([masks, ~np.any(masks, axis=0, keepdims=True)])
    elif len(funclist) != len(masks):
        raise ValueError("there must be a function for each condition, and at most one more")
    if np.ndim(x) > 1 and np.ndim(condlist[0]) != np.ndim(x):
        raise NoRuleError("np.piecewise has a derivative only for conditions of the shape of x.")
    flat = np.ravel(x)
    y = np.zeros_like(flat)
    for position, piece in enumerate(funclist):
        mask = masks[position]
        if np.any(mask):
            values = piece(flat[mask], *args, **kw) if callable(piece) else piece
            y = np.where(mask, kernels.scatter(values, np.shape(flat), mask), y)
    return np.reshape(kernels.cast(y, np.result_type(x)), np.shape(x))


def _finite(x: Any, nan: Any, posinf: Any, neginf: Any) -> Any:
    largest = np.finfo(np.result_type(x)).max
    y = np.where(x == np.inf, largest if posinf is None else posinf, x)
    y = np.where(x == -np.inf, -largest if neginf is None else neginf, y)
    return np.where(np.isnan(x), nan, y)


_SPECIAL = np.array([0.0, np.nan, np.inf, -np.inf], np.float32)


@composite(
    np.nan_to_num,
    samples=[
        ANY(),
        via(lambda x: np.nan_to_num(x + _SPECIAL, nan=1.0, posinf=2.0, neginf=3.0), ANY(4)),
    ],
)
def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if not copy:
        raise NoRuleError("np.nan_to_num has no rule with copy=False.", "Use its result instead.")
    x = as_array(x)
    y = _finite(np.real(x), nan, posinf, neginf)
    if np.iscomplexobj(x):
        y = y + 1j * _finite(np.imag(x), nan, posinf, neginf)
    return y if np.ndim(y) else y[()]


@nondifferentiable
def _is_nearly_real(a: Any, tol: float) -> bool:
    return np.isrealobj(np.real_if_close(a, tol))


@composite(
    np.real_if_close,
    unstable_type=True,
    samples=[ANY(3), via(lambda x: np.real_if_close(x + 0j), REAL(3))],
)
def _real_if_close(a: Any, tol: float = 100) -> Any:
    a = as_array(a)
    return np.real(a) if _is_nearly_real(a, tol) else a
