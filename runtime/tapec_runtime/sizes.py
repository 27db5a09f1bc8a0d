"""Recognises a size: a value such as `abs(x)` or `x @ x`, which is zero only on a thin set.

`if x > 0` has a side on which each branch holds, so either gives a one-sided derivative at zero.
`if abs(x) > 0` has none for its other branch, which is therefore a shortcut.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tapec_runtime.registry import Linear, Rule
from tapec_runtime.singular.events import Kind
from tapec_runtime.traits import Trait

V = TypeVar("V", bound=Hashable)

_DEEPEST = 8
# By name, since each has several spellings, some of them SciPy's.
_NEVER_NEGATIVE = frozenset(
    {"square", "sqrt", "arccos", "arccosh", "std", "var", "ptp"}
    | {"norm", "vector_norm", "matrix_norm", "dist", "euclidean", "cdist", "pdist"}
)


class Making(NamedTuple):
    """How a value came about. Without a rule, it is one of the operands."""

    rule: Rule | None
    operands: Sequence[Any]
    #: Two of the operands are the same.
    has_twins: bool = False
    #: The first argument and the last, where they are constant numbers.
    literals: tuple[Any, Any] = None, None


def is_size(value: V, making_of: Callable[[V], Iterable[Making]]) -> bool:
    """Tell whether a value is a sum, a multiple or a root of squares or magnitudes."""
    layer, seen = [value], {value}
    for _ in range(_DEEPEST):
        makings = [making for each in layer for making in making_of(each)]
        if any(map(makes_size, makings)):
            return True
        passing = (m for m in makings if not (m.rule and Trait.SHIFTS_ZERO in m.rule.traits))
        layer = [each for making in passing for each in making.operands if each not in seen]
        seen.update(layer)
    return False


def makes_size(making: Making) -> bool:
    if (rule := making.rule) is None:
        return False
    is_product = rule.function is np.multiply or isinstance(rule, Linear)
    return (
        getattr(rule.function, "__name__", None) in _NEVER_NEGATIVE
        or (rule.singularity is not None and rule.singularity.kind is Kind.KINK)
        or (is_product and making.has_twins)
        or (rule.function is np.power and making.literals[1] in (2, 4))
        or (rule.function is np.subtract and making.literals[0] == 1)  # As in `1 - cosine`.
    )
