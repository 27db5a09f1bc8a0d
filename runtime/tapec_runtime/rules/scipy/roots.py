"""Root finders: SciPy's own root, with the derivatives that the implicit function theorem gives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from tapec_runtime import faults, kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.introspection import signature_of
from tapec_runtime.registry import composite, name_of
from tapec_runtime.rules.solving.reports import amended
from tapec_runtime.rules.solving.solves import Solve
from tapec_runtime.rules.solving.zeros import followed_zero
from tapec_runtime.samples import POSITIVE, via

Function = Callable[..., Any]

_BRACKETING = ("brentq", "brenth", "bisect", "ridder")
_SLOPES = ("jac", "fprime", "fprime2")
# What a solver reports of the Jacobian depends on the parameters too, which is not followed.
_BY_PRODUCTS = ("fjac", "r", "qtf", "cov_x")
# The methods of `root` that hand the function a vector, whatever the shape of the start.
_FLATTENING = ("hybr", "lm")


def _example(name: str, given: dict[str, Any]) -> Any:
    """Return a value of the type that a solver gives its function, and returns."""
    if name in _BRACKETING:
        return 0.0
    if name in ("toms748", "root_scalar"):
        return np.float64(0.0)
    start = kernels.array(given["x0"])
    if name == "fsolve" or (name == "root" and given.get("method", "hybr") in _FLATTENING):
        return np.ravel(kernels.cast(start, np.float64))
    start = start + np.float64(0.0)
    return start if np.ndim(start) else np.sum(start)


def _by_scipy(solver: Function, like: Any, /, **given: Any) -> tuple[Any, Any, int]:
    """Return what a solver does, the root in that, and the fault if it has not converged."""
    found = solver(**given)
    report = found[1] if type(found) is tuple else found
    if isinstance(report, optimize.RootResults):
        root, has_converged = report.root, report.converged
    elif isinstance(found, optimize.OptimizeResult):
        root, has_converged = found.x, True  # It may fail to improve on a root that is exact.
    else:
        root, has_converged = found[0] if isinstance(found, tuple) else found, True
    if type(like) is not float and np.ndim(like) == np.ndim(root):
        root = np.asarray(root, np.result_type(like, root))[()]
    return found, root, 0 if has_converged else faults.NO_ROOT


def _item(found: Any, key: Any) -> Any:
    return found[key]


def _reported(solve: Any, name: str, given: dict[str, Any], found: Any, root: Any) -> Any:
    """Return a solver's result, in whichever form it has, with the root in each of its places."""
    if name in ("root", "root_scalar"):
        return amended(solve, found, {"x" if name == "root" else "root": root}, _BY_PRODUCTS, root)
    if not given.get("full_output"):
        return root
    if name == "newton" and np.ndim(root):
        solve.needs_tape("newton with full_output for an array")
        if hasattr(found, "_replace"):
            return found._replace(root=root)
    report = solve.on_values(None, _item, found, 1)
    if name != "fsolve":
        return root, amended(solve, report, {"root": root})
    report = amended(solve, report, {}, _BY_PRODUCTS, root)
    return root, report, solve.on_values(0, _item, found, 2), solve.on_values("", _item, found, 3)


def _register(solver: Function, sampled: Function) -> None:
    signature, name, title = signature_of(solver), solver.__name__, name_of(solver)
    names = tuple(signature.parameters)

    def find(*args: Any, **kwargs: Any) -> Any:
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        if given.get("callback") is not None:
            raise NoRuleError(f"{title} has no derivative with a callback.")
        function, extra = given[names[0]], given.pop("args", ())
        # Two solvers unpack any sequence. To the others, all but a tuple is one argument.
        unpacks = name in ("newton", "fixed_point")
        extra = tuple(extra) if unpacks or isinstance(extra, tuple) else (extra,)
        solve, x = Solve(function, extra), _example(name, given)
        has_slopes = False
        for slope in _SLOPES:
            if callable(given.get(slope)):
                given[slope] = solve.callback(_applied(given[slope], extra), x, moving=0, aids=True)
            elif given.get(slope):
                has_slopes = True
        given[names[0]] = solve.callback(_applied(function, extra), x, moving=0)
        found, root, fault = solve.on_values((None, x, 0), _by_scipy, solver, x, **given)

        def residual(x: Any) -> Any:
            value = function(x, *extra)[0] if has_slopes else function(x, *extra)
            return kernels.array(value) - x if name == "fixed_point" else value

        def follow() -> Any:
            return followed_zero(solve, residual, root, fault or solve.fault())

        solve.mention(residual, root)
        return _reported(solve, name, given, found, solve.hidden(follow) if solve.order else root)

    vars(find)["__signature__"] = signature
    composite(solver, solves=True, samples=[via(sampled, POSITIVE())])(find)


def _applied(function: Function, extra: tuple[Any, ...]) -> Function:
    return lambda x: function(x, *extra)


def _cubic(x: Any, k: Any) -> Any:
    return x**3 + k * x - 2


def _bracketed(solver: Function) -> Function:
    return lambda k: solver(_cubic, 0.0, 2.0, args=(k,), xtol=1e-14)


for _name in (*_BRACKETING, "toms748"):
    _register(getattr(optimize, _name), _bracketed(getattr(optimize, _name)))
_register(optimize.newton, lambda k: optimize.newton(_cubic, 1.0, args=(k,), tol=1e-12))
_register(optimize.fsolve, lambda k: optimize.fsolve(_cubic, [1.0, 0.9], (k,), xtol=1e-12))
_register(optimize.root, lambda k: optimize.root(_cubic, [1.0, 0.9], (k,), tol=1e-12).x)
_register(optimize.root_scalar, lambda k: optimize.root_scalar(_cubic, (k,), bracket=(0, 2)).root)
_register(
    optimize.fixed_point,
    lambda k: optimize.fixed_point(lambda x, k: np.cos(x) / (1 + k), 0.5, (k,), xtol=1e-12),
)
