"""TensorFlow's ways to define, register and recompute a gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from tapec.tf.tensors import Tensor, convert_to_tensor
from tapec_runtime import nests
from tapec_runtime.errors import NoRuleError, OptionError
from tapec_runtime.tape import custom
from tapec_runtime.tape.gradient_tape import GradientTape
from tapec_runtime.tape.graph import Value

Function = Callable[..., Any]

#: The operations that have no rule, each with the gradient that the user registered for it.
_registered: dict[str, Function | None] = {"AdjustContrastv2": None, "AdjustSaturation": None}


def stop_gradient(input: Any, name: Any = None) -> Any:
    return custom.stop_gradient(convert_to_tensor(input))


def custom_gradient(f: Function | None = None) -> Function:
    if f is None:
        return custom_gradient
    with_gradient = custom.custom_gradient(f)

    @functools.wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        return with_gradient(*nests.map_leaves(_tensor_if_numeric, args), **kwargs)

    return call


def _tensor_if_numeric(leaf: Any) -> Any:
    is_plain = isinstance(leaf, (float, complex, np.ndarray)) and not isinstance(leaf, Value)
    return convert_to_tensor(leaf) if is_plain else leaf


def recompute_grad(f: Function) -> Function:

    @custom_gradient
    @functools.wraps(f)
    def recomputed(*args: Any, **kwargs: Any) -> tuple[Any, Function]:
        def gradient(*upstream: Any, variables: Sequence[Any] = ()) -> Any:
            leaves = list(nests.leaves(args))
            tensors = [leaf for leaf in leaves if isinstance(leaf, Value)]
            with GradientTape() as tape:
                tape.watch([tensors, variables])
                value = f(*args, **kwargs)
            weights = upstream if isinstance(value, (list, tuple)) else upstream[0]
            found, for_variables = tape.gradient(value, [tensors, list(variables)], weights)
            for_args = [found.pop(0) if isinstance(leaf, Value) else None for leaf in leaves]
            return (for_args, for_variables) if variables else for_args

        return f(*args, **kwargs), gradient

    return recomputed


class RegisterGradient:
    def __init__(self, op_type: str) -> None:
        self._name = op_type

    def __call__(self, f: Function) -> Function:
        if self._name not in _registered:
            raise OptionError(
                f"Only {' and '.join(_registered)} take a registered gradient, not {self._name!r}.",
                "Use tf.custom_gradient, or give the function a rule with tapec.rules.",
            )
        _registered[self._name] = f
        return f


def without_rule(name: str, compute: Function, *inputs: Any) -> Any:
    """Return `compute` of the inputs' values, as the operation `name`, which has no gradient."""
    error = NoRuleError(
        f"The operation {name} has no gradient.",
        f"Wrap its input in tf.stop_gradient, or give it one with @tf.RegisterGradient({name!r}).",
    )

    @custom.custom_gradient
    def operation(*tensors: Any) -> tuple[Any, Function]:
        result = Tensor(compute(*[each.numpy() for each in tensors]), tensors[0].dtype)

        def gradient(upstream: Any) -> Any:
            registered = _registered[name]
            if registered is None:
                raise error
            return registered(
                SimpleNamespace(type=name, inputs=tensors, outputs=[result]), upstream
            )

        return result, gradient

    return operation(*map(convert_to_tensor, inputs))
