"""The state of forward mode while it is being written: which value has which tangent.

A tangent has its primal's shape and dtype, and is absent while it is zero. That of a plain value
may be shared, and is never written to. A written array has a twin instead: memory of its own, to
which the same views and stores are applied. A list, tuple or dict that exists at run time has one
too.
"""

from __future__ import annotations

import operator

import numpy as np

from tapec.analysis import operations
from tapec.analysis.activity import Activity
from tapec.analysis.aliases import Aliases
from tapec.analysis.def_use import DefUse
from tapec.analysis.discards import overflowing
from tapec.autodiff.builder import DerivativeBuilder
from tapec.autodiff.writing import ZERO, Writer, cotangent_type
from tapec.ir import types
from tapec.ir.nodes import UNDEFINED, Call, Const, Function, Operand, Pack, Statement, Var
from tapec.ir.program import Program
from tapec.ir.types import Form, Num
from tapec_runtime import kernels
from tapec_runtime.registry import Adjoint, Linear

# Their results are new memory however the code around them is simplified.
_NEW = (operator.add, operator.sub, operator.mul, operator.truediv)


def tangent_type(kind: types.Type) -> types.Type:
    match kind:
        case types.Container(cls, item):
            return types.Container(cls, tangent_type(item))
        case types.Tuple(items, cls):
            return types.Tuple(tuple(map(tangent_type, items)), cls)
        case Num(_, ndim, form) if not types.is_differentiable(kind):
            return cotangent_type(Num(np.dtype(float), ndim, form))
        case Num():
            return cotangent_type(kind)
    return kind if kind == types.NEVER else types.ANY


def depends_on_layout(call: Statement) -> bool:
    """Tell whether a call makes a view or a copy, according to how its operand lies in memory."""
    view = operations.view_of(call) if isinstance(call, Call) else None
    return bool(view) and view[1] == "maybe" and call.function is not operator.getitem  # type: ignore[index,union-attr]


