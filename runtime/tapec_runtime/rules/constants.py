"""Functions whose derivative is zero wherever it exists: none passes a value through."""

from __future__ import annotations

import bisect
import builtins
import cmath
import math
import operator
from typing import Any

import numpy as np

from tapec_runtime.registry import nondifferentiable
from tapec_runtime.singular.events import (
    FINE_ROUNDING,
    ORDERING,
    SIGN,
    TIE_AT_ZERO,
    TIE_IF_TRUE,
    is_zero_float,
    tie,
)
from tapec_runtime.traits import Trait


def _register(module: Any, names: str, **traits: Any) -> None:
    for name in names.split():
        if function := getattr(module, name, None):  # Some are newer than the oldest NumPy.
            is_method = module is np and hasattr(np.ndarray, name)
            nondifferentiable(function, method=name if is_method else None, **traits)


def _has_zero_float(ans: Any, x: Any, y: Any) -> Any:
    return is_zero_float(ans, x) | is_zero_float(ans, y)


# Comparisons, logic and bits.
for _comparison, _spelling, _singularity in (
    (np.less, operator.lt, ORDERING),
    (np.less_equal, operator.le, ORDERING),
    (np.greater, operator.gt, ORDERING),
    (np.greater_equal, operator.ge, ORDERING),
    (np.equal, operator.eq, TIE_IF_TRUE),
    (np.not_equal, operator.ne, tie(lambda ans, x, y: np.logical_not(ans))),
):
    nondifferentiable(_comparison, also=[_spelling], singularity=_singularity)
for _ufunc, _operator in (
    (np.bitwise_and, operator.and_),
    (np.bitwise_or, operator.or_),
    (np.bitwise_xor, operator.xor),
    (np.invert, operator.invert),
    (np.left_shift, operator.lshift),
    (np.right_shift, operator.rshift),
    (np.floor_divide, operator.floordiv),
):
    nondifferentiable(_ufunc, also=[_operator])
_register(operator, "is_not index")
_register(operator, "is_", singularity=TIE_IF_TRUE, traits=Trait.NEVER_RAISES)
_register(operator, "contains", singularity=TIE_IF_TRUE)
_register(operator, "not_", singularity=TIE_AT_ZERO, traits=Trait.NEVER_RAISES)
_register(operator, "truth", singularity=TIE_AT_ZERO)
_register(np, "logical_and logical_or logical_xor", singularity=tie(_has_zero_float))
_register(np, "logical_not all any count_nonzero bool", singularity=TIE_AT_ZERO)
_register(np, "isclose allclose array_equal array_equiv isin in1d", singularity=TIE_IF_TRUE)
_register(np, "isfinite isinf isnan isneginf isposinf isreal iscomplex")
for _module in (math, np):
    _register(_module, "signbit", singularity=SIGN)
_register(math, "isnormal issubnormal", singularity=TIE_AT_ZERO)
_register(np, "bitwise_count gcd lcm packbits unpackbits")
_register(math, "comb perm factorial gcd lcm isqrt")
for _module in (math, cmath):
    _register(_module, "isfinite isinf isnan")
    _register(_module, "isclose", singularity=TIE_IF_TRUE)
_register(builtins, "bool", singularity=TIE_AT_ZERO)

# Rounding.
_register(builtins, "int")
_register(builtins, "round", singularity=FINE_ROUNDING)
_register(np, "round around", singularity=FINE_ROUNDING)
for _module in (math, np):
    _register(_module, "ceil", singularity=SIGN)  # It may count no steps for a length of zero.
_register(math, "floor trunc ulp")
_register(np, "floor trunc rint fix spacing")
_register(np, "int8 int16 int32 int64 uint8 uint16 uint32 uint64 longlong ulonglong")

# Positions.
_register(np, "argmax argmin nanargmax nanargmin argsort argpartition lexsort")
_register(np, "nonzero flatnonzero argwhere", singularity=TIE_AT_ZERO)
_register(np, "searchsorted digitize")
_register(np, "diag_indices_from tril_indices_from triu_indices_from")

# Shapes and types.
_QUERY, _LIKE = Trait.QUERY | Trait.NEVER_RAISES, Trait.LIKE | Trait.SAME_SHAPE | Trait.ALLOCATES
_register(builtins, "len", traits=Trait.QUERY)
_register(builtins, "isinstance", traits=Trait.NEVER_RAISES)
_register(np, "shape ndim size iscomplexobj", traits=_QUERY)
_register(np, "isrealobj", traits=Trait.QUERY)
_register(np, "isscalar iterable isfortran can_cast common_type min_scalar_type")
_register(np, "zeros_like", traits=_LIKE | Trait.ZEROS | Trait.NEVER_RAISES)
_register(np, "ones_like empty_like", traits=_LIKE)
_register(np, "may_share_memory shares_memory")
nondifferentiable(np.result_type, method="dtype", traits=_QUERY)
for _attribute in ("device", "itemsize", "nbytes", "strides"):
    nondifferentiable(operator.attrgetter(_attribute), method=_attribute)

# Arrays and types made from sizes alone.
_FILLS = Trait.FILLS | Trait.ALLOCATES
_register(np, "zeros", traits=_FILLS | Trait.ZEROS | Trait.RAISES_VALUE_ERROR)
_register(np, "ones", traits=_FILLS | Trait.RAISES_VALUE_ERROR)
_register(np, "empty", traits=_FILLS)
_register(np, "eye", traits=Trait.ALLOCATES)
_register(np, "identity tri indices bartlett blackman hamming hanning")
_register(np, "diag_indices tril_indices triu_indices ravel_multi_index unravel_index")
_register(np, "broadcast_shapes finfo iinfo issubdtype promote_types")
nondifferentiable(np.dtype)
_register(bisect, "bisect_left bisect_right")

# Text.
_register(np, "array2string array_repr array_str format_float_positional format_float_scientific")
