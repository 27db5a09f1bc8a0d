"""A solver with its residual, on plain values: the solution, and the inverse Jacobian there."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tapec.api.jacobians import jacobian
from tapec.solvers.routing import routing
from tapec.system.signatures import parameters_of
from tapec_runtime import nests
from tapec_runtime.detaching import detached, expected_leaves, is_number
from tapec_runtime.errors import ResultError, SolutionError
from tapec_runtime.jacobians import factorised

# A point is no solution if Newton's step from it is this large, relative to its size or to 1.
_FAR = 0.1
# With more unknowns than this, the Jacobian is looked for as a sparse matrix.
_MOST_DENSE = 100
_ONLY_THE_SOLUTION = "Return the solution alone, such as `result.x`: floats, arrays or a nest."


class Problem:
    def __init__(self, solver: Callable[..., Any], residual: Callable[..., Any]) -> None:
        self.solver, self.residual = solver, residual
        self.name = getattr(solver, "__name__", "the solver")
        self.routing = routing(solver, residual)
        self.defaults = {
            name: each.default
            for name, each in parameters_of(solver).items()
            if each.default is not each.empty
        }
        self._jacobian = jacobian(residual, self.routing.solution_at)
        #: What found the latest sparse Jacobian, by its size.
        self._large: dict[int, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Problem, (self.solver, self.residual)

    def solve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Run the solver. It gets copies, since the residual has to see the arguments unchanged."""
        return self.solver(*detached(args), **detached(kwargs))

    def residual_call(
        self, solution: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Return the residual's arguments, given the solver's."""
        given, keywords = self.routing.arguments(args, kwargs, self.defaults.__getitem__)
        return self.routing.with_solution(solution, given), keywords

    def checked(self, solution: Any) -> Any:
        """Return a solution in memory of its own, or raise if it has nothing to differentiate."""
        solution = detached(float(solution) if type(solution) is int else solution)
        leaves = list(nests.leaves(solution))
        odd = [each for each in leaves if not (is_number(each) or isinstance(each, str | None))]
        if odd or not any(map(_is_inexact, leaves)) or hasattr(solution, "success"):
            kind = type(odd[0] if odd and not hasattr(solution, "success") else solution).__name__
            raise ResultError(f"{self.name} returns a {kind}.", _ONLY_THE_SOLUTION)
        return solution

    def inverse(
        self, solution: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[np.ndarray, Any]:
        """Return the inverse of the residual's Jacobian, with rows of zeros for integer leaves.

        If the Jacobian is large and sparse, that is empty, and a list of its factors follows.
        """
        numbers = list(filter(is_number, nests.leaves(solution)))
        unknowns = _flat(list(filter(_is_inexact, numbers)))
        call = self.residual_call(solution, args, kwargs)
        values = list(
            nests.leaves(detached(self.residual(*detached(call[0]), **detached(call[1]))))
        )
        if not all(map(is_number, values)):
            raise ResultError(f"The residual of {self.name} must return numbers or arrays.")
        residual = _flat(values)
        if residual.size != unknowns.size or np.iscomplexobj(residual) != np.iscomplexobj(unknowns):
            raise SolutionError(
                f"The residual's Jacobian is not square: {self.name} returns {unknowns.size} of "
                f"{unknowns.dtype}, and the residual {residual.size} of {residual.dtype}.",
                "Give one equation for each unknown. For a minimum, the residual is the gradient.",
            )
        moves = _flat([np.full(np.size(each), _is_inexact(each)) for each in numbers])
        if np.iscomplexobj(unknowns):
            matrix = self._complex_matrix(solution, args, kwargs, values)
        elif (matrix := self._sparse_matrix(call, len(unknowns))) is None:
            matrix = _matrix(self._jacobian(*detached(call[0]), **detached(call[1])), values)
        is_dense = isinstance(matrix, np.ndarray)
        inverse: Any = self._inverted(matrix) if is_dense else self._factorised(matrix, moves)
        step = inverse @ residual if is_dense else inverse.solve(residual, False)
        distance = np.max(np.abs(step), initial=0)
        if not distance <= _FAR * np.max(np.abs(unknowns), initial=1):
            raise SolutionError(
                f"The residual is {np.max(np.abs(residual)):.3g}, not zero, at the solution that "
                f"{self.name} returned.",
                "Check that the solver converges, and that the residual states the same equations.",
            )
        if not is_dense:
            return np.zeros((0, 0)), [inverse]
        rows = np.zeros((len(moves), len(inverse)), np.result_type(inverse, float))
        rows[moves] = inverse
        return rows, None

    def _sparse_matrix(self, call: Any, count: int) -> Any:
        """Return the Jacobian of a real residual if it is large and sparse, or else None."""
        if count <= _MOST_DENSE or not importlib.util.find_spec("scipy"):
            return None
        from tapec.api.sparse.choosing import LargeJacobian

        at = self.routing.solution_at
        large = self._large.get(count) or LargeJacobian(self.residual, at, "auto", count)
        matrix = large.if_sparse(*detached(call[0]), **detached(call[1]))
        self._large = {} if matrix is None else {count: large}
        return None if matrix is None else matrix.tocsc()

    def _factorised(self, matrix: Any, moves: np.ndarray) -> Any:
        """Singularity shows in the size of one solution, once the units are taken out."""
        with np.errstate(all="ignore"):
            rows = abs(matrix).max(axis=1).toarray().ravel()
            columns = abs(matrix / rows[:, None]).max(axis=0).toarray().ravel()
            factors = factorised(matrix) if np.isfinite(matrix.data).all() else None
            trial = rows * np.random.default_rng(0).uniform(0.5, 1, len(rows))
            growth = np.abs(factors.solve(trial, False) * columns).max() if factors else np.inf
        self._require_regular(growth, matrix.data)
        return _Spread(factors, moves)

    def _require_regular(self, condition: float, entries: np.ndarray) -> None:
        if not condition * np.finfo(entries.dtype).eps < 1:
            state = "singular" if np.isfinite(entries).all() else "not finite"
            raise SolutionError(
                f"The residual's Jacobian is {state} at the solution that {self.name} returned.",
                "The solution has a derivative only where the equations determine it.",
            )

    def _complex_matrix(
        self, solution: Any, args: Sequence[Any], kwargs: dict[str, Any], values: list[Any]
    ) -> np.ndarray:
        def shifted(shift: Any, unit: complex) -> Any:
            pairs = zip(nests.leaves(solution), nests.leaves(shift), strict=True)
            moved = nests.unflatten(solution, [z if s is None else z + unit * s for z, s in pairs])
            given, keywords = self.residual_call(moved, detached(args), detached(kwargs))
            return self.residual(*given, **keywords)

        zeros = nests.map_leaves(
            lambda z: np.zeros(np.shape(z)) if _is_inexact(z) else None, solution
        )
        along, across = (
            _matrix(jacobian(shifted, backend="tape")(zeros, unit), values) for unit in (1, 1j)
        )
        if not np.allclose(across, 1j * along, 1e-5, 1e-10 * np.max(np.abs(along), initial=0)):
            raise SolutionError(
                f"The residual of {self.name} is not holomorphic in the complex solution.",
                "Solve for the real and the imaginary parts as separate unknowns.",
            )
        return along

    def _inverted(self, matrix: np.ndarray) -> np.ndarray:
        if not matrix.size:
            return matrix
        with np.errstate(all="ignore"):
            # The units of the equations and of the unknowns have no bearing on singularity.
            rows = np.abs(matrix).max(axis=1, keepdims=True)
            columns = np.abs(matrix / rows).max(axis=0, keepdims=True)
            scaled = matrix / rows / columns
            try:
                inverse = np.linalg.inv(scaled)
            except np.linalg.LinAlgError:
                inverse = scaled * np.nan
            condition = np.abs(scaled).sum(axis=0).max() * np.abs(inverse).sum(axis=0).max()
        self._require_regular(condition, matrix)
        return inverse / columns.T / rows.T  # type: ignore[no-any-return]


class _Spread:
    """Solves for the unknowns, and puts zeros among them for the integer leaves."""

    def __init__(self, factors: Any, moves: np.ndarray) -> None:
        self._factors, self._moves = factors, moves

    def solve(self, b: np.ndarray, transposed: bool) -> Any:
        if transposed:
            return self._factors.solve(b[self._moves], True)
        found = np.zeros(len(self._moves))
        found[self._moves] = self._factors.solve(b, False)
        return found


def solve_and_invert(
    problem: Problem, forms: Sequence[Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Any, ...]:
    """For compiled code: return the solution's leaves, and then what `Problem.inverse` does.

    `forms` has the dtype and rank that the code expects of each leaf, with None for any.
    """
    solution = problem.checked(problem.solve(args, kwargs))
    inverse = problem.inverse(solution, args, kwargs)
    if list(forms) == [(None, None)] and isinstance(solution, list | tuple):
        is_regular = all(map(is_number, solution)) and len(set(map(np.shape, solution))) == 1
        solution = np.array(solution) if is_regular else solution
    return (*expected_leaves(solution, forms, problem.name), *inverse)


def _is_inexact(leaf: Any) -> bool:
    return is_number(leaf) and np.result_type(leaf).kind in "fc"


def _flat(leaves: list[Any]) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in leaves] or [np.zeros(0)])


def _matrix(blocks: Any, values: list[Any]) -> np.ndarray:
    """Join what `jacobian` gives for a function whose result has these leaves."""
    found = [np.asarray(detached(block)) for block in nests.leaves(blocks) if block is not None]
    width = len(found) // len(values)
    return np.block(
        [
            [
                block.reshape(np.size(value), np.prod(block.shape[np.ndim(value) :], dtype=int))
                for block in found[row * width : (row + 1) * width]
            ]
            for row, value in enumerate(values)
        ]
    )
