"""Finds the reshapes in loops whose cotangents can collect in a view of their operand's buffer.

Otherwise `x.ravel()[i]` would make a buffer as large as `x` in every pass. Whether the reshape
itself copies does not matter. The buffer is ours, so it is given an order in which it does not.
"""

from __future__ import annotations

import operator
from collections.abc import Container

import numpy as np

from tapec.analysis import operations
from tapec.analysis.def_use import DefUse
from tapec.ir import types
from tapec.ir.nodes import Call, Operand, Pack, Var
from tapec_runtime.registry import has_trait
from tapec_runtime.traits import Trait


class Reshapes:
    def __init__(self, def_use: DefUse, fixed: Container[Var], may_write_through: bool) -> None:
        """The buffers of the `fixed` values have their order already.

        Without `may_write_through`, a buffer is only ever shared as it is.
        """
        self._def_use, self._fixed = def_use, fixed
        self.calls: set[Call] = set()
        #: The values whose buffers must be in C order.
        self.in_c_order: set[Var] = set()
        for call in def_use.statements:
            is_wanted = isinstance(call, Call) and def_use.loops(def_use.points[call])
            if not (is_wanted and isinstance(call, Call) and _reshapes(call)):
                continue
            if keeps_shape(call) or (may_write_through and self._can_view(call.args[0])):
                self.calls.add(call)

    def _can_view(self, array: Operand) -> bool:
        if array.type.ndim == 1:
            return True
        while isinstance(maker := self._def_use.definitions.get(array), Call) and (
            maker in self.calls or operations.replayed_base(maker)
        ):
            if maker not in self.calls and not _takes_rows(maker):
                return False
            array = maker.args[0]
        assert isinstance(array, Var)
        if array in self._fixed:
            return False
        self.in_c_order.add(array)
        return True


def keeps_shape(call: Call) -> bool:
    return call.function is not np.reshape and call.args[0].type.ndim == call.results[0].type.ndim


def _reshapes(call: Call) -> bool:
    view, result = operations.view_of(call), call.results[0].type
    if not (view and has_trait(call.function, Trait.RESHAPES) and call.args[:1] == [view[0]]):
        return False
    base = view[0].type
    is_known = types.has_dtype(base, "fc") and base.ndim and result.ndim
    return bool(is_known and isinstance(view[0], Var) and base.dtype == result.dtype)


def _takes_rows(view: Call) -> bool:
    """Tell whether a view of an array in C order is in C order too."""
    if view.function is not operator.getitem:
        return False
    index = view.args[1]
    parts = list(index.items) if isinstance(index, Pack) and index.kind is tuple else [index]
    last = parts[-1] if parts else None
    if isinstance(last, Pack) and last.kind is slice and last.items[2].type == types.NONE:
        parts.pop()
    return all(types.is_scalar(part.type) for part in parts)
