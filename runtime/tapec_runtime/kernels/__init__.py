"""The NumPy kernel layer: the few operations that derivatives need and NumPy lacks.

Generated code calls these by name, and rules are written with them.
"""

from tapec_runtime.kernels.discards import absorb, any_nan
from tapec_runtime.kernels.foreign import (
    has_item,
    indexable,
    plain,
    still_like,
    unchanged,
)
from tapec_runtime.kernels.indexing import (
    check_overlap,
    check_store_order,
    knot_below,
    scatter,
    slice_ends,
    surviving,
)
from tapec_runtime.kernels.matrices import cholesky_cotangent, cofactors, root, solve_triangular
from tapec_runtime.kernels.products import absorbing, contract, diagonals
from tapec_runtime.kernels.scalars import check_inner, check_power, item
from tapec_runtime.kernels.scans import recurrence
from tapec_runtime.kernels.shadows import (
    add_items,
    as_read,
    blank,
    checked,
    counted,
    gather_overlaps,
    gradient,
    mirror,
    overlapping_shadows,
    project,
    real_scalar,
    shadow,
    single_real,
    snapshot,
)
from tapec_runtime.kernels.shapes import array, assigned, cast, check_cast, unbroadcast, unreduce
from tapec_runtime.kernels.solving import (
    arbitrary_direction,
    as_double,
    constant,
    raise_withheld,
    solved,
    unknown_tangent,
    unless_withheld,
    valued,
    withheld,
)
from tapec_runtime.kernels.transcendental import bessel_i, polygamma

__all__ = [
    "absorb",
    "absorbing",
    "add_items",
    "any_nan",
    "arbitrary_direction",
    "array",
    "as_double",
    "as_read",
    "assigned",
    "bessel_i",
    "blank",
    "cast",
    "check_cast",
    "check_inner",
    "check_overlap",
    "check_power",
    "check_store_order",
    "checked",
    "cholesky_cotangent",
    "cofactors",
    "constant",
    "contract",
    "counted",
    "diagonals",
    "gather_overlaps",
    "gradient",
    "has_item",
    "indexable",
    "item",
    "knot_below",
    "mirror",
    "overlapping_shadows",
    "plain",
    "polygamma",
    "project",
    "raise_withheld",
    "real_scalar",
    "recurrence",
    "root",
    "scatter",
    "shadow",
    "single_real",
    "slice_ends",
    "snapshot",
    "solve_triangular",
    "solved",
    "still_like",
    "surviving",
    "unbroadcast",
    "unchanged",
    "unknown_tangent",
    "unless_withheld",
    "unreduce",
    "valued",
    "withheld",
]
