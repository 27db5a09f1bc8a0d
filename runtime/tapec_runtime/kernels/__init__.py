"""The NumPy kernel layer: the few operations that derivatives need and NumPy lacks.

Generated code calls these by name, and rules are written with them.
"""

from tapec_runtime.kernels.discards import absorb, any_nan
from tapec_runtime.kernels.indexing import scatter, surviving
from tapec_runtime.kernels.matrices import cholesky_cotangent, cofactors, root, solve_triangular
from tapec_runtime.kernels.products import absorbing, contract, diagonals
from tapec_runtime.kernels.scans import recurrence
from tapec_runtime.kernels.shapes import array, assigned, cast, unbroadcast, unreduce
from tapec_runtime.kernels.transcendental import bessel_i, polygamma

__all__ = [
    "absorb",
    "absorbing",
    "any_nan",
    "array",
    "assigned",
    "bessel_i",
    "cast",
    "cholesky_cotangent",
    "cofactors",
    "contract",
    "diagonals",
    "polygamma",
    "recurrence",
    "root",
    "scatter",
    "solve_triangular",
    "surviving",
    "unbroadcast",
    "unreduce",
]
