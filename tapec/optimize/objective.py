"""The function that is minimised, and its derivatives, as functions of a vector."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tapec.api.directional import hvp
from tapec.api.directions import outline
from tapec.api.gradients import value_and_grad
from tapec.optimize.packing import Packing
from tapec_runtime.errors import OptionError, ResultError

_WITHOUT_DERIVATIVES = {"nelder-mead", "powell", "cobyla", "cobyqa"}
_WITH_PRODUCTS = {"newton-cg", "trust-ncg", "trust-krylov", "trust-constr"}
_WITH_HESSIAN = {"dogleg", "trust-exact"}
_WITH_SPARSE_HESSIAN = {"newton-cg", "trust-constr"}
#: These estimate second derivatives if they are given none.
_SELF_SUFFICIENT = {"newton-cg", "trust-constr"}
_DIFFERENCES = ("2-point", "3-point")


def checked_jac(jac: Any) -> Any:
    """Return True, a function or a kind of differences, or None if tapec is to differentiate."""
    if callable(jac) or (isinstance(jac, str) and jac in _DIFFERENCES):
        return jac
    if jac is None or isinstance(jac, bool | np.bool_):
        return True if jac else None
    if _is_complex_step(jac):
        return None
    raise OptionError(
        f"`jac` must be True, a function, '2-point', '3-point' or 'cs', not {jac!r:.60}.",
        "Leave it out: tapec finds the gradient.",
    )


def _is_complex_step(scheme: Any) -> bool:
    """Tell the scheme that is exact up to rounding, for which tapec's derivative stands in."""
    return isinstance(scheme, str) and scheme == "cs"


class Objective:
    def __init__(
        self, f: Callable[..., Any], args: tuple, packing: Packing, jac: Any, backend: str
    ) -> None:
        self.packing, self.evaluations = packing, 0
        self._f, self._args, self._jac, self._backend = f, args, jac, backend
        self._derivatives = self._derivatives_of(f)
        self._latest: tuple[np.ndarray, float, np.ndarray | None] = np.empty(0), math.nan, None

    def functions_for(
        self, method: str | None, hess: Any, hessp: Any, start: np.ndarray
    ) -> dict[str, Any]:
        """Return SciPy's `fun`, `jac`, `hess` and `hessp`. The user's own come before tapec's."""
        functions: dict[str, Any] = {"fun": self._value_and_gradient, "jac": True}
        if callable(self._jac):
            functions = {"fun": self._value, "jac": self._users_gradient}
        elif self._jac in _DIFFERENCES:
            functions = {"fun": self._value, "jac": self._jac}
        elif method in _WITHOUT_DERIVATIVES:
            functions = {"fun": self._value}
        return functions | self._second_derivatives(method, hess, hessp, start)

    def _second_derivatives(
        self, method: str | None, hess: Any, hessp: Any, start: np.ndarray
    ) -> dict[str, Any]:
        packing, args = self.packing, self._args

        def users_hessian(vector: np.ndarray) -> Any:
            return packing.matrix(hess(packing.unpack(vector), *args), "`hess`")

        def users_product(vector: np.ndarray, direction: np.ndarray) -> np.ndarray:
            tangent = packing.unpack(direction, settings=False)
            return packing.pack(hessp(packing.unpack(vector), tangent, *args), "`hessp`")

        if _is_complex_step(hess):
            if self._jac is True:
                raise OptionError("hess='cs' cannot go with jac=True.", "Use hess='3-point'.")
        elif hess is not None or hessp is not None:
            return {
                "hess": users_hessian if callable(hess) else hess,
                "hessp": users_product if callable(hessp) else hessp,
            }
        elif self._jac is True or (self._jac is not None and method in _SELF_SUFFICIENT):
            return {}  # The function may be one that tapec cannot differentiate.
        if packing.is_large and method in _WITH_SPARSE_HESSIAN | _WITH_HESSIAN:
            from tapec.api.sparse.choosing import hessian_if_sparse

            if sparse := hessian_if_sparse(self._f, self._backend, packing.unpack(start), *args):

                def hessian(vector: np.ndarray) -> Any:
                    matrix = sparse(packing.unpack(vector), *args).astype(float, copy=False)
                    return matrix.toarray() if method in _WITH_HESSIAN else matrix

                return {"hess": hessian}
        if method in _WITH_PRODUCTS:
            return {"hessp": self._product}
        return {"hess": self._hessian} if method in _WITH_HESSIAN else {}

    def state_at(self, vector: np.ndarray) -> tuple[float, np.ndarray | None]:
        """Return the value and, if it is at hand, the gradient."""
        if not np.array_equal(vector, self._latest[0]):
            self._value(vector)
        return self._latest[1:]

    def _value(self, vector: np.ndarray) -> float:
        result = self._f(self.packing.unpack(vector), *self._args)
        value = _number(_pair(result)[0] if self._jac is True else result)
        self._latest, self.evaluations = (vector.copy(), value, None), self.evaluations + 1
        return value

    def _users_gradient(self, vector: np.ndarray) -> np.ndarray:
        return self.packing.pack(self._jac(self.packing.unpack(vector), *self._args), "`jac`")

    def _value_and_gradient(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        result, nest = _pair(self._derivative("value_and_grad", vector))
        value, gradient = _number(result), self.packing.pack(nest, "The gradient")
        self._latest, self.evaluations = (vector.copy(), value, gradient), self.evaluations + 1
        return value, gradient

    def _product(self, vector: np.ndarray, direction: np.ndarray) -> np.ndarray:
        tangent = self.packing.unpack(direction, settings=False)
        return self.packing.pack(self._derivative("hvp", vector, tangent=tangent))

    def _hessian(self, vector: np.ndarray) -> np.ndarray:
        return np.array([self._product(vector, column) for column in np.eye(len(vector))])

    def _derivatives_of(self, f: Callable[..., Any]) -> dict[str, Any]:
        if self._jac is True:
            return {"value_and_grad": f}
        return {
            "value_and_grad": value_and_grad(f, backend=self._backend),
            "hvp": hvp(f, backend=self._backend),
        }

    def _derivative(self, name: str, vector: np.ndarray, **tangent: Any) -> Any:
        try:
            return self._derivatives[name](self.packing.unpack(vector), *self._args, **tangent)
        except ResultError:
            if self._jac is True:
                raise
        # SciPy also takes a number that is alone in a list.
        f = self._f
        _number(f(self.packing.unpack(vector), *self._args))
        self._derivatives = self._derivatives_of(lambda *args: np.sum(np.array(f(*args))))
        return self._derivatives[name](self.packing.unpack(vector), *self._args, **tangent)


def _pair(result: Any) -> Any:
    if not (isinstance(result, tuple | list) or np.ndim(result)) or len(result) != 2:
        raise ResultError(
            f"With jac=True the function must return (value, gradient), not {result!r:.60}.",
            "Leave `jac` out: tapec finds the gradient.",
        )
    return result


def _number(value: Any) -> float:
    if isinstance(value, float):
        return float(value)
    try:
        array = np.asarray(value)
        if not np.iscomplexobj(array):
            return float(array.item())
    except (TypeError, ValueError):
        pass
    raise ResultError(
        f"The function must return one real number, but it returns {outline(value)}.",
        "Add up the terms, with np.sum for example.",
    )
