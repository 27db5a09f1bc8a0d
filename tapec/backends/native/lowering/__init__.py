"""From the program's IR to loop IR. Importing a family of lowerings registers it."""

from tapec.backends.native.lowering import (  # noqa: F401
    compositions,
    contractions,
    creation,
    definitions,
    distances,
    draws,
    filters,
    fourier,
    gamma,
    graphs,
    indexing,
    joining,
    lapack,
    linalg,
    matrix_exponential,
    products,
    python_numbers,
    reductions,
    searching,
    shadows,
    sorting,
    special,
    ufuncs,
    views,
)
from tapec.backends.native.lowering.program import Refusal, lower, obstacle, opens_stack

__all__ = ["Refusal", "lower", "obstacle", "opens_stack"]
