"""`grad` and `value_and_grad`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec.api.arguments import Wrt
from tapec.api.derivative import Derivative, transform
from tapec.system.signatures import Slot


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
    """Return a function that gives the gradient of `f`.

    It works as `grad(f)`, `@grad` and `@grad(wrt=...)`, on functions, methods, partials and
    callable objects.

    Parameters
    ----------
    f : callable
        Returns a real scalar, or an array of size one.
    wrt : int, str or tuple of them
        The arguments to differentiate in, by position or by name. A tuple gives a tuple of
        gradients. On a method, positions count from the argument after `self`.
    has_aux : bool
        Whether `f` returns `(value, aux)`. Then `aux` is passed along, undifferentiated.
    backend : {"auto", "numpy", "native", "tape", "replay"}
        How the derivative runs. "auto" compiles what it can, and runs the rest on the tape.

    Returns
    -------
    callable
        Takes the arguments of `f`, and gives `gradient` or `(gradient, aux)`. The gradient has the
        containers, shapes and dtypes of its argument.

    Examples
    --------
    >>> import numpy as np
    >>> import tapec
    >>> def loss(w, x):
    ...     return np.sum((w * x) ** 2)
    >>> print(tapec.grad(loss)(3.0, np.array([1.0, 2.0])))
    30.0
    >>> print(tapec.grad(loss, wrt="x")(3.0, np.array([1.0, 2.0])))
    [18. 36.]
    """
    return transform(Gradient, f, wrt, has_aux, backend)


def value_and_grad(
    f: Any = None, wrt: Wrt = 0, *, has_aux: bool = False, backend: str = "auto"
) -> Any:
    """Return a function that gives both the value of `f` and its gradient, from one run.

    Parameters
    ----------
    f, wrt, has_aux, backend
        As for `grad`.

    Returns
    -------
    callable
        Gives `(value, gradient)`, or `((value, aux), gradient)`.

    Examples
    --------
    >>> import tapec
    >>> print(*tapec.value_and_grad(lambda x: x**3)(2.0))
    8.0 12.0
    """
    return transform(ValueAndGradient, f, wrt, has_aux, backend)
