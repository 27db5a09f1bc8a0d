"""Root finders: SciPy's own root, with the derivatives that the implicit function theorem gives.

The function is called more often than by SciPy alone, and `repeats` hides the further calls.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite, name_of
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.proxies import valued
from tapec_runtime.rules.scipy.probes import bare, change_in, depth, jacobian, unfollowed
from tapec_runtime.samples import POSITIVE, via
from tapec_runtime.tape.access import peeked
from tapec_runtime.tape.decisions import listening
from tapec_runtime.tape.repeats import Repeats

Function = Callable[..., Any]
# A point counts as a root if Newton's step from it is within these, relative and absolute.
_RELATIVE, _ABSOLUTE = 1e-3, 1e-7
# What a solver reports of the Jacobian depends on the parameters too, which is not followed.
_BY_PRODUCTS = ("fjac", "r", "qtf", "cov_x")


def followed(residual: Function, root: Any) -> Any:
    """Return a root of `residual`, as a function of the recorded values that `residual` reads."""
    shape, x = np.shape(root), np.ravel(root)

    def flat(y: Any) -> Any:
        return np.ravel(as_array(residual(np.reshape(np.copy(y), shape) if shape else y[0])))

    left = flat(x)
    inverse = _inverse_jacobian(flat, x, bare(left))
    if inverse is None:
        cause = "The solver did not end at a simple real root, so its result has no derivative."
        return unfollowed(np.asarray(root)[()], [left], NoRuleError(cause))
    # Each pass leaves the value as it is, and makes one more order of derivative right.
    for order in range(depth()):
        x = x - inverse @ change_in(flat(x) if order else left)
    return valued(root, x)


def _inverse_jacobian(function: Function, x: np.ndarray, left: np.ndarray) -> np.ndarray | None:
    if left.shape != x.shape or np.iscomplexobj(x) or np.iscomplexobj(left):
        return None
    try:
        inverse = np.linalg.inv(jacobian(function, x))
    except np.linalg.LinAlgError:
        return None
    is_root = np.max(np.abs(inverse @ left)) <= _RELATIVE * np.max(np.abs(x)) + _ABSOLUTE
    return inverse if is_root else None


def _hide_by_products(report: dict[str, Any], root: Any) -> None:
    for name in _BY_PRODUCTS:
        if report.get(name) is not None:
            refusal = NoRuleError(f"A root finder's `{name}` has no derivative.")
            report[name] = unfollowed(report[name], [root], refusal)


def _on_plain_values(function: Function, extra: tuple[Any, ...]) -> Function:
    return lambda x: bare(function(x, *extra))[()]


def _register(solver: Function, sampled: Function) -> None:
    signature = inspect.signature(solver)
    first = next(iter(signature.parameters))

    @composite(solver, needs_tape=True, samples=[via(sampled, POSITIVE())])
    def solve(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        slopes = [given.get(name) for name in ("jac", "fprime", "fprime2")]
        if given.get("callback") or any(each and not callable(each) for each in slopes):
            raise NoRuleError(
                f"{name_of(solver)} has no derivative with a callback, or with a function that "
                "also returns its own derivative."
            )
        extra = given.pop("args", ())
        # Two solvers unpack any sequence. To the others, all but a tuple is one argument.
        unpacks = solver is optimize.newton or solver is optimize.fixed_point
        extra = tuple(extra) if unpacks or isinstance(extra, tuple) else (extra,)
        options = {
            name: _on_plain_values(value, extra) if callable(value) else peeked(value)
            for name, value in given.items()
        }
        repeats = Repeats(given[first], extra)
        with listening(None):
            found = solver(**options)

        def residual(x: Any) -> Any:
            value = given[first](x, *extra)
            return as_array(value) - x if solver is optimize.fixed_point else value

        with repeats.hidden():
            return _with_root(found, lambda root: followed(residual, root))


def _with_root(found: Any, follow: Function) -> Any:
    """Return a solver's result, of any of their forms, with `follow` applied to each root in it."""
    if isinstance(found, optimize.RootResults):
        found.root = follow(found.root)
    elif isinstance(found, optimize.OptimizeResult):
        found.x = follow(found.x)
        _hide_by_products(found, found.x)
    elif isinstance(found, tuple):
        root, report, *rest = follow(found[0]), *found[1:]
        if isinstance(report, optimize.RootResults):
            report.root = root
        elif isinstance(report, dict):
            _hide_by_products(report, root)
        return getattr(type(found), "_make", tuple)([root, report, *rest])
    else:
        return follow(found)
    return found


def _cubic(x: Any, k: Any) -> Any:
    return x**3 + k * x - 2


def _bracketed(solver: Function) -> Function:
    return lambda k: solver(_cubic, 0.0, 2.0, args=(k,), xtol=1e-14)


for _name in ("brentq", "brenth", "bisect", "ridder", "toms748"):
    _register(getattr(optimize, _name), _bracketed(getattr(optimize, _name)))
_register(optimize.newton, lambda k: optimize.newton(_cubic, 1.0, args=(k,), tol=1e-12))
_register(optimize.fsolve, lambda k: optimize.fsolve(_cubic, [1.0, 0.9], (k,), xtol=1e-12))
_register(optimize.root, lambda k: optimize.root(_cubic, [1.0, 0.9], (k,), tol=1e-12).x)
_register(optimize.root_scalar, lambda k: optimize.root_scalar(_cubic, (k,), bracket=(0, 2)).root)
_register(
    optimize.fixed_point,
    lambda k: optimize.fixed_point(lambda x, k: np.cos(x) / (1 + k), 0.5, (k,), xtol=1e-12),
)
