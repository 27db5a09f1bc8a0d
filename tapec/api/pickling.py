"""Pickles a derivative as its primal and its options. It is compiled again where it is loaded.

Stored pickles name `restore` and `restore_by_name`, so what they take never changes.
"""

from __future__ import annotations

import sys
from typing import Any

from tapec.api.derivative import Derivative
from tapec.api.directional import HessianVectorProduct, JacobianVectorProduct
from tapec.api.gradients import Gradient, ValueAndGradient
from tapec.api.jacobians import Hessian, Jacobian, hessian, jacobian
from tapec.api.programs import Jitted, Mapped
from tapec.api.pullbacks import VectorJacobianProduct
from tapec.artifacts.addresses import resolved
from tapec.frontend.pickled_source import Sources

_KINDS: tuple[type[Derivative], ...] = (
    *(Gradient, ValueAndGradient, VectorJacobianProduct, JacobianVectorProduct),
    *(HessianVectorProduct, Jacobian, Hessian, Jitted, Mapped),
)
_TRANSFORMS = {kind._name: kind for kind in _KINDS}


def reduce_derivative(derivative: Derivative) -> tuple[Any, ...]:
    primal = derivative.primal
    options: tuple[Any, ...]
    options = (derivative._name, derivative._wrt, derivative._has_aux, derivative._backend)
    options += derivative._options
    module, name = getattr(primal, "__module__", None), getattr(primal, "__qualname__", "")
    # A decorator has taken the primal's name, so pickle cannot find it there.
    by_name = _is_behind_its_name(primal, module, name) and not (
        module == "__main__" and _is_cloudpickle()
    )
    if by_name:
        return restore_by_name, (module, name, *options)
    return restore, (Sources(primal), primal, *options)


def restore(sources: None, primal: Any, transform: str, *options: Any) -> Any:
    """The options are `wrt`, `has_aux` and `backend`, and then any of the transform's own."""
    if transform.startswith("sparse "):  # Their classes import SciPy.
        wrt, has_aux, backend = options
        make = hessian if transform.endswith("hessian") else jacobian
        return make(primal, wrt, has_aux=has_aux, backend=backend, sparse=True)
    return _TRANSFORMS[transform](primal, *options)


def restore_by_name(module: str, name: str, *options: Any) -> Any:
    found = resolved(module, *name.split("."))
    while isinstance(found, Derivative):
        found = found.primal
    return restore(None, found, *options)


def _is_behind_its_name(primal: Any, module: str | None, name: str) -> bool:
    found: Any = sys.modules.get(module or "")
    for part in name.split("."):
        found = getattr(found, part, None)
    if not isinstance(found, Derivative):
        return False
    while isinstance(found, Derivative):
        found = found.primal
    return found is primal


def _is_cloudpickle() -> bool:
    """Tell whether the pickler can send a function by value, which `__reduce__` is not told."""
    frame = sys._getframe(3)
    return "cloudpickle" in str(frame.f_globals.get("__name__"))
