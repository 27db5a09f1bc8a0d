"""What the pipeline is asked for: one call of a function, and the transforms to apply to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tapec.artifacts.guards import FUNCTION, Condition, Term
from tapec.system.signatures import Slot

#: The keyword by which a call gives `jvp` or `hvp` its direction.
TANGENT = "tangent"


class Layer(NamedTuple):
    """One transform of those that are compiled together."""

    #: `grad`, `value_and_grad`, `vjp`, `jvp`, `hvp` (of a `grad`), `jacobian` or `step`.
    name: str
    slots: tuple[Slot, ...]
    #: `wrt` was a tuple, so the derivative is one too.
    several: bool = False


class Request(NamedTuple):
    function: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    #: From the innermost.
    layers: tuple[Layer, ...]
    has_aux: bool = False
    #: How the guard gets `function`, if that is inside other derivatives, and what it must check
    #: of them first.
    term: Term = FUNCTION
    premises: tuple[Condition, ...] = ()
    #: The code may take a power of Python's floats for real, and raise if it is not.
    speculates: bool = True
    #: The code is for the points around a singular one: see `autodiff.suspicion`.
    probes: bool = False
