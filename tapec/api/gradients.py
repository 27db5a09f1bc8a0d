"""`grad` and `value_and_grad`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tapec.api.arguments import Wrt
from tapec.api.derivative import Derivative, transform
from tapec.system.signatures import Slot

if TYPE_CHECKING:
    pass


class Gradient(Derivative):
    _name = "grad"
    _layers = ("grad",)
    _is_transparent = True
    _with_value = False

    @property
    def _position(self) -> int | None:
        return 1 if self._with_value else super()._position

    def _on_tape(self, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]) -> Any:
        recording = self._record(args, kwargs, slots, delayed=False)
        seed: Any = 1.0
        if not isinstance(recording.value, float):
            from tapec_runtime import kernels
            from tapec_runtime.tape.graph import plain

            kernels.single_real(value := plain(recording.value))
            seed = np.ones(np.shape(value))[()]
        gradients = recording.pullback(seed)
        found = gradients if isinstance(self._wrt, tuple) else gradients[0]
        if self._with_value:
            return ((recording.value, recording.aux) if self._has_aux else recording.value), found
        return (found, recording.aux) if self._has_aux else found


class ValueAndGradient(Gradient):
    _name = "value_and_grad"
    _layers = ("value_and_grad",)
    _with_value = True


def grad(f: Any = None, wrt: Wrt = 0, *, has_aux: bool = False, backend: str = "auto") -> Any:
    """Return a function that gives the gradient of `f`, which must return a real scalar.

    An array of size one, such as one of shape (1,) or (1, 1), counts as a scalar.

    Works as `grad(f)`, `@grad` and `@grad(wrt=...)`. `wrt` is a position, a parameter name, or a
    tuple of them, which gives a tuple of gradients. With `has_aux`, `f` returns `(value, aux)` and
    the result is `(gradient, aux)`. `backend` is "auto", "numpy", "native", "tape" or
    "replay".
    """
    return transform(Gradient, f, wrt, has_aux, backend)


def value_and_grad(
    f: Any = None, wrt: Wrt = 0, *, has_aux: bool = False, backend: str = "auto"
) -> Any:
    """Like `grad`, but the function gives `(value, gradient)`, or `((value, aux), gradient)`."""
    return transform(ValueAndGradient, f, wrt, has_aux, backend)
