"""`tf.keras.layers`: layers that make their variables when they first see an input."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tapec.tf import nn, random
from tapec.tf.arrays import cast, zeros
from tapec.tf.namespaces import refusing
from tapec.tf.tensors import Variable, flag
from tapec_runtime.errors import OptionError
from tapec_runtime.tape.variables import Module

__getattr__ = refusing(__name__)

_ACTIVATIONS = (
    "elu",
    "leaky_relu",
    "log_softmax",
    "relu",
    "sigmoid",
    "softmax",
    "softplus",
    "tanh",
)


class _Layer(Module):
    """Keras gives its variables as lists, in the order of their creation."""

    _trainable = True

    @property
    def trainable(self) -> bool:
        """Whether the variables count as trainable. Setting it also sets the layers within."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        value = flag(value, "trainable")
        for layer in (self, *self.submodules):
            if isinstance(layer, _Layer):
                layer._trainable = value

    @property
    def variables(self) -> list[Any]:  # type: ignore[override]
        return sorted(super().variables, key=lambda variable: variable._serial_number)

    @property
    def trainable_variables(self) -> list[Any]:  # type: ignore[override]
        layers = [each for each in (self, *self.submodules) if isinstance(each, _Layer)]
        frozen = {id(v) for layer in layers if not layer.trainable for v in layer.variables}
        return [each for each in super().trainable_variables if id(each) not in frozen]

    weights, trainable_weights = variables, trainable_variables


class Dense(_Layer):
    kernel: Variable

    def __init__(
        self,
        units: int,
        activation: str | Callable[[Any], Any] | None = None,
        use_bias: bool = True,
        *,
        trainable: bool = True,
        dtype: Any = np.float32,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        if isinstance(activation, str) and activation not in (*_ACTIVATIONS, "linear"):
            raise OptionError(f"The activation must be one of {_ACTIVATIONS}, not {activation!r}.")
        self.activation = vars(nn).get(activation) if isinstance(activation, str) else activation
        self.units, self.use_bias, self.dtype = units, use_bias, dtype
        self.bias: Variable | None = None
        self.built, self.trainable = False, trainable

    def build(self, input_shape: Any) -> None:
        limit = (6 / (input_shape[-1] + self.units)) ** 0.5
        self.kernel = Variable(
            random.uniform((input_shape[-1], self.units), -limit, limit, self.dtype)
        )
        self.kernel.name = "kernel"
        if self.use_bias:
            self.bias = Variable(zeros(self.units, self.dtype))
            self.bias.name = "bias"
        self.built = True

    def __call__(self, inputs: Any, training: bool | None = None) -> Any:
        inputs = cast(inputs, self.dtype)
        if not self.built:
            self.build(inputs.shape)
        outputs = inputs @ self.kernel
        if self.bias is not None:
            outputs = outputs + self.bias
        return outputs if self.activation is None else self.activation(outputs)


class Sequential(_Layer):
    def __init__(
        self, layers: Iterable[Any] | None = None, trainable: bool = True, name: str | None = None
    ) -> None:
        super().__init__(name)
        self.layers = list(layers or ())
        self._trainable = flag(trainable, "trainable")

    def add(self, layer: Any, rebuild: bool = True) -> None:
        self.layers.append(layer)

    def __call__(self, inputs: Any, training: bool | None = None) -> Any:
        for layer in self.layers:
            inputs = layer(inputs)
        return inputs
