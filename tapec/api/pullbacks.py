"""`vjp`: a function's value, and a pullback that takes any number of cotangents."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tapec.api import directions
from tapec.api.arguments import Wrt
from tapec.api.derivative import Derivative, transform
from tapec.system.signatures import Slot
from tapec_runtime import nests
from tapec_runtime.dispatch import Traced

if TYPE_CHECKING:
    from tapec.api.specialisation import Wrap


class Pullback:
    """Turns a cotangent of a function's value into the gradient of its arguments."""

    def __init__(self, value: Any, pull: Callable[[Any], tuple[Any, ...]], several: bool) -> None:
        # The caller owns the value's containers, and may change them.
        self._value = nests.map_leaves(lambda leaf: leaf, value)
        #: Takes a cotangent that has been checked, and gives a gradient for each slot.
        self.pull, self._several = pull, several

    def __call__(self, cotangent: Any) -> Any:
        gradients = self.pull(directions.matched(cotangent, self._value, "cotangent", "value"))
        return gradients if self._several else gradients[0]


class VectorJacobianProduct(Derivative):
    _name = "vjp"
    _layers = ("vjp",)

    def _wrap(self) -> Wrap:
        return functools.partial(_with_pullback, self._has_aux, isinstance(self._wrt, tuple))

    def _on_tape(self, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]) -> Any:
        recording = self._record(args, kwargs, slots, delayed=True)
        pull = functools.partial(recording.pullback, keep=True)
        pullback = Pullback(recording.value, pull, isinstance(self._wrt, tuple))
        return ((recording.value, recording.aux) if self._has_aux else recording.value), pullback


def _with_pullback(
    has_aux: bool, several: bool, seeded: tuple[bool, ...], result: Any, sweep: Callable[..., Any]
) -> tuple[Any, Pullback]:
    """Give a compiled backward sweep, which takes a seed for each marked leaf, the public form."""

    def pull(cotangent: Any) -> Any:
        leaves = itertools.compress(nests.leaves(cotangent), seeded)
        # What may be a float on one path was an integer on this one.
        seeds = [0.0 if leaf is None else leaf for leaf in leaves]
        if any(isinstance(seed, Traced) for seed in seeds):
            return _by_linearity(sweep, seeds)
        return sweep(*seeds)

    return result, Pullback(result[0] if has_aux else result, pull, several)


def _by_linearity(sweep: Callable[..., Any], seeds: list[Any]) -> Any:
    """Pull back seeds that a tape is recording, as a weighted sum of the compiled sweep's rows."""
    zeros = [directions.zeros_for(seed) for seed in seeds]
    nest = sweep(*zeros)
    totals = list(nests.leaves(nest))
    for position, seed in enumerate(seeds):
        for unit in directions.units_for(seed):
            row = nests.leaves(sweep(*zeros[:position], unit, *zeros[position + 1 :]))
            weight = np.sum(np.real(np.conj(unit) * seed))
            totals = [
                None if part is None else total + weight * part
                for total, part in zip(totals, row, strict=True)
            ]
    return nests.unflatten(nest, totals)


def vjp(f: Any = None, wrt: Wrt = 0, *, has_aux: bool = False, backend: str = "auto") -> Any:
    """Return a function that gives the value of `f`, and a pullback for vector-Jacobian products.

    Parameters
    ----------
    f : callable
        Returns a number, an array or a nest of them.
    wrt, has_aux, backend
        As for `grad`.

    Returns
    -------
    callable
        Gives `(value, pullback)`, or `((value, aux), pullback)`. `pullback(cotangent)` takes a nest
        like the value, and gives the gradient of their inner product. It may be called many times,
        and `f` does not run again.

    Examples
    --------
    >>> import numpy as np
    >>> import tapec
    >>> value, pullback = tapec.vjp(np.cumprod)(np.array([2.0, 3.0]))
    >>> print(value, pullback(np.array([0.0, 1.0])))
    [2. 6.] [3. 2.]
    """
    return transform(VectorJacobianProduct, f, wrt, has_aux, backend)
