"""The public API and the compiler."""

import importlib
from typing import TYPE_CHECKING, Any

from tapec.api.directional import hvp, jvp
from tapec.api.gradients import grad, value_and_grad
from tapec.api.jacobians import hessian, jacobian
from tapec.api.programs import jit, vmap
from tapec.api.pullbacks import vjp
from tapec.frontend.markers import checkpoint
from tapec.system import stored_names
from tapec.system.threads import set_num_threads
from tapec_runtime import __version__
from tapec_runtime.errors import (
    ArgumentError,
    CheckpointError,
    CompileError,
    EscapeError,
    ExportError,
    GradientCheckError,
    NestError,
    NonFiniteError,
    NoRuleError,
    OptionError,
    PerformanceWarning,
    ResultError,
    RuleError,
    SolutionError,
    TapecError,
)

if TYPE_CHECKING:
    from tapec import dask, rules, tf
    from tapec.api.functions import function
    from tapec.checking import check_grad
    from tapec.optimize import minimize
    from tapec.optimize.fitting import least_squares
    from tapec.solvers.decorator import implicit
    from tapec_runtime.nans import debug_nans
    from tapec_runtime.tape.custom import custom_gradient, stop_gradient
    from tapec_runtime.tape.gradient_tape import GradientTape, UnconnectedGradients
    from tapec_runtime.tape.tensor import Tensor, constant
    from tapec_runtime.tape.variables import Module, Variable

stored_names.install()

# Names that are imported when first used, by their module, to keep `import tapec` quick.
_LAZY = {
    "GradientTape": "tapec_runtime.tape.gradient_tape",
    "Module": "tapec_runtime.tape.variables",
    "Tensor": "tapec_runtime.tape.tensor",
    "UnconnectedGradients": "tapec_runtime.tape.gradient_tape",
    "Variable": "tapec_runtime.tape.variables",
    "check_grad": "tapec.checking",
    "constant": "tapec_runtime.tape.tensor",
    "custom_gradient": "tapec_runtime.tape.custom",
    "dask": "tapec.dask",
    "debug_nans": "tapec_runtime.nans",
    "function": "tapec.api.functions",
    "implicit": "tapec.solvers.decorator",
    "least_squares": "tapec.optimize.fitting",
    "minimize": "tapec.optimize",
    "rules": "tapec.rules",
    "stop_gradient": "tapec_runtime.tape.custom",
    "tf": "tapec.tf",
}

__all__ = [
    "ArgumentError",
    "CheckpointError",
    "CompileError",
    "EscapeError",
    "ExportError",
    "GradientCheckError",
    "GradientTape",
    "Module",
    "NestError",
    "NoRuleError",
    "NonFiniteError",
    "OptionError",
    "PerformanceWarning",
    "ResultError",
    "RuleError",
    "SolutionError",
    "TapecError",
    "Tensor",
    "UnconnectedGradients",
    "Variable",
    "__version__",
    "check_grad",
    "checkpoint",
    "constant",
    "custom_gradient",
    "dask",
    "debug_nans",
    "function",
    "grad",
    "hessian",
    "hvp",
    "implicit",
    "jacobian",
    "jit",
    "jvp",
    "least_squares",
    "minimize",
    "rules",
    "set_num_threads",
    "stop_gradient",
    "tf",
    "value_and_grad",
    "vjp",
    "vmap",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'tapec' has no attribute {name!r}")
    module = importlib.import_module(_LAZY[name])
    globals()[name] = module if module.__name__ == f"tapec.{name}" else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
