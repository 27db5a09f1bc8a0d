"""Krylov solvers: SciPy's own value, with the derivatives of the exact solution.

Those of the iterations would be wrong wherever the right-hand side lets the solver stop early.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite, name_of
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.proxies import valued
from tapec_runtime.rules.solving.plain_values import bare, unfollowed
from tapec_runtime.rules.scipy.sparse import direct_solution
from tapec_runtime.rules.scipy.sparse_proxy import as_operand, original
from tapec_runtime.samples import REAL, via
from tapec_runtime.tape.access import peeked

_EXAMPLE = sparse.csr_array(np.array([[2.0, 0.5], [0.5, 3.0]]))
# A direct solution that is further than this from the solver's shows a singular matrix.
_AGREEMENT = 0.1


def _register(solver: Any) -> None:
    @composite(
        solver,
        needs_tape=True,
        samples=[via(lambda b: solver(_EXAMPLE, b, rtol=1e-12)[0], REAL(2))],
    )
    def solve(A: Any, b: Any, x0: Any = None, **options: Any) -> Any:
        if isinstance(A, linalg.LinearOperator) or options.get("shift"):
            raise NoRuleError(
                f"{name_of(solver)} has no derivative with a LinearOperator or a shift.",
                "Give it the derivative of its solution with tapec.implicit.",
            )
        A, b = as_operand(A), as_array(b)
        options = {name: original(option) for name, option in options.items()}
        x, info = solver(original(A), bare(b), peeked(x0), **options)
        exact = direct_solution(A, np.ravel(b))
        if info == 0 and np.linalg.norm(bare(exact) - x) <= _AGREEMENT * np.linalg.norm(x):
            return valued(x, exact), info
        cause = "The solver did not reach a unique solution, so its result has no derivative."
        return unfollowed(x, [exact], NoRuleError(cause)), info


for _name in ("cg", "cgs", "bicg", "bicgstab", "gmres", "lgmres", "minres", "qmr"):
    _register(getattr(linalg, _name))
