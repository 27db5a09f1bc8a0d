"""`jvp` and `hvp`: derivatives along one direction, which the call gives as `tangent=`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec.api import arguments, directions
from tapec.api.arguments import Wrt
from tapec.api.derivative import Derivative, transform
from tapec.pipeline.request import TANGENT
from tapec.system.signatures import Slot
from tapec_runtime import nests
from tapec_runtime.errors import ArgumentError


class Directional(Derivative):
    def _dispatch(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if TANGENT not in kwargs:
            raise ArgumentError(
                f"{self._name} needs the direction in which to differentiate.",
                "Pass it by keyword, as `tangent=v`, with v shaped like the argument.",
            )
        return super()._dispatch(*self._matched(args, kwargs))

    def _bound(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return super()._bound(*self._matched(args, kwargs))

    def _matched(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        """Return a call with its tangent checked, and in the form of the arguments."""
        args, kwargs, slots = arguments.bind(self.primal, self._wrt, args, kwargs)
        primals = tuple(kwargs[slot] if isinstance(slot, str) else args[slot] for slot in slots)
        primal, owner = (
            (primals, "arguments") if isinstance(self._wrt, tuple) else (primals[0], "argument")
        )
        tangent = directions.matched(kwargs.get(TANGENT), primal, TANGENT, owner)
        return args, kwargs | {TANGENT: tangent}

    def _without_tangent(self, kwargs: dict[str, Any]) -> tuple[dict[str, Any], tuple[Any, ...]]:
        """Return the primal's keywords, and each slot's tangent in memory that it cannot write."""
        own = dict(kwargs)
        tangent = nests.map_leaves(
            lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, own.pop(TANGENT)
        )
        return own, tangent if isinstance(self._wrt, tuple) else (tangent,)


class JacobianVectorProduct(Directional):
    _name = "jvp"
    _layers = ("jvp",)

    @property
    def _position(self) -> int | None:
        return 1

    def _on_tape(self, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]) -> Any:
        from tapec.api import sweeps

        kwargs, tangents = self._without_tangent(kwargs)
        recording = self._record(args, kwargs, slots, delayed=False, is_forward=True)
        derivative = sweeps.pushed_forward(recording, tangents)
        return ((recording.value, recording.aux) if self._has_aux else recording.value), derivative


class HessianVectorProduct(Directional):
    _name = "hvp"
    _layers = ("grad", "hvp")

    def _on_tape(self, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]) -> Any:
        from tapec.api import sweeps

        kwargs, tangents = self._without_tangent(kwargs)
        recording, self._paths = sweeps.recorded_gradient(self, args, kwargs, slots)
        products = recording.pullback(tangents)  # The Hessian is its own transpose.
        product = products if isinstance(self._wrt, tuple) else products[0]
        return (product, recording.aux) if self._has_aux else product


def jvp(f: Any = None, wrt: Wrt = 0, *, has_aux: bool = False, backend: str = "auto") -> Any:
    """Return a function that gives the derivative of `f` along one direction, by forward mode.

    Parameters
    ----------
    f : callable
        Returns a number, an array or a nest of them.
    wrt, has_aux, backend
        As for `grad`.

    Returns
    -------
    callable
        Takes the arguments of `f` and `tangent=`, which is shaped like the argument that `wrt`
        names, or is a tuple if `wrt` is. Gives `(value, derivative)`, or
        `((value, aux), derivative)`.

    Examples
    --------
    >>> import numpy as np
    >>> import tapec
    >>> print(*tapec.jvp(np.cumprod)(np.array([2.0, 3.0]), tangent=np.array([1.0, 0.0])))
    [2. 6.] [1. 3.]
    """
    return transform(JacobianVectorProduct, f, wrt, has_aux, backend)


def hvp(f: Any = None, wrt: Wrt = 0, *, has_aux: bool = False, backend: str = "auto") -> Any:
    """Return a function that gives the Hessian of `f` times a vector, without forming the Hessian.

    Parameters
    ----------
    f, wrt, has_aux, backend
        As for `grad`.

    Returns
    -------
    callable
        Takes the arguments of `f` and `tangent=`, which is shaped like the gradient. Gives
        `product`, or `(product, aux)`.

    Examples
    --------
    >>> import numpy as np
    >>> import tapec
    >>> product = tapec.hvp(lambda x: np.sum(x**3))
    >>> print(product(np.array([1.0, 2.0]), tangent=np.array([1.0, 10.0])))
    [  6. 120.]
    """
    return transform(HessianVectorProduct, f, wrt, has_aux, backend)