class Tangents(Writer):
    def __init__(
        self, b: DerivativeBuilder, program: Program, seeds: dict[Var, Operand], naming: str
    ) -> None:
        super().__init__(b, program)
        self.seeds, self._naming = seeds, naming
        self.def_use = DefUse(program.function)
        self.aliases = Aliases(program, self.def_use)
        self.activity = Activity(program, self.aliases)
        self.overflowed = overflowing(self.aliases)
        #: The values whose tangent is never zero merely for being left out of the direction.
        self.moving: set[Operand] = set()
        if len(seeds) == 1:
            self.moving.update(each for each in seeds if types.is_scalar(each.type))
        #: For each callee, the positions of the parameters and of the results that have tangents.
        self.lanes: dict[Function, tuple[list[int], list[int]]] = {}
        self._tangents: dict[Operand, Operand] = {}
        # Such a twin lies in memory as its primal does, so that it is copied just when that is.
        self._strided = {
            self.aliases.group(call.results[0])
            for call in filter(depends_on_layout, self.def_use.statements)
            if isinstance(call, Call) and self.aliases.is_shadowed(call.results[0])
        }
        if any(self.is_active(each) for pair in program.overlaps for each in pair):
            b.refuse("Forward mode cannot follow a write to an array that overlaps another input.")

    def is_active(self, value: Operand) -> bool:
        return self.activity.is_active(value)

    def of(self, value: Operand) -> Operand | None:
        if isinstance(value, Pack) and any(map(self.of, value.items)):
            return self.filled(value)
        return self._tangents.get(value)

    def filled(self, value: Operand) -> Operand:
        """Return a value's tangent, making zeros if it has none."""
        if value in self._tangents:
            return self._tangents[value]
        if isinstance(value, Pack):
            return Pack(value.kind, tuple(map(self.filled, value.items)))
        if value is UNDEFINED:
            return value
        kind = value.type
        if isinstance(kind, Num) and not kind.is_scalar:
            return self._zeros(value)
        if isinstance(kind, types.Container | types.Tuple) or types.is_mutable(kind):
            return self.b.emit(kernels.blank, [value], tangent_type(kind))
        is_usual = not types.has_dtype(kind, "fc") or kind.dtype == np.float64  # type: ignore[union-attr]
        return ZERO if is_usual else Const(kind.dtype.type(0))  # type: ignore[union-attr]

    def _zeros(self, value: Operand) -> Operand:
        kind = value.type
        assert isinstance(kind, Num)
        is_inexact = types.has_dtype(kind, "fc")
        is_strided = isinstance(value, Var) and self.aliases.group(value) in self._strided
        function = np.zeros_like if is_inexact and not is_strided else kernels.shadow
        dtype = kind.dtype if is_inexact or kind.dtype is None else np.dtype(float)
        zeros = self.b.emit(function, [value], Num(dtype, kind.ndim, Form.ARRAY))
        self.shapes.assume(zeros, value)
        return zeros

    def note(self, primal: Var, tangent: Operand) -> None:
        """Record a tangent that is ready as it is: if the primal is written, a twin."""
        if isinstance(tangent, Var) and not tangent.name and primal.name:
            tangent.name = self._naming.format(primal.name)
        self.shapes.assume(tangent, primal)
        self._tangents[primal] = tangent

    def phi(self, primal: Var) -> Var:
        """Return a new tangent for a value that a region, a callee or a stack hands over."""
        tangent = Var(tangent_type(primal.type))
        self.note(primal, tangent)
        return tangent

    def define(self, primal: Var, tangent: Operand | None) -> None:
        """Record the tangent of a value that is new memory, copying it if either may be written."""
        if not isinstance(primal.type, Num):
            tangent = tangent or self.filled(primal)
        elif self.aliases.is_written(primal):
            tangent = self._twin(primal, tangent)
        elif tangent and self._may_be_written(tangent):
            tangent = self.call(np.copy, tangent)
        if tangent:
            self.note(primal, tangent)

    def _twin(self, primal: Var, tangent: Operand | None) -> Operand:
        if (
            tangent
            and types.is_array(primal.type)
            and self.aliases.group(primal) not in self._strided
        ):
            maker = self._maker(tangent)
            is_new = maker and isinstance(operations.rule_of(maker), Linear | Adjoint)
            is_new = maker and is_new and not operations.may_be_view(maker)
            if is_new and types.is_array(tangent.type):
                return tangent
            return self.call(np.array, tangent)
        twin = self._zeros(primal)
        if tangent:
            self.store(twin, Const(...), self.thin.get(tangent, tangent))
        return twin

    def _maker(self, value: Operand) -> Call | None:
        """Return the call that made a value, if that was for the statement being followed."""
        for statement in reversed(self.b.block.statements):
            if statement in self.def_use.points:
                break
            if isinstance(statement, Call) and value in statement.results:
                return statement
        return None

    def _may_be_written(self, tangent: Operand) -> bool:
        """Tell whether a tangent is, or may be simplified to, memory that a later store reaches."""
        if not types.is_mutable(tangent.type):
            return False
        statement = self.b.primal
        sources = [each for each in getattr(statement, "args", ()) if isinstance(each, Var)]
        sources += [
            each for each in getattr(statement, "kwargs", {}).values() if isinstance(each, Var)
        ]
        point = self.def_use.points.get(statement)
        if point is None or not any(self.aliases.is_overwritten(each, point) for each in sources):
            return False
        maker = self._maker(tangent)
        while maker and maker.function is kernels.absorb:
            maker = self._maker(maker.args[0])
        if maker is None or operations.view_of(maker):
            return True
        if operations.is_one_of(maker.function, _NEW):
            constants = (arg.value for arg in maker.args if isinstance(arg, Const))
            return any(np.ndim(each) or each in (0, 1, -1) for each in constants)
        return not isinstance(operations.rule_of(maker), Linear | Adjoint)

    def fitted(self, tangent: Operand, primal: Operand) -> Operand:
        """Return a tangent that broadcasts to its primal in that one's dtype and whole shape."""
        thin = self.thin.get(tangent, tangent)
        converted = self.converted(thin, primal)
        return self.spread(tangent if converted is thin else converted, primal)
