"""`jacobian` and `hessian`: the derivative of every element of a result in every input element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tapec.api.arguments import Wrt
from tapec.api.derivative import Derivative, transform
from tapec.system.signatures import Slot


class Jacobian(Derivative):
    _name = "jacobian"
    _layers = ("jacobian",)
    _is_transparent = True

    def _on_tape(self, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]) -> Any:
        from tapec.api import sweeps

        recording = self._record(args, kwargs, slots, delayed=False, is_forward=True)
        found = sweeps.jacobian(recording, isinstance(self._wrt, tuple))
        return (found, recording.aux) if self._has_aux else found


class Hessian(Derivative):
    _name = "hessian"
    _layers = ("grad", "jacobian")
    _is_transparent = True

    def _on_tape(self, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]) -> Any:
        from tapec.api import sweeps

        recording, self._paths = sweeps.recorded_gradient(self, args, kwargs, slots)
        several = isinstance(self._wrt, tuple)
        found = sweeps.jacobian(recording, several)
        found = found if several else found[0]
        return (found, recording.aux) if self._has_aux else found


def jacobian(f: Any = None, wrt: Wrt = 0, *, has_aux: bool = False, backend: str = "auto") -> Any:
    """Return a function that gives the Jacobian of `f`, shaped `output.shape + input.shape`.

    If the output is a nest, so is the result, and each of its leaves is a nest like the input.
    Forward or reverse mode is chosen from the sizes. With `has_aux` the result is `(jacobian,
    aux)`.
    """
    return transform(Jacobian, f, wrt, has_aux, backend)


def hessian(f: Any = None, wrt: Wrt = 0, *, has_aux: bool = False, backend: str = "auto") -> Any:
    """Return a function that gives the Hessian of `f`, which must return a real scalar.

    It is the Jacobian of the gradient, so for an array it is shaped `input.shape + input.shape`.
    With `has_aux` the result is `(hessian, aux)`.
    """
    return transform(Hessian, f, wrt, has_aux, backend)
