"""Substitutes that keep the library's own object for every value. Only the tape runs them."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from tapec_runtime.rules.substitutes import Substitute, refusal
from tapec_runtime.tape.access import peeked, read
from tapec_runtime.tape.graph import is_inexact, recorders, wrap
from tapec_runtime.tape.tensor import Standin


def described(name: str) -> Any:
    """Return the property for an attribute of a proxy's original that carries no derivative."""

    def get(self: Any) -> Any:
        found = getattr(self._original, name)
        # A write to an array would change the original alone, so it is shown read-only.
        return np.broadcast_to(found, found.shape) if isinstance(found, np.ndarray) else found

    return property(get)


class Proxy(Substitute):
    """Keeps the library's own object, made from plain values. That gives every value and error.

    The subclass's formulas give only the derivatives. The compiler leaves a proxy to the tape.
    """

    #: The attributes that the user may assign.
    _SETTINGS: ClassVar[tuple[str, ...]] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._SETTINGS:
            setattr(self._original, name, peeked(value))
            if name not in vars(self):
                return
        elif name[0] != "_" and hasattr(self._original, name):
            raise refusal(f"Assigning `{name}`")
        object.__setattr__(self, name, value)

    def _left_behind(self) -> Any:
        return self._original

    def __repr__(self) -> str:
        return repr(self._original)

    def __str__(self) -> str:
        return str(self._original)


def valued(value: Any, formula: Any) -> Any:
    """Return the library's plain `value`, with the derivatives of a formula for its elements."""
    if np.shape(peeked(formula)) != np.shape(value):
        formula = np.reshape(formula, np.shape(value))
    node = read(formula)[1]
    return wrap(Standin, value, node) if recorders((node,)) and is_inexact(value) else value
