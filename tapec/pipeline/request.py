"""What the pipeline is asked for: one call of a function, and the transforms to apply to it."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from tapec.artifacts.guards import FUNCTION, Condition, Term
from tapec.artifacts.outcomes import Assumptions
from tapec.ir.types import Sketch
from tapec.system.signatures import Slot

#: The keyword by which a call gives `jvp` or `hvp` its direction.
TANGENT = "tangent"
#: Stands among the slots for the variables that `autodiff.local_reads` adds.
READS = "<reads>"


class Reads(enum.Enum):
    """What becomes of the reads of an input: see `autodiff.local_reads`."""

    SHARED = enum.auto()
    SEPARATE = enum.auto()
    #: They take the place of the function's result.
    LISTED = enum.auto()


class Sweep(NamedTuple):
    """The options of `pattern` and of `compressed`."""

    is_hessian: bool = False
    reads: Reads = Reads.SHARED
    #: It prints nothing, since another sweep of the same call does.
    is_quiet: bool = False
    is_reverse: bool = False
    lanes: int = 0


class Layer(NamedTuple):
    """One transform of those that are compiled together."""

    #: `grad`, `value_and_grad`, `vjp`, `jvp`, `hvp` (of a `grad`), `jacobian`, or for the tape
    #: `step`, and `step_jvp` of the function or of its `step_grad`. `jit` and `vmap` stand alone.
    #: A sparse matrix comes from `pattern` and `compressed`.
    name: str
    slots: tuple[Slot, ...]
    #: `wrt` was a tuple, so the derivative is one too.
    several: bool = False
    #: For `vmap`, its axes, and for a sparse matrix, its `Sweep`.
    options: tuple[Any, ...] = ()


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
    assumptions: Assumptions = Assumptions()
    #: The code is for the points around a singular one: see `autodiff.singular_checks`.
    probes: bool = False
    #: The outermost of those other derivatives.
    outer: Any = None
    #: The effort that the compiler may spend: see `frontend.effort`.
    allowance: float = math.inf

    @property
    def call(self) -> tuple[Any, Sequence[Any], dict[str, Any]]:
        """What the guard is given."""
        return self.outer or self.function, self.args, self.kwargs

    @property
    def cache_key(self) -> object:
        """What to look for in the cache, or None if this is no real call.

        The guard tells whether what is found will do. The function and its arguments are named only
        so that there is little to try.
        """
        values = [*self.args, *self.kwargs.values()]
        if any(type(each) is Sketch for each in values):
            return None
        kinds = [
            (x.dtype.char, x.ndim) if type(x) is np.ndarray else type(x).__name__ for x in values
        ]
        options = (
            self.layers,
            self.has_aux,
            len(self.premises),
            tuple(self.assumptions),
            self.probes,
        )
        return _name_of(self.function), kinds, options


def _name_of(function: Any) -> object:
    if isinstance(function, functools.partial):
        return _name_of(function.func)
    code = getattr(function, "__code__", None)
    if isinstance(code, CodeType):
        return code.co_filename, code.co_qualname, code.co_firstlineno
    return type(function).__qualname__
